"""Small uint8 models."""

import numpy as np

from agent.tflite.builder import GraphBuilder
from agent.tflite.graph import Quantization
from tests.tflite.running import noise

SHAPE = (1, 16, 16, 3)
RELU6 = Quantization.of(6 / 255, 0)
WIDE = Quantization.of(0.06, 120)


def lopsided(builder, *shape, seed=0):
    """Weights whose zero point is off centre, so that some do not fit int8 as they are."""
    values = noise(*shape, seed=seed) / np.sqrt(np.prod(shape[1:]))
    scale = float(np.abs(values).max()) / 150
    return builder.constant(values, "uint8", Quantization.of(scale, 100))


def classifier(middle=lambda builder, x: x):
    """Its first layer has no activation: only the output's range makes it a ReLU6."""
    builder = GraphBuilder()
    x = builder.input(SHAPE, "uint8", Quantization.of(1 / 32, 128))
    x = builder.conv2d(x, lopsided(builder, 8, 3, 3, 3), noise(8), stride=2, quantization=RELU6)
    x = builder.depthwise_conv2d(x, noise(1, 3, 3, 8) / 3, noise(8), quantization=WIDE)
    x = middle(builder, x)
    dense = lopsided(builder, 10, int(np.prod(builder.shape(x))))
    logits = builder.fully_connected(x, dense, noise(10), quantization=WIDE)
    return builder.finish(builder.softmax(logits))
