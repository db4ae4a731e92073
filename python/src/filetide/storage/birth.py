"""A file's birth time, which a writer cannot set, and so tells it from an earlier file with its name and inode."""

import ctypes
import os
import struct
import sys

_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STATX_SIZE = 256
# The mask of the fields that were filled, then the birth time's seconds and nanoseconds at offset 80.
_STATX_FIELDS = struct.Struct("=I76xqI")

# Python's `os.stat` has no birth time on Linux.
_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None


def birth_time(descriptor: int) -> int | None:
    """In nanoseconds; None where the system or the file system keeps none."""
    if _statx is None:
        seconds = getattr(os.fstat(descriptor), "st_birthtime", 0)
        return round(seconds * 10**9) or None
    answer = ctypes.create_string_buffer(_STATX_SIZE)
    if _statx(descriptor, b"", _AT_EMPTY_PATH, _STATX_BTIME, answer) != 0:
        return None
    filled, seconds, nanoseconds = _STATX_FIELDS.unpack_from(answer)
    if not filled & _STATX_BTIME:
        return None
    return int(seconds * 10**9 + nanoseconds) or None
