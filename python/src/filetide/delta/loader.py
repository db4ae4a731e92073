"""The loop: take a batch, commit its rows to the table, then commit the batch."""

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal, Unpack

import pyarrow as pa
from deltalake.exceptions import CommitFailedError
from tqdm import tqdm

from filetide.batch import Batch
from filetide.delta.downloads import Copy, download, groups
from filetide.delta.holdings import Holdings
from filetide.delta.ledger import Ledger
from filetide.delta.loads import Load, Match
from filetide.delta.matching import Matcher
from filetide.delta.parsing import Parser
from filetide.delta.table import Table
from filetide.delta.unstamped import UnstampedMatcher
from filetide.delta.unstamped_rows import in_schema
from filetide.errors import LeaseLost, NotFound
from filetide.reading import Reader, ReadOptions
from filetide.reading.chunk import Part, bundled
from filetide.reading.ddl import parse_schema
from filetide.reading.infer import widen
from filetide.reading.options import Format, ReadKeywords
from filetide.reading.reader import coalesced
from filetide.reading.schema import RESCUED_DATA, SOURCE_DELIVERY, SOURCE_FILE, SOURCE_VERSION
from filetide.storage import FileProblem, Missing, Storage, Superseded, Unreadable
from filetide.storage.place import refuse_inside
from filetide.stream import Stream
from filetide.transport import log

