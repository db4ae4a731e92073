"""Parses copies for the loader's two passes: one for the schema and for faults, and one for the rows."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from filetide.delta.downloads import Copy
from filetide.reading import Reader
from filetide.reading.chunk import Chunk

# Parsed, it takes about ten times as much memory.
_KEPT_CHARACTERS = 4 << 20


class Parser:
    """Keeps the chunks of small JSON and CSV files from the first pass, which spares them the second."""

    def __init__(self, reader: Reader, known: Sequence[pa.Field]) -> None:
        self._reader = reader
        self._known = known
        self._kept: dict[str, list[Chunk]] = {}
        self._room = _KEPT_CHARACTERS

    def chunks(self, copy: Copy) -> Iterator[Chunk]:
        if copy.file.url in self._kept:
            yield from self._kept[copy.file.url]
            return
        chunks: list[Chunk] = []
        room = self._room
        with copy.open() as source:
            for chunk in self._reader.chunks(copy.file, source, self._known):
                room = -1 if chunk.characters is None else room - chunk.characters
                if room >= 0:
                    chunks.append(chunk)
                yield chunk
        if room >= 0:
            self._kept[copy.file.url] = chunks
            self._room = room
