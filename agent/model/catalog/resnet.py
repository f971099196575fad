"""Builds a .tflite ResNet-18 from timm's weights, with no PyTorch or TensorFlow."""

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.model.preprocess.presets import IMAGENET
from agent.tflite.builder import GraphBuilder
from agent.tflite.graph import Graph
from agent.tflite.metadata import Normalization
from agent.tflite.metadata_writer import LABELS_FILE, classifier_metadata
from agent.tflite.writer import write_graph

_SIZE = 224
_BATCH_NORM_EPSILON = 1e-5

Weights = dict[str, NDArray[np.float32]]


def build_resnet(name: str, safetensors: bytes, config: bytes) -> bytes:
    """`config` is a transformers configuration, of which only the class names are used."""
    names = json.loads(config)["id2label"]
    labels = [names[str(index)].partition(",")[0] for index in range(len(names))]
    metadata = classifier_metadata(
        name,
        Normalization(IMAGENET.mean, IMAGENET.std),
        description="ImageNet classifier with the weights of timm/resnet18.a1_in1k",
        author="Ross Wightman",
        license="Apache-2.0",
        preprocess={"fit": "crop"},
    )
    graph = resnet_graph(read_safetensors(safetensors))
    return write_graph(graph, metadata, {LABELS_FILE: "\n".join(labels) + "\n"})


def read_safetensors(content: bytes) -> Weights:
    """The float32 tensors of a file whose hash has been checked."""
    start = 8 + int.from_bytes(content[:8], "little")
    header: dict[str, Any] = json.loads(content[8:start])
    weights = {}
    for name, entry in header.items():
        if entry.get("dtype") == "F32":
            first, end = entry["data_offsets"]
            flat = np.frombuffer(content, "<f4", (end - first) // 4, start + first)
            weights[name] = flat.reshape(entry["shape"])
    return weights


def resnet_graph(weights: Weights, size: int = _SIZE) -> Graph:
    builder = GraphBuilder()

    def padded(x: int, amount: int) -> int:
        return builder.pad(x, [(0, 0), (amount, amount), (amount, amount), (0, 0)]) if amount else x

    def convolve(x: int, conv: str, norm: str, stride: int, activation: str = "NONE") -> int:
        """A convolution with its batch normalisation folded in."""
        spread = np.sqrt(weights[f"{norm}.running_var"] + _BATCH_NORM_EPSILON)
        gain = weights[f"{norm}.weight"] / spread
        kernel = weights[f"{conv}.weight"].transpose(0, 2, 3, 1) * gain[:, None, None, None]
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * gain
        # PyTorch pads both sides alike, which SAME does only at a stride of 1.
        x, padding = (x, "SAME") if stride == 1 else (padded(x, kernel.shape[1] // 2), "VALID")
        return builder.conv2d(
            x, kernel, bias, stride=stride, padding=padding, activation=activation, name=conv
        )

    x = convolve(builder.input((1, size, size, 3), name="image"), "conv1", "bn1", 2, "RELU")
    x = builder.pool2d(padded(x, 1), "MAX", 3, stride=2)  # zeros never win after a ReLU
    for block in sorted({name.rpartition(".conv1")[0] for name in weights} - {""}):
        shrinks = f"{block}.downsample.0.weight" in weights
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1, "RELU")
        y = convolve(y, f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = builder.add(x, y, activation="RELU", name=block)
    features = builder.pool2d(x, "AVERAGE", builder.shape(x)[1], name="features")
    logits = builder.fully_connected(features, weights["fc.weight"], weights["fc.bias"], name="fc")
    return builder.finish(builder.softmax(logits, name="probability"))
