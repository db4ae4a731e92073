"""Reads exactly the version of a file that a batch names, from any of the four providers."""

import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO

from filetide.errors import FiletideError
from filetide.model import File
from filetide.storage.base import Denied, FileProblem, Missing, Store, Superseded, Unreadable
from filetide.storage.place import Place
from filetide.storage.settings import Settings

__all__ = ["Denied", "FileProblem", "Missing", "Storage", "Superseded", "Unreadable"]

_IN_MEMORY_BYTES = 8 << 20


class Storage:
    """Access to files by URL, safe to share between threads.

    `options` are named like the environment variables that they override, such as `AWS_ENDPOINT_URL`.
    """

    def __init__(self, options: Mapping[str, str] | None = None) -> None:
        self._settings = Settings(options)
        self._stores: dict[tuple[str, str, str], Store] = {}
        self._lock = threading.Lock()

    def open(self, file: File) -> IO[bytes]:
        """A private, seekable copy of `file`. Raises a `FileProblem` if that version cannot be had."""
        with ExitStack() as on_failure:
            copy = on_failure.enter_context(SpooledTemporaryFile(_IN_MEMORY_BYTES))
            self.download(file, copy)
            copy.seek(0)
            on_failure.pop_all()
            return copy

    def download(self, file: File, sink: IO[bytes]) -> int | None:
        """Writes `file` to `sink`. After an error, whatever the sink holds is worthless.

        Returns the birth time of a file on disk, in nanoseconds, where the file system keeps one.
        """
        place = Place.parse(file.url)
        try:
            return self._store(place).download(place.key, file.version, sink)
        except Missing:
            # Otherwise a worker that lacks the folder would report every file as gone.
            if place.provider == "local" and not os.path.isdir(root := place.key.removesuffix(file.key)):
                hint = "mount it at the same path as on the service's machine"
                raise FiletideError(f"the folder {root} does not exist on this machine", hint) from None
            raise

    def _store(self, place: Place) -> Store:
        with self._lock:
            if place.root not in self._stores:
                self._stores[place.root] = _connect(place, self._settings)
            return self._stores[place.root]


def _connect(place: Place, settings: Settings) -> Store:
    # Each SDK takes a good part of a second to import.
    match place.provider:
        case "s3":
            from filetide.storage.s3 import S3Store

            return S3Store(place, settings)
        case "azure":
            from filetide.storage.azure import AzureStore

            return AzureStore(place, settings)
        case "gcs":
            from filetide.storage.gcs import GcsStore

            return GcsStore(place, settings)
        case "local":
            from filetide.storage.local import LocalStore

            return LocalStore()
