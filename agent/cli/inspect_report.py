"""What `inspect` knows of a model, as the plain data that `--json` prints."""

import dataclasses
from collections import Counter
from pathlib import Path
from typing import Any

import click
import numpy as np

from agent.model.bundle import Bundle
from agent.model.decoders.calibration import ScoreCalibration
from agent.model.describe import ModelFile, read_model
from agent.model.spec import ModelSpec, Value
from agent.support.errors import InputError
from agent.tflite.graph import ABSENT, EDGETPU_OPERATOR, Graph, Tensor
from agent.tflite.metadata import Metadata

Report = dict[str, Any]


def file_report(file: ModelFile, bundle: Bundle) -> Report:
    graph = file.graph
    return {
        "schema": 1,
        "file": click.format_filename(file.path),
        "size": file.size,
        "sha256": file.sha256,
        "inputs": [_tensor(graph.tensors[index]) for index in graph.inputs],
        "outputs": [_tensor(graph.tensors[index]) for index in graph.outputs],
        "operator_counts": _counts(graph),
        "edgetpu": _edgetpu(graph),
        "edgetpu_twin": _twin(bundle.edgetpu) if bundle.edgetpu else None,
        "metadata": _metadata(file.metadata) if file.metadata else None,
        "files_inside": [*file.archive],
        "files_beside": [click.format_filename(path.name) for path in bundle.side_files.values()],
    }


def spec_report(spec: ModelSpec) -> Report:
    picture = spec.picture
    return {
        "family": spec.family,
        "task": spec.task,
        "input_size": [picture.width, picture.height],
        "settings": {key: _value(value) for key, value in spec.by_setting().items()},
        "details": {key.replace(" ", "_"): _value(value) for key, value in spec.details.items()},
        "warnings": spec.warnings,
    }


def operators_report(graph: Graph) -> list[Report]:
    def shapes(tensors: tuple[int, ...]) -> list[tuple[int, ...]]:
        return [graph.tensors[index].shape for index in tensors if index != ABSENT]

    listed = []
    for operator in graph.operators:
        options, inputs = dict(operator.options), shapes(operator.inputs)
        # A convolution's filter size is stored only as the shape of its weights.
        if operator.name.endswith(("CONV_2D", "_CONV")) and inputs[1:] and len(inputs[1]) == 4:
            options["filter_height"], options["filter_width"] = inputs[1][1:3]
        outputs = shapes(operator.outputs)
        listed.append(
            {"name": operator.name, "inputs": inputs, "outputs": outputs, "options": options}
        )
    return listed


def _tensor(tensor: Tensor) -> Report:
    stored = tensor.quantization
    return {
        "name": tensor.name,
        "dtype": tensor.dtype,
        "shape": tensor.shape_signature or tensor.shape,
        "scale": stored.scale[0] if stored else None,
        "zero_point": stored.zero_point[0] if stored else None,
    }


def _counts(graph: Graph) -> dict[str, int]:
    return dict(Counter(operator.name for operator in graph.operators).most_common())


def _edgetpu(graph: Graph) -> Report:
    on_cpu = _counts(graph)
    segments = on_cpu.pop(EDGETPU_OPERATOR, 0)
    return {"compiled": segments > 0, "segments": segments, "on_cpu": on_cpu}


def _twin(path: Path) -> Report:
    name = {"file": click.format_filename(path.name)}
    try:
        return name | _edgetpu(read_model(path).graph)
    except InputError as error:
        return name | {"problem": click.format_filename(str(error))}


def _metadata(metadata: Metadata) -> Report:
    """The detector's anchors are among the spec's details."""
    plain = dataclasses.asdict(dataclasses.replace(metadata, detector=None))
    del plain["detector"]
    return plain | {"custom": [*metadata.custom]}


def _value(known: Value[Any]) -> Report:
    value = known.value
    if isinstance(value, np.ndarray):
        value = f"{len(value)} rows"
    elif isinstance(value, ScoreCalibration):
        value = str(value)
    return {"value": value, "origin": known.origin.value, "reason": known.reason}
