"""Writes FlatBuffers tables a whole table at a time."""

from collections.abc import Sequence
from typing import Any

import flatbuffers
import numpy as np
from numpy.typing import ArrayLike

# A field is left out (None), the offset of something written earlier, or (struct format, value).
Field = int | tuple[str, Any] | None

_PREPEND = {
    "?": "PrependBool",
    "b": "PrependInt8",
    "B": "PrependUint8",
    "i": "PrependInt32",
    "I": "PrependUint32",
    "f": "PrependFloat32",
}
_DATA_ALIGNMENT = 16  # kernels read weights in place


class TableWriter:
    """Every method returns the offset of what it wrote, to be used as a later table's field."""

    def __init__(self, expected_size: int = 1024) -> None:
        self._builder = flatbuffers.Builder(expected_size)

    def table(self, *fields: Field) -> int:
        """A table with these fields, in slot order."""
        builder = self._builder
        builder.StartObject(len(fields))
        for slot, field in enumerate(fields):
            if isinstance(field, tuple):
                getattr(builder, _PREPEND[field[0]])(field[1])
                builder.Slot(slot)
            elif field is not None:
                builder.PrependUOffsetTRelativeSlot(slot, field, 0)
        return int(builder.EndObject())

    def text(self, text: str) -> int:
        return int(self._builder.CreateString(text))

    def optional_text(self, text: str) -> int | None:
        return self.text(text) if text else None

    def numbers(self, values: ArrayLike, dtype: str) -> int:
        return int(self._builder.CreateNumpyVector(np.array(values, dtype).reshape(-1)))

    def blob(self, content: bytes) -> int:
        self._builder.Prep(_DATA_ALIGNMENT, len(content))
        return int(self._builder.CreateByteVector(content))

    def vector(self, offsets: Sequence[int]) -> int:
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def optional_vector(self, offsets: Sequence[int]) -> int | None:
        return self.vector(offsets) if offsets else None

    def finish(self, root: int, identifier: bytes) -> bytes:
        self._builder.Finish(root, identifier)
        return bytes(memoryview(self._builder.Bytes)[self._builder.Head() :])
