"""Judges by what the writers wrote, what the table holds and what lies in the folders. It never asks the service."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from contents import Content, Contents, Fate, short
from scene import Folders, Setup


class Oracle:
    def __init__(self, folders: Folders, setup: Setup) -> None:
        self._folders = folders
        self._setup = setup
        self.for_loader = Contents("row")
        self.for_job = Contents("job")
        self._table: DeltaTable | None = None
        self._version: int | None = None
        self._rows: Counter[str] = Counter()

    def look(self) -> None:
        """Checks what has to hold at every moment."""
        # The archive first: what it holds now must have been loaded before.
        archived = _read_files(self._folders.archive)
        self._read_table()
        repeated = [row for row, count in self._rows.items() if count > 1 and row.endswith(";")]
        assert not repeated, f"repeated: {_some(repeated)}\n{self.describe_table()}"
        for path, body in archived.items():
            unloaded = [row for row in body.splitlines() if row not in self._rows]
            assert not unloaded, f"cleanup took {path.name} with unloaded rows: {_some(unloaded)}"

    def is_loaded(self, content: Content) -> bool:
        rows = self._rows
        return all(row in rows for row in content.rows)

    def is_taken(self, content: Content) -> bool:
        return any(body.splitlines() == content.rows for body in _read_files(self._folders.taken_by_job).values())

    def judge_table(self) -> None:
        self.look()
        written = set()
        for content in self.for_loader.all:
            written.update(content.rows)
            absent = [row for row in content.rows if row not in self._rows]
            is_gone = absent == content.rows
            if content.fate is Fate.REPLACED:
                assert is_gone, f"{content.name} was overwritten, and is still there\n{self.describe_table()}"
            elif not (content.fate is Fate.KEPT_OR_REPLACED and is_gone):
                assert not absent, f"lost: {_some(absent)}\n{self.describe_table()}"
        strays = self._rows.keys() - written
        assert not strays, f"rows that no writer finished: {_some(strays)}\n{self.describe_table()}"

    def judge_job(self) -> None:
        taken = _read_files(self._folders.taken_by_job)
        written = sorted(content.rows for content in self.for_job.all)
        assert sorted(body.splitlines() for body in taken.values()) == written, "the job took other files"
        # Without the lease, a writer that stalls across a restart is taken to have finished.
        if self._setup.has_lease:
            early = [short(body[:40]) for path, body in taken.items() if not path.name.endswith(f"-{len(body)}")]
            assert not early, f"the job was given unfinished files: {early}"

    def describe_table(self) -> str:
        if self._table is None:
            return "there is no table"
        query = "SELECT _source_file, _source_version, _source_delivery, min(value) AS first, count(*) AS count"
        loads = _query(self._table, f"{query} FROM loaded GROUP BY 1, 2, 3 ORDER BY 1, 3").to_pylist()
        return "\n".join(
            f"{load['count']:4} from {short(load['first']):9} {load['_source_file'].partition('/in/')[2]} "
            f"{load['_source_version']} {load['_source_delivery']}"
            for load in loads
        )

    def _read_table(self) -> None:
        if self._table is None:
            if not any(self._folders.table.glob("_delta_log/*.json")):
                return
            self._table = DeltaTable(self._folders.table)
        self._table.update_incremental()
        if self._table.version() != self._version:
            self._version = self._table.version()
            self._rows = Counter(_query(self._table, "SELECT value FROM loaded")["value"].to_pylist())


def _query(table: DeltaTable, query: str) -> pa.Table:
    return pa.table(QueryBuilder().register("loaded", table).execute(query))


def _read_files(folder: Path) -> dict[Path, str]:
    bodies = {}
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError, IsADirectoryError):
            bodies[path] = path.read_text()
    return bodies


def _some(rows: Iterable[str]) -> str:
    names = sorted(map(short, rows))
    return f"{len(names)} rows, such as {', '.join(names[:6])}"
