"""Softmax regression on embeddings, in float32."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Classes = NDArray[np.intp]

EPSILON = np.float32(1e-7)  # guards every logarithm and division

_BATCH = 256
_LEAST_EPOCHS = 20
_MOMENTUM = np.float32(0.9)
_START_LENGTH = np.float32(5)  # of each class's weights: confident, yet far from saturated


@dataclass(frozen=True)
class TrainingOptions:
    steps: int = 200
    learning_rate: float = 1.0
    decay: float = 0.01
    l2: float = 1e-3
    seed: int = 0

    def rate(self, step: int) -> np.float32:
        """The learning rate at a step, counted from 1. With no decay it is constant."""
        slowing = np.float32(1) + np.float32(self.decay) * np.float32(step - 1)
        return np.float32(self.learning_rate) / max(slowing, EPSILON)


@dataclass(frozen=True)
class Head:
    """scores = softmax(unit(embedding) · weightsᵀ + bias)"""

    weights: Floats  # [classes, features]
    bias: Floats

    def scores(self, embeddings: Floats) -> Floats:
        return softmax(unit(embeddings) @ self.weights.T + self.bias)


def divide(top: Floats, bottom: Floats | np.float32) -> Floats:
    quotient: Floats = np.divide(top, np.maximum(bottom, EPSILON))
    return quotient


def unit(rows: Floats) -> Floats:
    return divide(rows, np.linalg.norm(rows, axis=1, keepdims=True))


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return divide(odds, odds.sum(axis=1, keepdims=True))


def class_weights(classes: Classes, class_count: int) -> Floats:
    """A weight for each example, so that every class counts alike and the mean is 1."""
    sizes = np.bincount(classes, minlength=class_count).astype(np.float32)
    return divide(np.full(class_count, len(classes), np.float32), sizes * class_count)[classes]


def loss_and_gradient(
    head: Head, inputs: Floats, classes: Classes, importance: Floats, l2: float
) -> tuple[np.float32, Head]:
    """Weighted cross-entropy plus L2, and its gradient by the weights and the bias."""
    rows, penalty = np.arange(len(classes)), np.float32(l2)
    share = divide(importance, importance.sum())
    error = softmax(inputs @ head.weights.T + head.bias)
    loss = -(share @ np.log(np.maximum(error[rows, classes], EPSILON)))
    loss += penalty * np.float32(0.5) * np.vdot(head.weights, head.weights)
    error[rows, classes] -= 1
    error *= share[:, None]
    return np.float32(loss), Head(error.T @ inputs + penalty * head.weights, error.sum(axis=0))


def train(embeddings: Floats, classes: Classes, class_count: int, recipe: TrainingOptions) -> Head:
    """Every class needs at least one example."""
    inputs = unit(embeddings)
    importance = class_weights(classes, class_count)
    means = np.stack([inputs[classes == index].mean(axis=0) for index in range(class_count)])
    # A fixed camera's frames differ by a sliver of their length. Centring and rescaling makes
    # that sliver the whole, so one recipe suits them and unrelated photographs alike.
    centre = means.mean(axis=0)
    inputs -= centre
    spread = np.sqrt(np.average(np.square(inputs).sum(axis=1), weights=importance))
    inputs = divide(inputs, spread)
    head = Head(unit(means - centre) * _START_LENGTH, np.zeros(class_count, np.float32))
    _descend(head, inputs, classes, importance, recipe)
    weights = divide(head.weights, spread)
    return Head(weights, head.bias - weights @ centre)


def _descend(
    head: Head, inputs: Floats, classes: Classes, importance: Floats, recipe: TrainingOptions
) -> None:
    random = np.random.default_rng(recipe.seed)
    velocity = Head(np.zeros_like(head.weights), np.zeros_like(head.bias))
    steps = recipe.steps and max(recipe.steps, _LEAST_EPOCHS * len(inputs) // _BATCH)
    for step in range(1, steps + 1):
        batch = random.choice(len(inputs), _BATCH, False) if len(inputs) > _BATCH else slice(None)
        _, gradient = loss_and_gradient(
            head, inputs[batch], classes[batch], importance[batch], recipe.l2
        )
        for values, speed, slope in (
            (head.weights, velocity.weights, gradient.weights),
            (head.bias, velocity.bias, gradient.bias),
        ):
            speed *= _MOMENTUM
            speed -= recipe.rate(step) * slope
            values += speed
