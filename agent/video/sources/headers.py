"""What a picture's header says, so that an oversized one is refused before it is decoded.

Pillow would do for ordinary files, but it keeps every segment before the size, without limit,
and refuses PNG files with much text and the first part of a WebP file.
"""

import re
import struct
from typing import NamedTuple

_JPEG_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SEGMENT = re.compile(rb"\xff([^\x00\xff\xd0-\xd9])")
_PNM_GAP = rb"(?:\s|#[^\n]*+\n)++"
_PNM = re.compile(rb"P[1-6]" + _PNM_GAP + rb"(\d{1,9})" + _PNM_GAP + rb"(\d{1,9})")
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_ORIENTATION, _TIFF_EXTRA_SAMPLES = 256, 257, 274, 338
MAX_SEGMENTS = 4096


class PictureHeader(NamedTuple):
    format: str
    width: int
    height: int
    alpha: bool = False
    #: The EXIF orientation of a picture with alpha. OpenCV applies it to all others.
    orientation: int = 1


def read_header(content: bytes) -> PictureHeader | None:
    """None for anything but an intact header of a known format."""
    try:
        if content.startswith(b"\xff\xd8"):
            return _jpeg(content)
        if content.startswith(b"\x89PNG\r\n\x1a\n"):
            return _png(content)
        if content.startswith(b"BM"):
            old_style = content[14] == 12
            width, height = struct.unpack_from("<HH" if old_style else "<ii", content, 18)
            return PictureHeader("BMP", abs(width), abs(height))
        if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
            return _webp(content)
        if content.startswith((b"II*\0", b"MM\0*")):
            tags = _tiff_tags(content)
            alpha = _TIFF_EXTRA_SAMPLES in tags
            return PictureHeader("TIFF", tags[_TIFF_WIDTH], tags[_TIFF_HEIGHT], alpha)
    except (struct.error, LookupError):
        return None
    match = _PNM.match(content)
    return PictureHeader("PNM", int(match[1]), int(match[2])) if match else None


def _jpeg(content: bytes) -> PictureHeader | None:
    position = 2
    for _ in range(MAX_SEGMENTS):
        segment = _JPEG_SEGMENT.search(content, position)
        if segment is None:
            break
        length, _, height, width = struct.unpack_from(">HBHH", content, segment.end())
        if segment[1][0] in _JPEG_FRAME_MARKERS:
            return PictureHeader("JPEG", width, height)
        position = segment.end() + length
    return None


def _png(content: bytes) -> PictureHeader:
    width, height, _, colour_type = struct.unpack_from(">IIBB", content, 16)
    alpha, orientation, position = bool(colour_type & 4), 1, 8
    for _ in range(MAX_SEGMENTS):
        length, name = struct.unpack_from(">I4s", content, position)
        if name == b"IDAT":
            break
        alpha = alpha or name == b"tRNS"
        if name == b"eXIf":
            orientation = _orientation(content[position + 8 : position + 8 + length])
        position += length + 12
    return PictureHeader("PNG", width, height, alpha, orientation)


def _webp(content: bytes) -> PictureHeader:
    kind = content[12:16]
    if kind == b"VP8X":
        width, height = (int.from_bytes(content[at : at + 3], "little") + 1 for at in (24, 27))
        has_exif = content[20] & 0x08
        orientation = _orientation(content[content.rfind(b"EXIF") + 8 :]) if has_exif else 1
        return PictureHeader("WebP", width, height, bool(content[20] & 0x10), orientation)
    if kind == b"VP8L":
        (bits,) = struct.unpack_from("<I", content, 21)
        return PictureHeader(
            "WebP", (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1, bool(bits >> 28 & 1)
        )
    width, height = struct.unpack_from("<HH", content, 26)
    return PictureHeader("WebP", width & 0x3FFF, height & 0x3FFF)


def _orientation(exif: bytes) -> int:
    try:
        return _tiff_tags(exif).get(_TIFF_ORIENTATION, 1)
    except struct.error:
        return 1


def _tiff_tags(content: bytes) -> dict[int, int]:
    order = "<" if content.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", content, 4)
    (count,) = struct.unpack_from(f"{order}H", content, start)
    tags: dict[int, int] = {}
    for entry in range(start + 2, start + 2 + 12 * count, 12):
        tag, kind = struct.unpack_from(f"{order}HH", content, entry)
        (value,) = struct.unpack_from(order + ("H" if kind == 3 else "I"), content, entry + 8)
        tags.setdefault(tag, value)
    return tags
