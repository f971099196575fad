"""The ZIP archive that is appended to a model, holding its labels and other files."""

import io
from collections.abc import Mapping

from agent.support.errors import InputError, one_line

MAX_ARCHIVE_FILES = 256
MAX_ARCHIVE_BYTES = 32 * 1024 * 1024

_END_RECORD = b"PK\x05\x06"
_END_RECORD_REACH = 22 + 0xFFFF  # the record and the longest comment


def read_archive(content: bytes) -> dict[str, bytes]:
    """The appended files by name; none when there is no archive. Raises InputError."""
    if content.rfind(_END_RECORD, -_END_RECORD_REACH) < 0:
        return {}
    import zipfile

    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except Exception:  # weights can look like an end record by chance
        return {}
    members = [member for member in archive.infolist() if not member.filename.endswith("/")]
    size = sum(member.file_size for member in members)
    if len(members) > MAX_ARCHIVE_FILES or size > MAX_ARCHIVE_BYTES:
        raise InputError(
            f"the archive inside the model holds {len(members)} files and {size} bytes; "
            f"the limits are {MAX_ARCHIVE_FILES} and {MAX_ARCHIVE_BYTES}"
        )
    files = {}
    try:
        for member in members:
            # Only these two methods are unpacked in bounded steps.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError(f"{member.filename!r} is neither stored nor deflated")
            with archive.open(member) as stream:
                files[member.filename] = stream.read(member.file_size + 1)
    except Exception as error:  # zipfile and zlib share no exception type
        raise InputError(f"the archive inside the model is damaged: {one_line(error)}") from None
    return files


def append_archive(content: bytes, files: Mapping[str, bytes | str]) -> bytes:
    """The model with files appended, uncompressed because MediaPipe reads them in place."""
    import zipfile

    stream = io.BytesIO(content)
    stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in files.items():
            # A bare ZipInfo has a fixed date, so equal models are equal bytes.
            archive.writestr(zipfile.ZipInfo(name), data)
    return stream.getvalue()
