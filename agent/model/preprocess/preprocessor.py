"""Turns a BGR frame into a model's input, writing straight into the input tensor."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from agent.model.preprocess.presets import GRAY_WEIGHTS
from agent.model.spec import ModelSpec, Origin, TensorSpec

Array = NDArray[Any]
Edges = tuple[int, int, int, int]  # left, top, right, bottom
_REMEMBERED_FRAME_SIZES = 16


class Placement(NamedTuple):
    """The region that the input tensor shows, in fractions of the picture.

    A crop lies inside the picture; a letterbox reaches beyond it.
    """

    left: float = 0.0
    top: float = 0.0
    width: float = 1.0
    height: float = 1.0


class _Geometry(NamedTuple):
    source: tuple[slice, slice]  # rows and columns of the frame
    target: tuple[slice, slice]  # and of the input
    size: tuple[int, int]  # of the target
    margins: tuple[tuple[slice, slice], ...]
    placement: Placement


def level_table(tensor: TensorSpec, mean: tuple[float, ...], std: tuple[float, ...]) -> Array:
    """What is stored for each of the 256 pixel values: one column, or one for each channel."""
    return tensor.stored((np.arange(256.0)[:, None] - np.array(mean)) / np.array(std))


class Preprocessor:
    """Keeps scratch space, so each thread needs its own."""

    def __init__(self, spec: ModelSpec, window: Edges | None = None) -> None:
        """Given a `window` that holds the picture, the tensor is only that part of the input."""
        picture = spec.picture
        window = window or (0, 0, picture.width, picture.height)
        self.least_size = (picture.width, picture.height)
        self._channels = picture.channels
        self._planar = picture.data_format.value == "channels_first" and picture.channels > 1
        size = (window[3] - window[1], window[2] - window[0])
        depth = picture.channels + picture.alpha
        self._shape = (-1, depth, *size) if self._planar else (-1, *size, depth)
        self._batched = spec.batch > 1
        self._geometry = functools.lru_cache(_REMEMBERED_FRAME_SIZES)(
            functools.partial(_geometry_within, window, spec.fit.value, self.least_size)
        )
        self._scratch = np.empty((2, picture.height * picture.width * 3), np.uint8)
        self._color = spec.color.value
        self._recolor = _recolor(spec)
        table = _table(spec)
        self._pad_row = np.ascontiguousarray(
            np.broadcast_to(table[spec.pad.value], (size[1], picture.channels))
        )
        self._opaque = table[255].max()
        #: OpenCV cannot write to three channels out of four, so they are put together here.
        self._colors: Array | None = None
        if picture.alpha:
            self._colors = np.empty((3, *size) if self._planar else (*size, 3), table.dtype)
        self._plain = table.dtype == np.uint8 and bool((table == np.arange(256)[:, None]).all())
        self._convert = _converter(table)
        columns = np.broadcast_to(table, (256, picture.channels))
        self._convert_plane = [_converter(columns[:, [c]]) for c in range(3) if self._planar]

    def write(self, frame: Array, out: Array) -> Placement:
        source, target, size, margins, placement = self._geometry(frame.shape[1], frame.shape[0])
        tensor: Array = out.reshape(self._shape)
        if self._batched:
            tensor[1:] = 0
        whole = tensor[0]
        tensor = whole if self._colors is None else self._colors
        pixels = frame[source]
        if (pixels.shape[1], pixels.shape[0]) != size:
            pixels = cv2.resize(pixels, size, dst=self._spare(0, size, 3))
        if self._planar:
            self._write_planes(pixels, tensor, target, size)
            tensor = tensor.transpose(1, 2, 0)
        elif self._recolor is None:
            self._convert(pixels, tensor[target])
        elif self._plain:
            self._recolor(pixels, tensor[target])
        else:
            recolored = self._spare(1, size, self._channels)
            self._recolor(pixels, recolored)
            self._convert(recolored, tensor[target])
        for rows, columns in margins:
            tensor[rows, columns] = self._pad_row[columns]
        if self._colors is not None:
            whole = whole.transpose(1, 2, 0) if self._planar else whole
            whole[..., :3], whole[..., 3] = tensor, self._opaque
        return placement

    def _spare(self, which: int, size: tuple[int, int], channels: int) -> Array:
        width, height = size
        return self._scratch[which, : width * height * channels].reshape(height, width, channels)

    def _write_planes(
        self, pixels: Array, tensor: Array, target: tuple[slice, slice], size: tuple[int, int]
    ) -> None:
        planes = list(self._spare(1, size, 3).reshape(3, size[1], size[0]))
        if self._color == "gray" and self._recolor:
            gray = np.empty_like(pixels)
            self._recolor(pixels, gray)
            pixels = gray
        cv2.split(pixels, planes)
        for channel, plane in enumerate(planes[::-1] if self._color == "rgb" else planes):
            self._convert_plane[channel](plane, tensor[channel][target])


def covered(spec: ModelSpec, width: int, height: int) -> Edges:
    """The part of the input that a picture of this size fills. The rest is padding."""
    across, down = spec.picture.width, spec.picture.height
    rows, columns = _geometry(spec.fit.value, (across, down), width, height).target
    (left, right, _), (top, bottom, _) = columns.indices(across), rows.indices(down)
    return left, top, right, bottom


def _geometry_within(
    window: Edges, fit: str, input_size: tuple[int, int], width: int, height: int
) -> _Geometry:
    geometry = _geometry(fit, input_size, width, height)

    def moved(part: tuple[slice, slice]) -> tuple[slice, slice]:
        rows, columns = (
            slice(*(max(edge - start, 0) for edge in span.indices(length)[:2]))
            for span, start, length in zip(part, window[1::-1], input_size[::-1], strict=True)
        )
        return rows, columns

    margins = tuple(map(moved, geometry.margins))
    return geometry._replace(target=moved(geometry.target), margins=margins)


def _geometry(fit: str, input_size: tuple[int, int], width: int, height: int) -> _Geometry:
    across, down = input_size
    whole = (slice(None), slice(None))
    if fit == "stretch":
        return _Geometry(whole, whole, input_size, (), Placement())
    if fit == "crop":
        scale = min(width / across, height / down)
        w, h = max(1, round(across * scale)), max(1, round(down * scale))
        x, y = (width - w) // 2, (height - h) // 2
        placement = Placement(x / width, y / height, w / width, h / height)
        return _Geometry((slice(y, y + h), slice(x, x + w)), whole, input_size, (), placement)
    scale = min(across / width, down / height)
    w, h = max(1, round(width * scale)), max(1, round(height * scale))
    x, y = (0, 0) if fit == "letterbox_top_left" else ((across - w) // 2, (down - h) // 2)
    if h < down:
        margins = ((slice(0, y), slice(None)), (slice(y + h, None), slice(None)))
    else:
        margins = ((slice(None), slice(0, x)), (slice(None), slice(x + w, None)))
    placement = Placement(-x / w, -y / h, across / w, down / h)
    return _Geometry(whole, (slice(y, y + h), slice(x, x + w)), (w, h), margins, placement)


def _recolor(spec: ModelSpec) -> Callable[[Array, Array], object] | None:
    if spec.color.value == "bgr":
        return None
    if spec.color.value == "rgb":
        return lambda pixels, out: cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, dst=out)
    if spec.picture.channels == 1 and spec.gray_weights.value == GRAY_WEIGHTS["bt601"]:
        return lambda pixels, out: cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY, dst=out)
    matrix = np.array([spec.gray_weights.value[::-1]] * spec.picture.channels)
    return lambda pixels, out: cv2.transform(pixels, matrix, dst=out)


def _table(spec: ModelSpec) -> Array:
    table = level_table(spec.input, spec.mean.value, spec.std.value)
    if table.itemsize == 1 and Origin.SETTING not in (spec.mean.origin, spec.std.origin):
        # Normalising then quantising often restores the pixel but for rounding; the reference
        # runtime copies the bytes.
        plain = np.arange(256)[:, None] + np.iinfo(table.dtype).min
        if np.abs(table - plain).max() <= 1:
            return np.asarray(plain, table.dtype)
    return table


def _converter(table: Array) -> Callable[[Array, Array], object]:
    """The quickest way to apply a table of levels."""
    if (table == table[:, :1]).all():
        table = table[:, :1]
        levels, ramp = table[:, 0], np.arange(256)
        if table.dtype.kind != "i" and (levels == ramp).all():
            return lambda pixels, out: np.copyto(out, pixels)
        if table.dtype == np.int8 and (levels == ramp - 128).all():
            return lambda pixels, out: np.bitwise_xor(pixels, 128, out=out.view(np.uint8))
        if table.dtype == np.float32 and levels[0] == 0:
            return lambda pixels, out: np.multiply(pixels, levels[1], out=out, dtype=np.float32)
    if table.dtype.name in ("uint8", "int8", "uint16", "int16", "int32", "float32", "float64"):
        lookup = np.ascontiguousarray(table[None])
        return lambda pixels, out: cv2.LUT(pixels, lookup, dst=out)
    channels = np.arange(table.shape[1])
    return lambda pixels, out: np.copyto(out, table[pixels, channels])
