"""The loop: take a batch, commit its rows to the table, then commit the batch."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Literal, Unpack

import pyarrow as pa
from deltalake.exceptions import CommitFailedError
from tqdm import tqdm

from filetide.batch import Batch
from filetide.delta.downloads import Copy, download, groups
from filetide.delta.ledger import Ledger
from filetide.delta.table import Table
from filetide.errors import LeaseLost
from filetide.reading import Reader, ReadOptions
from filetide.reading.chunk import Part, bundled
from filetide.reading.ddl import parse_schema
from filetide.reading.infer import widen
from filetide.reading.options import Format, ReadKeywords
from filetide.reading.reader import coalesced
from filetide.reading.schema import RESCUED_DATA, SOURCE_FILE, SOURCE_VERSION, extend
from filetide.storage import FileProblem, Missing, Storage, Superseded, Unreadable
from filetide.storage.place import refuse_inside
from filetide.stream import Stream
from filetide.transport import log

_ADDED_COLUMNS = (pa.field(RESCUED_DATA, pa.string()), SOURCE_FILE, SOURCE_VERSION)
_ATTEMPTS_PER_BATCH = 10


@dataclass
class Progress:
    """What one call of `load` has done."""

    batches: int = 0
    files: int = 0
    bytes: int = 0
    rows: int = 0
    rescued_rows: int = 0
    already_loaded: int = 0
    parked: int = 0
    missing: int = 0
    superseded: int = 0


def load(
    stream: Stream,
    table: str | os.PathLike[str],
    *,
    format: Format,
    available_now: bool = False,
    schema: pa.Schema | str | None = None,
    new_columns: Literal["add", "rescue"] = "add",
    partition_by: Sequence[str] = (),
    storage_options: Mapping[str, str] | None = None,
    source_options: Mapping[str, str] | None = None,
    progress: Callable[[Progress], None] | bool | None = None,
    **read_options: Unpack[ReadKeywords],
) -> Progress:
    """Loads the stream's files into a Delta table, each exactly once.

    Runs for ever, or with `available_now` until the files that are there now are done. `schema` and `partition_by`
    count only when the table is created. `storage_options` reach the table, and also the files unless
    `source_options` are given. `progress` is called after each batch; by default a terminal shows a bar.
    """
    options = ReadOptions(format=format, **read_options)
    if new_columns not in ("add", "rescue"):
        raise ValueError(f"new_columns must be add or rescue, not {new_columns!r}")
    if stream.settings["max_in_flight"] != 1:
        raise ValueError(f"stream {stream.name} needs max_in_flight=1, since the table records only its latest batch")
    url = os.fspath(table)
    refuse_inside(stream.url, url, "the table")
    loader = _Loader(
        stream=stream,
        table=Table(url, stream.name, storage_options or {}, partition_by),
        storage=Storage(storage_options if source_options is None else source_options),
        reader=Reader(options, stream.url),
        first_columns=list(parse_schema(schema) if isinstance(schema, str) else schema or []),
        adds_columns=new_columns == "add",
        progress=Progress(),
    )
    loader.table.refresh()

    status = stream.status()
    total = status["backlog"]["files"] if available_now else None
    hidden = None if progress is None else progress is not True
    with (
        tqdm(desc=stream.name, total=total, unit=" files", disable=hidden) as bar,
        closing(_batches(stream, [batch["id"] for batch in status["in_flight"]], available_now)) as batches,
    ):
        for batch in batches:
            if loader.load(batch):
                bar.set_postfix(rows=loader.progress.rows, parked=loader.progress.parked, refresh=False)
                bar.update(len(batch.files))
                if callable(progress):
                    progress(replace(loader.progress))
    return loader.progress


def _batches(stream: Stream, in_flight: list[int], available_now: bool) -> Generator[Batch, None, None]:
    """Starts with what a killed loader held, without waiting for its lease. If it lives, the table admits only one."""
    for batch in filter(None, map(stream.batch, in_flight)):
        try:
            batch.renew()
        except LeaseLost:
            continue
        yield from stream.lend(batch)
    yield from stream.batches(available_now=available_now)


class _Overtaken(Exception):
    """The table changed in a way that makes this attempt at a batch out of date."""


class _FailedLate(Exception):
    """A file that had parsed turned out not to convert, while the rows were being written."""


@dataclass
class _Loader:
    stream: Stream
    table: Table
    storage: Storage
    reader: Reader
    first_columns: list[pa.Field]
    adds_columns: bool
    progress: Progress

    def load(self, batch: Batch) -> bool:
        """Loads and commits one batch. False if another worker took it."""
        try:
            problems = self._write_despite_conflicts(batch)
            missing = [url for url, problem in problems.items() if isinstance(problem, Missing)]
            superseded = [url for url, problem in problems.items() if isinstance(problem, Superseded)]
            failed = {url: str(p) for url, p in problems.items() if not isinstance(p, Missing | Superseded)}
            batch.commit(failed=failed, missing=missing, superseded=superseded)
        except LeaseLost:
            log.warning("batch %d of stream %s has gone to another worker", batch.id, self.stream.name)
            return False
        for url, error in failed.items():
            log.warning("parked %s: %s", url, error)
        self.progress.batches += 1
        self.progress.parked += len(failed)
        self.progress.missing += len(missing)
        self.progress.superseded += len(superseded)
        return True

    def _write_despite_conflicts(self, batch: Batch) -> dict[str, FileProblem]:
        for _ in range(_ATTEMPTS_PER_BATCH - 1):
            try:
                return self._write_batch(batch)
            except (CommitFailedError, _Overtaken) as error:
                log.info("the table changed during batch %d, which starts again: %s", batch.id, error)
        return self._write_batch(batch)

    def _write_batch(self, batch: Batch) -> dict[str, FileProblem]:
        self.table.refresh()
        before = self.table.ledger()
        ledger = before.after(batch, table_has_rows=self.table.has_loaded_rows())
        if ledger.doubt_until != before.doubt_until:
            log.warning(
                "batch %d of stream %s does not follow the table's last batch (%d), so files are checked against its "
                "rows; if it is the table that went back, `filetide stream replay` offers the files between again",
                *(batch.id, self.stream.name, before.batch),
            )
        # A repeated batch is compared file by file as well: that finds again which of its files had failed.
        doubted = batch.files if before.is_at(batch) else [file for file in batch.files if ledger.doubts(file)]
        loaded = self.table.versions([file.url for file in doubted])
        # A rebuilt service does not know that a file which it sees for the first time is an overwrite.
        overwrites = self.stream.settings["allow_overwrites"]
        new, replacing = [], []
        for file in batch.files:
            if not file.replaces and file.version in loaded.get(file.url, ()):
                self.progress.already_loaded += 1
            elif file.replaces or (overwrites and file.url in loaded and ledger.doubts(file)):
                replacing.append(file)
            else:
                new.append(file)

        problems: dict[str, FileProblem] = {}
        work = [(group, False) for group in groups(new)] + [(group, True) for group in groups(replacing)]
        # Even a batch that adds nothing is recorded, so that the next one is seen to follow it.
        for group, replaces in work or [([], False)]:
            with download(self.storage, group, problems) as copies:
                self._write_group(batch, ledger, copies, replaces, problems)
        return problems

    def _write_group(
        self, batch: Batch, ledger: Ledger, copies: list[Copy], replaces: bool, problems: dict[str, FileProblem]
    ) -> None:
        known = self.table.fields() if self.table.exists else self.first_columns
        found = self._survey(copies, known, problems)
        may_grow = self.adds_columns or not self.reader.data_fields(known)
        schema = pa.schema(extend(self.reader.grown(known, found) if may_grow else known, _ADDED_COLUMNS))
        if not self.table.exists:
            if not found.num_fields and all(copy.file.url in problems or not copy.file.size for copy in copies):
                return
            self._create(batch, schema)
        # A worker that has stalled finds out here, rather than set the ledger back.
        batch.renew()
        while True:
            copies = [copy for copy in copies if copy.file.url not in problems]
            counts = Progress()
            rows = coalesced(self._rows(copies, known, schema, problems, counts))
            try:
                self.table.write(schema, rows, ledger, [copy.file.url for copy in copies] if replaces else [])
            except _FailedLate:
                continue
            self.progress.files += len(copies)
            self.progress.bytes += sum(copy.file.size for copy in copies)
            self.progress.rows += counts.rows
            self.progress.rescued_rows += counts.rescued_rows
            return

    def _create(self, batch: Batch, schema: pa.Schema) -> None:
        if batch.id > 1:
            log.warning("the table is new, so it lacks what stream %s gave before batch %d", self.stream.name, batch.id)
        self.table.create(schema)
        if self.table.has_loaded_rows() or pa.schema(self.table.fields()).names != schema.names:
            raise _Overtaken("another worker created it")

    def _survey(self, copies: list[Copy], known: list[pa.Field], problems: dict[str, FileProblem]) -> pa.DataType:
        found = pa.struct([])
        for copy in copies:
            try:
                with copy.open() as source:
                    found = widen(found, self.reader.survey(self.reader.chunks(copy.file, source, known), known))
            except Unreadable as problem:
                problems[copy.file.url] = problem
        return found

    def _rows(
        self,
        copies: list[Copy],
        known: list[pa.Field],
        schema: pa.Schema,
        problems: dict[str, FileProblem],
        counts: Progress,
    ) -> Iterator[pa.RecordBatch]:
        """Goes on past a failure without yielding, so that one more attempt is enough however many files fail."""
        before = len(problems)
        for bundle in bundled(self._parts(copies, known, problems)):
            for rows in self._converted(bundle, schema, problems):
                counts.rows += rows.num_rows
                counts.rescued_rows += rows.num_rows - rows[RESCUED_DATA].null_count
                if len(problems) == before:
                    yield rows
        if len(problems) > before:
            raise _FailedLate

    def _parts(self, copies: list[Copy], known: list[pa.Field], problems: dict[str, FileProblem]) -> Iterator[Part]:
        for copy in copies:
            try:
                with copy.open() as source:
                    for chunk in self.reader.chunks(copy.file, source, known):
                        yield copy.file, chunk
            except Unreadable as problem:
                problems[copy.file.url] = problem

    def _converted(
        self, bundle: list[Part], schema: pa.Schema, problems: dict[str, FileProblem]
    ) -> Iterator[pa.RecordBatch]:
        try:
            yield self.reader.rows(bundle, schema)
        except Unreadable as problem:
            if len(bundle) == 1:
                problems.setdefault(bundle[0][0].url, problem)
                return
            for part in bundle:
                yield from self._converted([part], schema, problems)
