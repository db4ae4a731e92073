"""Which rows of the table a file stands in for, if any.

As a rule the service says so: `replaced` names one delivery. After a restore or a rebuild it has forgotten part of
what it delivered, so it offers files again under other times, and may name a delivery that is out of date. Then the
file's bytes and birth time decide. Rows are removed on one of these two grounds, and never for their name alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from filetide.delta.downloads import Copy
from filetide.delta.holdings import Holdings, may_be_same_file, newest, on_disk
from filetide.delta.ledger import Ledger
from filetide.delta.loads import Load, Match
from filetide.delta.unstamped import UnstampedMatcher
from filetide.model import File
from filetide.transport import log


@dataclass(frozen=True)
class Matcher:
    """For one attempt at one batch."""

    holdings: Holdings
    unstamped: UnstampedMatcher
    ledger: Ledger
    repeated: bool
    """An earlier attempt wrote some or all of the batch."""
    overwrites_replace: bool

    def has(self, file: File) -> bool:
        """The table has this file, as far as can be told without reading it."""
        if file.replaced == file.delivery:
            return False
        if self.holdings.exactly(file.delivery):
            return self.repeated or not file.replaces
        if self.repeated and self.unstamped.has_from_earlier_attempt(file):
            return True
        # In a bucket a version stands for its bytes. What was written since the break, the service saw for itself.
        if on_disk(file.url) or not self.ledger.precedes_break(file.modified_at.timestamp()):
            return False
        if file.replaces and (file.replaced is None or file.replaced.version == file.version):
            return False
        latest = self.holdings.latest(file.url) or self.holdings.unstamped(file.url, file.version)
        return latest is not None and latest.version == file.version

    def is_lookalike(self, copy: Copy) -> bool:
        """It has the version of the delivery that it is to replace, but is a later file that has taken the name."""
        named = self.holdings.exactly(copy.file.replaced) if copy.file.replaced else None
        return named is not None and named.version == copy.file.version and not may_be_same_file(copy, named)

    def match(self, copies: Sequence[Copy]) -> dict[str, Match]:
        """By URL."""
        self.holdings.search_other_names([copy for copy in copies if self._may_have_lost_rename(copy)])
        matches = {copy.file.url: match for copy in copies if (match := self._match_stamped(copy))}
        matches |= self.unstamped.match([copy for copy in copies if copy.file.url not in matches])
        for copy in copies:
            if copy.file.url not in matches:
                self._warn_if_it_may_be_an_overwrite(copy.file)
                matches[copy.file.url] = Match()
        return matches

    def _match_stamped(self, copy: Copy) -> Match | None:
        file = copy.file
        if own := self.holdings.exactly(file.delivery):
            return Match(removed=own)
        named = self._named(copy)
        if named and not self.ledger.doubts(file):
            return Match(removed=named)
        if earlier := self._same_file(copy) or self._continued(copy):
            # Under another URL or version it is written again, so that a later `replaced` finds it.
            if _is_unchanged(copy, earlier) and not file.replaces:
                return Match(already_loaded=True)
            return Match(removed=earlier)
        # If a later file of that name lies beside the named one, that was deleted, which the service has forgotten.
        if named and (named.url != file.url or named == self.holdings.latest(file.url)):
            return Match(removed=named)
        return None

    def _named(self, copy: Copy) -> Load | None:
        """The stamped load that the service says `copy` replaces."""
        file = copy.file
        if file.replaced is None:
            # A service of version 0.1 does not say which, and means the last one.
            return self.holdings.latest(file.url) if file.replaces else None
        if exact := self.holdings.exactly(file.replaced):
            return exact
        # A file that was found to be loaded already keeps the time of its first delivery.
        latest = self.holdings.latest(file.replaced.url)
        if latest is None or latest.version != file.replaced.version or not self._may_be_forgotten(latest):
            return None
        return latest if latest.version != file.version or may_be_same_file(copy, latest) else None

    def _same_file(self, copy: Copy) -> Load | None:
        """The last load of this very file, which may have been renamed, extended or, if allowed, overwritten."""
        file = copy.file
        here = [load for load in self.holdings.under(file.url) if may_be_same_file(copy, load)]
        last = newest([*here, *self.holdings.renamed_to(copy)])
        if last is None or last.stamp is None:
            return None
        forgotten = self._may_be_forgotten(last) and self.ledger.precedes_break(copy.made_at)
        if not (file.replaces or forgotten):
            return None
        # As for the service, an overwrite is of a name: under another one the bytes have to show the file.
        overwritten = self.overwrites_replace and last.url == file.url and last.stamp.birth is not None
        return last if overwritten or copy.continues(last.stamp) else None

    def _continued(self, copy: Copy) -> Load | None:
        """The name's last load, if `copy` is that and more. rsync resumes a file by building a longer one."""
        file = copy.file
        latest = self.holdings.latest(file.url)
        if latest is None or latest.stamp is None:
            return None
        replaces_here = file.replaced is not None and file.replaced.url == file.url
        if not (replaces_here or self._may_be_forgotten(latest)):
            return None
        return latest if latest.stamp.size < copy.stamp.size and copy.continues(latest.stamp) else None

    def _may_be_forgotten(self, load: Load) -> bool:
        return load.stamp is not None and self.ledger.precedes_break(load.stamp.discovered_at.timestamp())

    def _may_have_lost_rename(self, copy: Copy) -> bool:
        if self.ledger.precedes_break(copy.made_at):
            return True
        return copy.file.replaces and not (self._named(copy) or self.unstamped.named(copy.file))

    def _warn_if_it_may_be_an_overwrite(self, file: File) -> None:
        unseen = self.ledger.precedes_break(file.modified_at.timestamp())
        if self.overwrites_replace and (unseen or file.replaces) and self.holdings.under(file.url):
            log.warning("nothing shows that %s overwrote what the table has under its name, so both stay", file.url)


def _is_unchanged(copy: Copy, load: Load) -> bool:
    same_version = (load.url, load.version) == (copy.file.url, copy.file.version)
    return same_version and load.stamp is not None and copy.continues(load.stamp)
