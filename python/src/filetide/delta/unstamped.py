"""Matching files with the rows that filetide 0.1 wrote, which have a URL and a version but no stamp."""

from collections.abc import Sequence
from dataclasses import dataclass

from filetide.delta.downloads import Copy
from filetide.delta.holdings import Holdings, on_disk
from filetide.delta.ledger import Ledger
from filetide.delta.loads import Load, Match
from filetide.delta.table import Table
from filetide.delta.unstamped_rows import UnstampedRows
from filetide.model import File
from filetide.reading import Reader
from filetide.storage.local import DiskVersion


@dataclass(frozen=True)
class UnstampedMatcher:
    table: Table
    reader: Reader
    holdings: Holdings
    ledger: Ledger

    def has_from_earlier_attempt(self, file: File) -> bool:
        """For a repeated batch, whose first attempt may have been made before the upgrade."""
        if file.replaces or not self.holdings.unstamped(file.url, file.version):
            return False
        return int(file.discovered_at.timestamp()) <= self.holdings.unstamped_until

    def named(self, file: File) -> Load | None:
        """The unstamped load that holds the delivery which the service says `file` replaces."""
        if not file.replaces:
            return None
        if file.replaced is None:
            # A service of version 0.1 does not say which.
            loads = self.holdings.under(file.url)
            return loads[0] if len(loads) == 1 else self.holdings.unstamped(file.url, file.version)
        load = self.holdings.unstamped(file.replaced.url, file.replaced.version)
        if load is None:
            return None
        # A later delivery has a stamp if it was loaded at all, unless it was found to be loaded already.
        last = max(self.holdings.unstamped_until, self.ledger.doubt_until)
        return load if int(file.replaced.discovered_at.timestamp()) <= last else None

    def match(self, copies: Sequence[Copy]) -> dict[str, Match]:
        """By URL, for those that match any."""
        candidates = [(copy, self._suspect(copy), self.named(copy.file)) for copy in copies]
        loads = {load for _, suspect, named in candidates for load in (suspect, named) if load}
        rows = UnstampedRows(self.table, self.reader, loads)
        matches = {}
        for copy, suspect, named in candidates:
            match = _confirm(copy, suspect, rows) if suspect else None
            if match is None and named:
                match = self._replace(copy, named, rows)
            if match:
                matches[copy.file.url] = match
        return matches

    def _suspect(self, copy: Copy) -> Load | None:
        """The load that, by its version, may be an earlier state of a file that the service has forgotten."""
        file = copy.file
        if not self.ledger.precedes_break(copy.made_at):
            return None
        here = [] if self.holdings.latest(file.url) else self.holdings.under(file.url)
        for load in (*here, *self.holdings.renamed_to(copy)):
            if load.stamp is None and load.version == file.version:
                return load
        if not on_disk(file.url):
            return None
        now = DiskVersion.parse(file.version)
        by_time = {}
        for load in here:
            then = DiskVersion.parse(load.version)
            touched = (then.inode, then.size) == (now.inode, now.size) and then.modified_ns >= (copy.birth or 0)
            if touched or then.size < now.size:
                by_time[then.modified_ns] = load
        return by_time[max(by_time)] if by_time else None

    def _replace(self, copy: Copy, named: Load, rows: UnstampedRows) -> Match | None:
        file = copy.file
        if rows.is_one_delivery(named, copy):
            return Match(removed=named)
        if (kept := rows.beside(named, copy)) is not None:
            return Match(removed=named, kept=kept)
        # These loads have no order, so any other under that name may be a later one that the service has forgotten.
        if self.ledger.precedes_break(file.modified_at.timestamp()) and len(self.holdings.under(named.url)) > 1:
            return None
        return Match(removed=named, kept=rows.before(named, (file.replaced or file).discovered_at))


def _confirm(copy: Copy, suspect: Load, rows: UnstampedRows) -> Match | None:
    file = copy.file
    unchanged = (suspect.url, suspect.version) == (file.url, file.version) and not file.replaces
    if unchanged and _has_own_time(copy):
        return Match(already_loaded=True)
    kept = rows.beside(suspect, copy)
    if kept is None:
        return None
    return Match(already_loaded=True) if unchanged else Match(removed=suspect, kept=kept)


def _has_own_time(copy: Copy) -> bool:
    """Its time lies within its life, unlike one that tar has set, so no earlier file can have had its version."""
    return copy.birth is not None and DiskVersion.parse(copy.file.version).modified_ns >= copy.birth
