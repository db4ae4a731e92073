"""Some rows of a file, as its parser gave them."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pyarrow as pa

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
