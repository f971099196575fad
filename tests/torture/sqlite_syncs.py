"""Hears of SQLite's syncs, which it makes from C, through its VFS (sqlite.org/c3ref/vfs.html)."""

import _sqlite3
import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p

_SQLITE_IOERR_FSYNC = 1034
_Open = CFUNCTYPE(c_int, c_void_p, c_void_p, POINTER(c_void_p), c_int, c_void_p)
_Sync = CFUNCTYPE(c_int, c_void_p, c_int)


class _Vfs(ctypes.Structure):
    _fields_ = (("numbers", c_int * 3), ("pointers", c_void_p * 3), ("open", c_void_p))


class _Methods(ctypes.Structure):
    _fields_ = (
        ("version", c_int),
        ("before", c_void_p * 4),
        ("sync", c_void_p),
        ("after", c_void_p * 13),
    )


_kept = []


def divert(sync):
    """From now on SQLite calls `sync(path)` in place of fsync."""
    library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    library.sqlite3_vfs_find.restype = POINTER(_Vfs)
    vfs = library.sqlite3_vfs_find(None).contents
    real_open, paths, copies = _Open(vfs.open), {}, {}

    @_Sync
    def synced(file, flags):
        try:
            sync(paths[file])
        except OSError:
            return _SQLITE_IOERR_FSYNC
        return 0

    @_Open
    def opened(vfs, name, file, flags, flags_out):
        status = real_open(vfs, name, file, flags, flags_out)
        if name and (methods := file[0]):
            if methods not in copies:
                copies[methods] = _Methods.from_buffer_copy(_Methods.from_address(methods))
                copies[methods].sync = ctypes.cast(synced, c_void_p)
            file[0] = ctypes.addressof(copies[methods])
            paths[ctypes.addressof(file.contents)] = c_char_p(name).value.decode()
        return status

    _kept.extend((synced, opened))
    vfs.open = ctypes.cast(opened, c_void_p)
