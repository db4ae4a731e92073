"""How a table tells the rows of one delivery from those of all others."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from filetide.errors import FiletideError
from filetide.model import Delivery
from filetide.reading.schema import SOURCE_DELIVERY


@dataclass(frozen=True, slots=True)
class Stamp:
    """The value of `_source_delivery`. With the URL and the version, its time names the delivery. The rest tells the
    file again when a restored service delivers it under another time.
    """

    discovered_at: datetime
    size: int
    digest: str
    birth: int | None

    def __str__(self) -> str:
        moment = self.discovered_at.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return f"{moment} {self.size} {self.digest} {self.birth or '-'}"

    @staticmethod
    def parse(text: str) -> "Stamp":
        try:
            moment, size, digest, birth = text.split(" ")
            return Stamp(datetime.fromisoformat(moment), int(size), digest, None if birth == "-" else int(birth))
        except ValueError:
            hint = "only the loader may write that column; rename it if it is your own"
            raise FiletideError(f"the table has {text!r} in {SOURCE_DELIVERY.name}", hint) from None


@dataclass(frozen=True, slots=True)
class Load:
    """The rows of one delivery. Without a stamp, as filetide 0.1 wrote them, those of all with that URL and version."""

    url: str
    version: str
    stamp: Stamp | None
    row_count: int = 0

    @property
    def delivery(self) -> Delivery | None:
        return Delivery(self.url, self.version, self.stamp.discovered_at) if self.stamp else None


@dataclass(frozen=True, slots=True)
class Match:
    """What a file is to the table. The default is a new one."""

    already_loaded: bool = False
    removed: Load | None = None
    kept: pa.Table | None = None
    """The rows of other deliveries that share `removed` if it has no stamp, and have to be written back."""
