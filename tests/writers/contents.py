"""What the writers wrote. No row is written twice, so each row says which content it belongs to."""

import threading
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

_ROW_BYTES = 1000


class Fate(Enum):
    KEPT = auto()
    REPLACED = auto()
    """Overwritten in place, for a stream that replaces overwritten files."""
    KEPT_OR_REPLACED = auto()
    """The same, where the write may also count as a new file: it has another inode, cleanup has taken the old
    one, or it was renamed before it was loaded, and an overwrite is of a name."""


@dataclass
class Content:
    """One file, through its growth and its renames."""

    name: str
    path: Path
    overwrote: bool
    """Its name was taken when its writer started, which is the only good reason to park it."""
    fate: Fate = Fate.KEPT
    overwritten: "Content | None" = None
    rows: list[str] = field(default_factory=list)

    def add_rows(self, count: int) -> bytes:
        # A row that is cut lacks its last character.
        numbers = range(len(self.rows), len(self.rows) + count)
        added = [f"{self.name}/{number} ".ljust(_ROW_BYTES - 2, ".") + ";" for number in numbers]
        self.rows += added
        return "".join(f"{row}\n" for row in added).encode()


class Contents:
    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self._lock = threading.Lock()
        self.all: list[Content] = []

    def begin(self, path: Path) -> Content:
        with self._lock:
            content = Content(f"{self._prefix}{len(self.all)}", path, overwrote=path.exists())
            self.all.append(content)
        return content


def short(row: str) -> str:
    return row.partition(" ")[0] + ("" if row.endswith(";") else " (cut)")
