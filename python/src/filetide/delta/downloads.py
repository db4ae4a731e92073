"""Private copies of files, which the loader reads twice: once for the schema and for faults, once for the rows."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from filetide.delta.loads import Stamp
from filetide.model import File
from filetide.storage import Denied, FileProblem, Storage
from filetide.storage.base import PARALLEL_DOWNLOADS

_MEMORY_BYTES = 64 << 20
_GROUP_BYTES = 1 << 30
_PIECE_BYTES = 1 << 20
_DIGEST_CHARACTERS = 16


@dataclass(frozen=True)
class Copy:
    file: File
    content: bytes | Path
    birth: int | None

    def open(self) -> IO[bytes]:
        return io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content.open("rb")

    @property
    def made_at(self) -> float:
        """When the file came to be, as nearly as its store tells."""
        return self.birth / 10**9 if self.birth else self.file.modified_at.timestamp()

    @cached_property
    def stamp(self) -> Stamp:
        # Not the file's size, since a store may unpack what it sends.
        size = len(self.content) if isinstance(self.content, bytes) else self.content.stat().st_size
        return Stamp(self.file.discovered_at, size, self._digest(size), self.birth)

    def continues(self, earlier: Stamp) -> bool:
        """It holds the bytes that were loaded under `earlier`, with or without more after them."""
        return earlier.size <= self.stamp.size and self._digest(earlier.size) == earlier.digest

    def first_bytes(self, size: int) -> Iterator[bytes]:
        with self.open() as source:
            while piece := source.read(min(size, _PIECE_BYTES)):
                size -= len(piece)
                yield piece

    def _digest(self, size: int) -> str:
        digest = hashlib.sha256()
        for piece in self.first_bytes(size):
            digest.update(piece)
        return digest.hexdigest()[:_DIGEST_CHARACTERS]


def groups(files: Sequence[File]) -> Iterator[list[File]]:
    """Splits files so that their copies take a bounded share of the disk."""
    group: list[File] = []
    size = 0
    for file in files:
        if group and size + file.size > _GROUP_BYTES:
            yield group
            group, size = [], 0
        group.append(file)
        size += file.size
    if group:
        yield group


@contextmanager
def download(storage: Storage, files: Sequence[File], problems: dict[str, FileProblem]) -> Iterator[list[Copy]]:
    """Copies of the files that can be had. The others go into `problems`."""

    def fetch(index: int, file: File) -> Copy | None:
        try:
            if file.size * len(files) <= _MEMORY_BYTES:
                memory = io.BytesIO()
                birth = storage.download(file, memory)
                return Copy(file, memory.getvalue(), birth)
            path = Path(folder, str(index))
            with path.open("wb") as sink:
                birth = storage.download(file, sink)
            return Copy(file, path, birth)
        except FileProblem as problem:
            problems[file.url] = problem
            return None

    with TemporaryDirectory(prefix="filetide-") as folder:
        # Threads only get in each other's way on a local disk.
        local = all(file.url.startswith("file://") for file in files)
        with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
            copies = [copy for copy in (map if local else pool.map)(fetch, range(len(files)), files) if copy]
        denied = [file for file in files if isinstance(problems.get(file.url), Denied)]
        if denied and not copies:
            # That points at the credentials, and parking would go on to empty the whole stream.
            detail = problems[denied[0].url].detail
            raise Denied(f"cannot read {denied[0].url}: {detail}", "give the loader read access; nothing was parked")
        yield copies
