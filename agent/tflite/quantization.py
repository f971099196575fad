"""Between a quantised tensor's stored numbers and their real values."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from agent.tflite.graph import Quantization


def _parameters(quantization: Quantization, rank: int) -> tuple[NDArray[Any], NDArray[Any]]:
    shape = [1] * rank
    if len(quantization.scale) > 1:
        shape[quantization.axis if rank > 1 else 0] = -1
    scale = np.array(quantization.scale, np.float32).reshape(shape)
    return scale, np.array(quantization.zero_point, np.float32).reshape(shape)


def dequantize(stored: NDArray[Any], quantization: Quantization | None) -> NDArray[np.float32]:
    """The real values, as a new array."""
    real = stored.astype(np.float32)
    if quantization is not None and any(quantization.scale):
        scale, zero_point = _parameters(quantization, stored.ndim)
        real -= zero_point
        real *= scale
    return real


def quantize(real: ArrayLike, quantization: Quantization, dtype: str) -> NDArray[Any]:
    """The nearest stored numbers, clipped to the type's range."""
    values = np.asarray(real, np.float64)
    scale, zero_point = _parameters(quantization, values.ndim)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.rint(values / scale) + zero_point, limits.min, limits.max), dtype)
