"""Some rows of a file, as its parser gave them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

from filetide.model import File

CHUNK_ROWS = 10_000
CHUNK_BYTES = 4 << 20

CORRUPT_RECORD = "_corrupt_record"


class Texts(list[str | None]):
    """Values from a source without types, where `1` may be a number. In JSON, `"1"` is a string."""


Values: TypeAlias = list[Any] | pa.Array


@dataclass(slots=True)
class Chunk:
    """Rows as `records`, as `columns`, or partly as each. Where both have a value, the record's counts."""

    length: int
    records: list[dict[str, Any] | None] = field(default_factory=list)
    columns: dict[str, Values] = field(default_factory=dict)
    corrupt: dict[int, str] = field(default_factory=dict)
    """The text of the rows that could not be parsed. Their values are null."""
    characters: int | None = None
    """How much JSON or CSV they came from. Only such chunks can be joined."""


Part = tuple[File, Chunk]


def bundled(parts: Iterable[Part]) -> Iterator[list[Part]]:
    """Runs of small chunks that can be joined, since converting a chunk has a cost however few its rows."""
    bundle: list[Part] = []
    rows = characters = 0
    for file, chunk in parts:
        size = CHUNK_BYTES + 1 if chunk.characters is None else chunk.characters
        full = rows + chunk.length > CHUNK_ROWS or characters + size > CHUNK_BYTES
        if bundle and (full or list(chunk.columns) != list(bundle[0][1].columns)):
            yield bundle
            bundle, rows, characters = [], 0, 0
        bundle.append((file, chunk))
        rows, characters = rows + chunk.length, characters + size
    if bundle:
        yield bundle


def joined(bundle: Sequence[Part]) -> Chunk:
    first = bundle[0][1]
    if len(bundle) == 1:
        return first
    whole = Chunk(0, columns={name: Texts() for name in first.columns})
    for _, chunk in bundle:
        whole.records += chunk.records
        for name, values in chunk.columns.items():
            whole.columns[name] += values
        whole.corrupt |= {whole.length + row: text for row, text in chunk.corrupt.items()}
        whole.length += chunk.length
    return whole
