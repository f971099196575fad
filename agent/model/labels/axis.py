"""Labels attached to one axis of a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from agent.support.errors import InputError

_FEW = 10  # up to here, taking maxima one by one beats sorting


def class_axis(shape: Sequence[int], axis: int | None = None) -> int:
    """The axis named, else the first that is longer than 1."""
    if axis is None:
        return next((i for i, length in enumerate(shape) if length > 1), len(shape) - 1)
    if not -len(shape) <= axis < len(shape):
        raise InputError(f"label_axis: expected an axis of the output {list(shape)}, found {axis}")
    return axis % len(shape)


@dataclass(frozen=True)
class LabelledAxis:
    """Labels along one axis of tensors of one shape."""

    labels: tuple[str, ...]
    axis: int

    @classmethod
    def attach(
        cls, labels: Sequence[str], shape: Sequence[int], axis: int | None = None
    ) -> "LabelledAxis":
        axis = class_axis(shape, axis)
        if shape[axis] != len(labels):
            raise InputError(
                f"expected {shape[axis]} labels for axis {axis} of {list(shape)}, "
                f"found {len(labels)}"
            )
        return cls(tuple(labels), axis)

    def slices(self, tensor: NDArray[Any]) -> NDArray[Any]:
        """A view whose item n is the sub-tensor of class n."""
        return np.moveaxis(tensor, self.axis, 0)

    def sub_tensors(self, tensor: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """A repeated label is told apart by its index: "crane", "crane#517"."""
        found: dict[str, NDArray[Any]] = {}
        for index, (label, part) in enumerate(zip(self.labels, self.slices(tensor), strict=True)):
            found[f"{label}#{index}" if label in found else label] = part
        return found

    def scores(self, tensor: NDArray[Any]) -> dict[str, float]:
        return {label: float(part.item()) for label, part in self.sub_tensors(tensor).items()}

    def ranked(
        self, tensor: NDArray[Any], limit: int, among: NDArray[np.intp] | None = None
    ) -> list[tuple[int, str, float]]:
        """Index, label and value of the highest few. Of equals, the lower index comes first."""
        values = tensor.reshape(len(self.labels))
        pool = (values if among is None else values[among]).astype(np.float32)
        if limit > _FEW:
            order = np.argsort(-pool, kind="stable")[:limit].tolist()
        else:
            order = []
            for _ in range(min(limit, len(pool))):
                order.append(int(pool.argmax()))
                pool[order[-1]] = -np.inf
        indices = order if among is None else among[order].tolist()
        return [(index, self.labels[index], values.item(index)) for index in indices]
