"""Files on disk."""

import os
import shutil
from typing import IO

from filetide.storage.base import Denied, Missing, Superseded


class LocalStore:
    def download(self, key: str, version: str, sink: IO[bytes]) -> None:
        with _open(key) as source:
            _expect(source, version)
            shutil.copyfileobj(source, sink)
            # A writer may have been at work during the copy.
            _expect(source, version)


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
