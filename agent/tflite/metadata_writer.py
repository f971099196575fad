"""Writes TFLite metadata, and MediaPipe's detector metadata inside it."""

import json
from collections.abc import Sequence
from typing import Any

from agent.tflite import metadata as meta
from agent.tflite.table_writer import Field, TableWriter

LABELS_FILE = "labels.txt"


def classifier_metadata(
    name: str,
    normalization: meta.Normalization,
    *,
    description: str = "",
    color_space: str = "RGB",
    author: str = "",
    license: str = "",
    preprocess: dict[str, Any] | None = None,
) -> meta.Metadata:
    """Metadata for one picture in and probabilities out, labelled by the file LABELS_FILE.

    `preprocess` holds settings that standard metadata has no place for, such as the fit.
    """
    custom = {}
    if preprocess:
        custom[meta.EDGESIGHT_ENTRY] = json.dumps({"format": 1, "preprocess": preprocess}).encode()
    image = meta.TensorMetadata(
        "image", content="image", color_space=color_space, normalization=normalization
    )
    labels = meta.AssociatedFile(LABELS_FILE, "TENSOR_AXIS_LABELS")
    scores = meta.TensorMetadata("probability", files=(labels,), minimum=(0.0,), maximum=(1.0,))
    return meta.Metadata(name, description, "", author, license, (image,), (scores,), custom=custom)


def write_metadata(metadata: meta.Metadata) -> bytes:
    """The content of a model's TFLITE_METADATA entry."""
    out = TableWriter()
    custom = dict(metadata.custom)
    if metadata.detector:
        custom[meta.DETECTOR_ENTRY] = _detector(metadata.detector)
    subgraph = out.table(
        None,
        None,
        out.vector([_tensor(out, tensor) for tensor in metadata.inputs]),
        out.vector([_tensor(out, tensor) for tensor in metadata.outputs]),
        *[None] * 5,
        out.optional_vector([out.table(out.text(k), out.blob(v)) for k, v in custom.items()]),
    )
    root = out.table(
        out.optional_text(metadata.name),
        out.optional_text(metadata.description),
        out.optional_text(metadata.version),
        out.vector([subgraph]),
        out.optional_text(metadata.author),
        out.optional_text(metadata.license),
        _files(out, metadata.files),
        # The least parser that the model needs. Older ones skip custom entries, which is
        # harmless unless those hold a detector's anchors.
        out.text("1.5.0" if metadata.detector else "1.0.0"),
    )
    return out.finish(root, b"M001")


def _choice(names: tuple[str, ...], value: str) -> Field:
    return "B", names.index(value)


def _files(out: TableWriter, files: Sequence[meta.AssociatedFile]) -> int | None:
    return out.optional_vector(
        [
            out.table(
                out.text(file.name),
                out.optional_text(file.description),
                _choice(meta.FILE_TYPES, file.type),
                out.optional_text(file.locale),
            )
            for file in files
        ]
    )


def _tensor(out: TableWriter, tensor: meta.TensorMetadata) -> int:
    stats = None
    if tensor.minimum or tensor.maximum:
        stats = out.table(out.numbers(tensor.maximum, "<f4"), out.numbers(tensor.minimum, "<f4"))
    return out.table(
        out.optional_text(tensor.name),
        out.optional_text(tensor.description),
        out.optional_vector([out.text(name) for name in tensor.dimension_names]),
        _content(out, tensor),
        out.optional_vector(_process_units(out, tensor)),
        stats,
        _files(out, tensor.files),
    )


def _content(out: TableWriter, tensor: meta.TensorMetadata) -> int | None:
    kind = "box" if tensor.box else tensor.content
    if not kind:
        return None
    if box := tensor.box:
        properties = out.table(
            out.numbers(box.index, "<u4") if box.index else None,
            _choice(meta.BOX_TYPES, box.type),
            _choice(meta.COORDINATE_TYPES, box.coordinate_type),
        )
    elif kind == "image":
        properties = out.table(_choice(meta.COLOR_SPACES, tensor.color_space))
    else:
        properties = out.table()
    return out.table(_choice(meta.CONTENTS, kind), properties)


def _process_units(out: TableWriter, tensor: meta.TensorMetadata) -> list[int]:
    units = {}
    if normalization := tensor.normalization:
        mean, std = out.numbers(normalization.mean, "<f4"), out.numbers(normalization.std, "<f4")
        units["normalization"] = out.table(mean, std)
    if calibration := tensor.calibration:
        transformation = _choice(meta.TRANSFORMATIONS, calibration.transformation)
        units["calibration"] = out.table(transformation, ("f", calibration.default_score))
    if tensor.threshold is not None:
        units["threshold"] = out.table(("f", tensor.threshold))
    return [out.table(_choice(meta.PROCESS_UNITS, kind), unit) for kind, unit in units.items()]


def _detector(detector: meta.DetectorMetadata) -> bytes:
    out = TableWriter()
    anchors = [out.table(*(("f", value) for value in row)) for row in detector.anchors.tolist()]
    root = out.table(
        out.text("1.0.0"),
        out.table(out.table(out.vector(anchors))),
        out.table(*((kind, getattr(detector, name)) for name, kind in meta.DECODING_FIELDS)),
    )
    return out.finish(root, b"V001")