_PROVENANCE = (SOURCE_FILE, SOURCE_VERSION, SOURCE_DELIVERY)
_ADDED_COLUMNS = (pa.field(RESCUED_DATA, pa.string()), *_PROVENANCE)
_MILLISECOND = 0.001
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
        reader=Reader(options, stream.url, provenance=_PROVENANCE),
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
        """Loads and commits one batch. False if another worker took it, or a restore undid it."""
        try:
            problems = self._write_despite_conflicts(batch)
            missing = [url for url, problem in problems.items() if isinstance(problem, Missing)]
            superseded = [url for url, problem in problems.items() if isinstance(problem, Superseded)]
            failed = {url: str(p) for url, p in problems.items() if not isinstance(p, Missing | Superseded)}
            batch.commit(failed=failed, missing=missing, superseded=superseded)
        except LeaseLost:
            log.warning("batch %d of stream %s has gone to another worker", batch.id, self.stream.name)
            return False
        except NotFound:
            # If it is the stream that has gone, the next call says so.
            log.warning("the service has forgotten batch %d of stream %s", batch.id, self.stream.name)
            batch.abandon()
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
        matcher = self._matcher(batch, ledger, repeated=before.is_at(batch))
        new, unsure = [], []
        for file in batch.files:
            if matcher.has(file):
                self.progress.already_loaded += 1
            elif file.replaces or ledger.doubts(file):
                unsure.append(file)
            else:
                new.append(file)

        problems: dict[str, FileProblem] = {}
        work = [(group, False) for group in groups(new)] + [(group, True) for group in groups(unsure)]
        # Even a batch that adds nothing is recorded, so that the next one is seen to follow it.
        for group, needs_matching in work or [([], False)]:
            with download(self.storage, group, problems) as downloaded:
                copies = self._without_lookalikes(downloaded, matcher, problems)
                matches = matcher.match(copies) if needs_matching else {copy.file.url: Match() for copy in copies}
                wanted = [copy for copy in copies if not matches[copy.file.url].already_loaded]
                self._write_group(batch, ledger, wanted, matches, problems)
                self.progress.already_loaded += len(copies) - len(wanted)
        return problems

    def _matcher(self, batch: Batch, ledger: Ledger, *, repeated: bool) -> Matcher:
        """Reads no rows for the new files of a batch that follows the last one."""
        # A repeated batch is compared file by file as well: that finds again which of its files had failed.
        urls = {file.url for file in batch.files if repeated or file.replaces or ledger.doubts(file)}
        urls.update(file.replaced.url for file in batch.files if file.replaced)
        holdings = Holdings(self.table, self.storage, urls)
        return Matcher(
            holdings,
            UnstampedMatcher(self.table, self.reader, holdings, ledger),
            ledger,
            repeated=repeated,
            overwrites_replace=self.stream.settings.get("allow_overwrites") is True,
        )

    def _without_lookalikes(self, copies: list[Copy], matcher: Matcher, problems: dict[str, FileProblem]) -> list[Copy]:
        """On disk a later file can have the name and the version of the one offered. It gets a delivery of its own."""
        for copy in copies:
            # Being born after its discovery is no proof, since a file server has a clock of its own.
            born_later = copy.birth is not None and copy.made_at > copy.file.discovered_at.timestamp() + _MILLISECOND
            if matcher.is_lookalike(copy) or (born_later and not self.stream.is_current(copy.file)):
                problems[copy.file.url] = Missing("another file with the same version has taken its name")
        return [copy for copy in copies if copy.file.url not in problems]

    def _write_group(
        self,
        batch: Batch,
        ledger: Ledger,
        copies: list[Copy],
        matches: dict[str, Match],
        problems: dict[str, FileProblem],
    ) -> None:
        known = self.table.fields() if self.table.exists else self.first_columns
        parser = Parser(self.reader, known)
        found = self._survey(copies, parser, known, problems)
        may_grow = self.adds_columns or not self.reader.data_fields(known)
        schema = _with_added_columns(self.reader.grown(known, found) if may_grow else known)
        if not self.table.exists:
            if not found.num_fields and all(copy.file.url in problems or not copy.file.size for copy in copies):
                return
            self._create(batch, schema)
        # A worker that has stalled finds out here, rather than set the ledger back.
        batch.renew()
        while True:
            copies = [copy for copy in copies if copy.file.url not in problems]
            counts = Progress()
            rows = self._rows(copies, parser, schema, problems, counts)
            rewritten, kept = _rewriting(copies, matches, schema)
            try:
                self.table.write(schema, coalesced(chain(kept, rows)), ledger, rewritten)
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

    def _survey(
        self, copies: list[Copy], parser: Parser, known: list[pa.Field], problems: dict[str, FileProblem]
    ) -> pa.DataType:
        found = pa.struct([])
        for copy in copies:
            try:
                found = widen(found, self.reader.survey(parser.chunks(copy), known))
            except Unreadable as problem:
                problems[copy.file.url] = problem
        return found

    def _rows(
        self,
        copies: list[Copy],
        parser: Parser,
        schema: pa.Schema,
        problems: dict[str, FileProblem],
        counts: Progress,
    ) -> Iterator[pa.RecordBatch]:
        """Goes on past a failure without yielding, so that one more attempt is enough however many files fail."""
        before = len(problems)
        stamps = {copy.file.url: str(copy.stamp) for copy in copies}
        for bundle in bundled(self._parts(copies, parser, problems)):
            for rows in self._converted(bundle, schema, stamps, problems):
                counts.rows += rows.num_rows
                counts.rescued_rows += rows.num_rows - rows[RESCUED_DATA].null_count
                if len(problems) == before:
                    yield rows
        if len(problems) > before:
            raise _FailedLate

    def _parts(self, copies: list[Copy], parser: Parser, problems: dict[str, FileProblem]) -> Iterator[Part]:
        for copy in copies:
            try:
                for chunk in parser.chunks(copy):
                    yield copy.file, chunk
            except Unreadable as problem:
                problems[copy.file.url] = problem

    def _converted(
        self, bundle: list[Part], schema: pa.Schema, stamps: dict[str, str], problems: dict[str, FileProblem]
    ) -> Iterator[pa.RecordBatch]:
        try:
            yield self.reader.rows(bundle, schema, stamps)
        except Unreadable as problem:
            if len(bundle) == 1:
                problems.setdefault(bundle[0][0].url, problem)
                return
            for part in bundle:
                yield from self._converted([part], schema, stamps, problems)


def _with_added_columns(fields: list[pa.Field]) -> pa.Schema:
    """They are added whatever the limit on columns, since replacing and recovery rely on them."""
    names = {field.name.lower() for field in fields}
    return pa.schema([*fields, *(field for field in _ADDED_COLUMNS if field.name not in names)])


def _rewriting(
    copies: list[Copy], matches: dict[str, Match], schema: pa.Schema
) -> tuple[list[Load], list[pa.RecordBatch]]:
    """The loads that a write of `copies` rewrites, none for an append, and the rows of them that it must put back."""
    removed: dict[Load, pa.Table | None] = {}
    for copy in copies:
        match = matches[copy.file.url]
        if match.removed:
            removed[match.removed] = match.kept
    if not removed:
        return [], []
    added = [Load(copy.file.url, copy.file.version, copy.stamp) for copy in copies]
    kept = [batch for rows in removed.values() if rows for batch in in_schema(rows, schema).to_batches()]
    return [*removed, *added], kept
