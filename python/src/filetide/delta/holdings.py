"""The loads of a table that bear on one batch."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from filetide.delta.downloads import Copy
from filetide.delta.loads import Load
from filetide.delta.table import Table
from filetide.model import Delivery
from filetide.storage import Missing, Storage, Superseded
from filetide.storage.local import DiskVersion
from filetide.storage.place import Place


class Holdings:
    """Everything under some names, and what `search_other_names` has found."""

    def __init__(self, table: Table, storage: Storage, urls: Collection[str]) -> None:
        self._table = table
        self._storage = storage
        self._by_url: dict[str, list[Load]] = defaultdict(list)
        self._by_version: dict[str, list[Load]] = defaultdict(list)
        self._by_birth: dict[int | None, list[Load]] = defaultdict(list)
        for load in table.loads(urls=urls):
            self._by_url[load.url].append(load)

    @cached_property
    def unstamped_until(self) -> float:
        return self._table.unstamped_until()

    def under(self, url: str) -> list[Load]:
        return self._by_url[url]

    def exactly(self, delivery: Delivery) -> Load | None:
        return next((load for load in self.under(delivery.url) if load.delivery == delivery), None)

    def latest(self, url: str) -> Load | None:
        """Of the stamped ones, since the others have no order."""
        return newest(self.under(url))

    def unstamped(self, url: str, version: str) -> Load | None:
        return next((load for load in self.under(url) if load.stamp is None and load.version == version), None)

    def search_other_names(self, copies: Sequence[Copy]) -> None:
        """Reads the whole table, so it is only for files whose rename the service or the table may have lost."""
        # Elsewhere a file cannot be renamed, and an equal version is a copy.
        copies = [copy for copy in copies if Place.parse(copy.file.url).provider in ("local", "azure")]
        versions = [copy.file.version for copy in copies]
        for load in self._table.loads(versions=versions, births=[copy.birth for copy in copies if copy.birth]):
            self._by_version[load.version].append(load)
            if load.stamp and load.stamp.birth:
                self._by_birth[load.stamp.birth].append(load)

    def renamed_to(self, copy: Copy) -> list[Load]:
        """The loads under other names that `copy` may have been renamed from."""
        alike = {*self._by_version.get(copy.file.version, ()), *self._by_birth.get(copy.birth, ())}
        return [
            load
            for load in alike
            if load.url != copy.file.url and may_be_same_file(copy, load) and self._has_left(load.url, copy)
        ]

    def _has_left(self, url: str, copy: Copy) -> bool:
        """That name no longer leads to the file, as it would if `copy` were only a link to it."""
        if on_disk(url):
            try:
                return os.stat(Place.parse(url).key).st_ino != DiskVersion.parse(copy.file.version).inode
            except (FileNotFoundError, NotADirectoryError):
                return True
            except PermissionError:
                return False
        try:
            self._storage.open(replace(copy.file, url=url)).close()
        except (Missing, Superseded):
            return True
        return False


def newest(loads: Iterable[Load]) -> Load | None:
    by_time = {load.stamp.discovered_at: load for load in loads if load.stamp}
    return by_time[max(by_time)] if by_time else None


def on_disk(url: str) -> bool:
    return url.startswith("file://")


def may_be_same_file(copy: Copy, load: Load) -> bool:
    """By inode and birth time if both have them, which is certain, and else by version."""
    if copy.birth and load.stamp and load.stamp.birth:
        same_inode = DiskVersion.parse(copy.file.version).inode == DiskVersion.parse(load.version).inode
        return same_inode and copy.birth == load.stamp.birth
    return Place.parse(copy.file.url).root == Place.parse(load.url).root and copy.file.version == load.version
