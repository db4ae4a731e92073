"""What a table remembers of a stream, in Delta's application transactions, which commit together with the rows."""

import hashlib
import time
from dataclasses import dataclass

from deltalake import DeltaTable, Transaction

from filetide.batch import Batch
from filetide.model import File

# Far more than clocks differ, or than a notice's time differs from a listing's.
_TIME_MARGIN_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Ledger:
    batch: int = 0
    history: int = 0
    """A digest, since a transaction holds only a number."""
    newest: int = 0
    """No file in the table was modified or discovered after this time."""
    doubt_until: int = 0
    """Files modified up to this time may be in the table already, from before a restore or a rebuild."""

    @staticmethod
    def read(table: DeltaTable, stream: str) -> "Ledger":
        return Ledger(**{part: table.transaction_version(app) or 0 for part, app in _app_ids(stream).items()})

    def transactions(self, stream: str) -> list[Transaction]:
        return [Transaction(app, getattr(self, part)) for part, app in _app_ids(stream).items()]

    def is_at(self, batch: Batch) -> bool:
        """An earlier attempt at this batch wrote some or all of it."""
        return (self.history, self.batch) == (_digest(batch.history), batch.id)

    def leads_to(self, batch: Batch) -> bool:
        return (self.history, self.batch) == (_digest(batch.previous_history), batch.id - 1) and self.batch > 0

    def after(self, batch: Batch, *, table_has_rows: bool) -> "Ledger":
        newest = max(self.newest, int(time.time()))
        broken = table_has_rows and not (self.is_at(batch) or self.leads_to(batch))
        times = [max(file.modified_at, file.discovered_at) for file in batch.files]
        return Ledger(
            batch=batch.id,
            history=_digest(batch.history),
            newest=max([newest, *(int(moment.timestamp()) for moment in times)]),
            doubt_until=newest + _TIME_MARGIN_SECONDS if broken else self.doubt_until,
        )

    def doubts(self, file: File) -> bool:
        return self.doubt_until > 0 and file.modified_at.timestamp() <= self.doubt_until

    def precedes_break(self, seconds: float) -> bool:
        """That time lies before the last restore or rebuild was noticed, so the service may have forgotten it."""
        return self.doubt_until > 0 and int(seconds) <= self.doubt_until - _TIME_MARGIN_SECONDS


def unstamped_app_id(stream: str) -> str:
    """Holds the time up to which the stream's rows may lack a stamp. Apart from the ledger, as it is seldom read."""
    return f"filetide:{stream}:unstamped_until"


def _app_ids(stream: str) -> dict[str, str]:
    name = f"filetide:{stream}"
    return {"batch": name} | {part: f"{name}:{part}" for part in ("history", "newest", "doubt_until")}


def _digest(history: str | None) -> int:
    return int.from_bytes(hashlib.sha256((history or "").encode()).digest()[:8]) >> 1
