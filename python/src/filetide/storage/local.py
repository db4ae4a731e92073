"""Files on disk."""

import os
import shutil
from typing import IO, NamedTuple

from filetide.storage.base import Denied, Missing, Superseded
from filetide.storage.birth import birth_time


class DiskVersion(NamedTuple):
    size: int
    modified_ns: int
    inode: int

    @staticmethod
    def parse(version: str) -> "DiskVersion":
        # A time before 1970 has a hyphen of its own.
        size, _, rest = version.partition("-")
        modified_ns, _, inode = rest.rpartition("-")
        return DiskVersion(int(size), int(modified_ns), int(inode))


class LocalStore:
    def download(self, key: str, version: str, sink: IO[bytes]) -> int | None:
        with _open(key) as source:
            _expect(source, version)
            shutil.copyfileobj(source, sink)
            # A writer may have been at work during the copy.
            _expect(source, version)
            return birth_time(source.fileno())


def _open(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise Missing from None
    except PermissionError as error:
        raise Denied(str(error)) from None


def _expect(source: IO[bytes], version: str) -> None:
    stat = os.fstat(source.fileno())
    if f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ino}" != version:
        raise Superseded
