"""Parses the FlatBuffers of TFLite metadata and of MediaPipe's detector metadata."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.tflite import metadata as meta
from agent.tflite.graph import Graph
from agent.tflite.tables import Damaged, FlatBuffer, FlatTable, reporting_damage

MAX_METADATA_ITEMS = 256  # in any one list: tensors, files, processing steps
MAX_ANCHORS = 500_000

_TEXT_SLOTS = {"name": 0, "description": 1, "version": 2, "author": 4, "license": 5}


def read_metadata(graph: Graph) -> meta.Metadata | None:
    """The model's metadata, if it has any. Raises InputError when it is damaged."""
    content = graph.metadata.get(meta.METADATA_ENTRY)
    return parse_metadata(content) if content else None


def parse_metadata(content: bytes) -> meta.Metadata:
    with reporting_damage("the model's metadata"):
        model = FlatBuffer(content).root()
        described: dict[str, Any] = {key: model.text(slot) for key, slot in _TEXT_SLOTS.items()}
        described["files"] = _files(model, 6)
        for subgraph in _list(model, 3)[:1]:
            custom = {entry.text(0): entry.blob(1) for entry in _list(subgraph, 9)}
            if detector := custom.pop(meta.DETECTOR_ENTRY, None):
                described["detector"] = _detector(FlatBuffer(detector).root())
            described["custom"] = custom
            described["inputs"] = tuple(map(_tensor, _list(subgraph, 2)))
            described["outputs"] = tuple(map(_tensor, _list(subgraph, 3)))
            described["files"] += _files(subgraph, 4)
        return meta.Metadata(**described)


def _list(table: FlatTable, slot: int) -> list[FlatTable]:
    return table.tables(slot, MAX_METADATA_ITEMS, "items")


def _files(table: FlatTable, slot: int) -> tuple[meta.AssociatedFile, ...]:
    return tuple(
        meta.AssociatedFile(
            file.text(0), file.choice(2, meta.FILE_TYPES), file.text(3), file.text(1)
        )
        for file in _list(table, slot)
    )


def _tensor(table: FlatTable) -> meta.TensorMetadata:
    found: dict[str, Any] = {"content": ""}
    if content := table.table(3):
        found |= _content(content)
    for unit in _list(table, 4):
        if options := unit.table(1):
            found = _process_unit(unit.choice(0, meta.PROCESS_UNITS), options) | found
    if stats := table.table(5):
        found |= {"maximum": stats.numbers(0, "f"), "minimum": stats.numbers(1, "f")}
    return meta.TensorMetadata(
        name=table.text(0),
        description=table.text(1),
        dimension_names=table.texts(2, MAX_METADATA_ITEMS, "dimension names"),
        files=_files(table, 6),
        **found,
    )


def _content(table: FlatTable) -> dict[str, Any]:
    kind, properties = table.choice(0, meta.CONTENTS), table.table(1)
    if properties and kind == "image":
        return {"content": kind, "color_space": properties.choice(0, meta.COLOR_SPACES)}
    if properties and kind == "box":
        box = meta.BoxProperties(
            properties.numbers(0, "I"),
            properties.choice(1, meta.BOX_TYPES),
            properties.choice(2, meta.COORDINATE_TYPES),
        )
        return {"content": kind, "box": box}
    return {"content": kind}


def _process_unit(kind: str, options: FlatTable) -> dict[str, Any]:
    if kind == "normalization":
        return {kind: meta.Normalization(options.numbers(0, "f"), options.numbers(1, "f"))}
    if kind == "calibration":
        transformation = options.choice(0, meta.TRANSFORMATIONS)
        return {kind: meta.Calibration(transformation, options.scalar(1, "f", 0.0))}
    if kind == "threshold":
        return {kind: options.scalar(0, "f", 0.0)}
    return {}


def _detector(root: FlatTable) -> meta.DetectorMetadata:
    anchor_options, decoding = root.table(1), root.table(2)
    fixed = anchor_options.table(0) if anchor_options else None
    if fixed is None or decoding is None:
        raise Damaged(f"{meta.DETECTOR_ENTRY} lacks its anchors or its decoding options")
    types = {"i": int, "f": float, "?": bool}
    options: dict[str, Any] = {
        name: types[kind](decoding.scalar(slot, kind))
        for slot, (name, kind) in enumerate(meta.DECODING_FIELDS)
    }
    return meta.DetectorMetadata(_anchors(fixed), **options)


def _anchors(fixed: FlatTable) -> NDArray[np.float32]:
    """Each anchor is a table, and there are tens of thousands, so they are read all at once."""
    start, count = fixed.span(0, 4)
    if count > MAX_ANCHORS:
        raise Damaged(f"it lists {count} anchors, and the limit is {MAX_ANCHORS}")
    content = np.frombuffer(fixed.source.content, np.uint8)

    def gather(positions: NDArray[np.int64], dtype: str) -> NDArray[Any]:
        size = np.dtype(dtype).itemsize
        if positions.size and not 0 <= positions.min() <= positions.max() <= len(content) - size:
            raise Damaged("an anchor lies outside it")
        return np.asarray(content[positions[:, None] + np.arange(size)]).view(dtype)[:, 0]

    pointers = start + 4 * np.arange(count, dtype=np.int64)
    tables = pointers + gather(pointers, "<u4")
    vtables = tables - gather(tables, "<i4")
    vtable_sizes = gather(vtables, "<u2")
    anchors = np.zeros((count, 4), np.float32)
    for slot in range(4):
        rows = np.flatnonzero(vtable_sizes >= 6 + 2 * slot)
        offsets = gather(vtables[rows] + 4 + 2 * slot, "<u2")
        rows, offsets = rows[offsets > 0], offsets[offsets > 0]
        anchors[rows, slot] = gather(tables[rows] + offsets, "<f4")
    return anchors
