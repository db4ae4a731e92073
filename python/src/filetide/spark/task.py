"""What an executor does with its share of a batch."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from tempfile import SpooledTemporaryFile
from typing import IO

import pyarrow as pa
from pyspark.sql.datasource import InputPartition

from filetide.errors import FiletideError
from filetide.model import File
from filetide.reading import Reader
from filetide.reading.chunk import Chunk
from filetide.reading.formats import binary_chunk
from filetide.reading.infer import widen
from filetide.reading.reader import coalesced, with_partitions
from filetide.reading.schema import METADATA, SOURCE_FILE, SOURCE_REPLACES, SOURCE_VERSION, extend
from filetide.spark.options import SourceOptions
from filetide.spark.state import Report, State
from filetide.storage import Denied, FileProblem, Missing, Storage, Superseded

_PREFETCHED_FILES = 8
_PREFETCHED_BYTES = 64 << 20
_IN_MEMORY_BYTES = 16 << 20


@dataclass
class Share(InputPartition):
    batch: str
    files: list[File]
    folder: str
    driver_run: str


def reader_for(options: SourceOptions, folder: str, schema: pa.Schema) -> Reader:
    """A column describes the file only if it has that name and that very type."""
    provenance = [
        field
        for field in (SOURCE_FILE, SOURCE_VERSION, SOURCE_REPLACES, METADATA)
        if field.name in schema.names and schema.field(field.name).type == field.type
    ]
    return Reader(options.read, folder, options.rescued_name, provenance)


class Task:
    def __init__(self, options: SourceOptions, schema: pa.Schema, evolution: str, share: Share) -> None:
        self._options = options
        self._schema = schema
        self._evolution = evolution
        self._share = share
        self._storage = Storage(options.storage)
        self._reader = reader_for(options, share.folder, schema)
        self._known = self._reader.data_fields(schema)

    def rows(self) -> Iterator[pa.RecordBatch]:
        if self._options.read.format == "binary" and not (
            self._options.read_content and "content" in self._schema.names
        ):
            return coalesced(map(self._without_content, self._share.files))
        return coalesced(self._read_files())

    def _without_content(self, file: File) -> pa.RecordBatch:
        chunk = with_partitions(binary_chunk(file, None), self._reader.partitions(file))
        return self._reader.rows([(file, chunk)], self._schema)

    def _read_files(self) -> Iterator[pa.RecordBatch]:
        found, columns = pa.struct([]), self._known
        for file, download in self._prefetch():
            try:
                with download.result() as source, SpooledTemporaryFile(_IN_MEMORY_BYTES) as staged:
                    # Spark cannot take rows back, so none is handed over until the whole file has been read.
                    with pa.ipc.new_stream(staged, self._schema) as writer:
                        in_file = self._reader.survey(self._staged(file, source, writer), self._known)
                    found = widen(found, pa.struct(self._new_in(file, in_file)))
                    columns = extend(self._known, found)
                    if columns == self._known:
                        staged.seek(0)
                        yield from pa.ipc.open_stream(staged)
            except FileProblem as problem:
                self._report(file, problem)
        if columns != self._known:
            raise self._stop_for(columns)

    def _staged(self, file: File, source: IO[bytes], writer: pa.ipc.RecordBatchStreamWriter) -> Iterator[Chunk]:
        """Stages the file's rows, and passes on its chunks if new columns matter."""
        for chunk in self._reader.chunks(file, source, self._known):
            writer.write_batch(self._reader.rows([(file, chunk)], self._schema))
            if self._evolution in ("addNewColumns", "failOnNewColumns"):
                yield chunk

    def _new_in(self, file: File, found: pa.DataType) -> list[pa.Field]:
        """As in Auto Loader, a new `name=value` folder does not change the schema."""
        in_folders = self._reader.partitions(file)
        return [field for field in self._reader.data_fields(found) if field.name not in in_folders]

    def _stop_for(self, columns: list[pa.Field]) -> FiletideError:
        names = ", ".join(field.name for field in columns if field not in self._known)
        if self._evolution == "failOnNewColumns":
            hint = "add them to the schema or to cloudFiles.schemaHints, or change cloudFiles.schemaEvolutionMode"
            return FiletideError(f"the files have new fields in: {names}", hint)
        self._state().add_columns(columns)
        return FiletideError(f"the files have new fields in: {names}", "the schema now has them; restart the query")

    def _report(self, file: File, problem: FileProblem) -> None:
        options = self._options
        gone, rewritten = isinstance(problem, Missing), isinstance(problem, Superseded)
        if isinstance(problem, Denied) or (options.fail_fast and not gone and not rewritten):
            raise FiletideError(f"{file.url}: {problem.detail}", problem.hint)
        if options.schema_location:
            report = Report(file.url, "missing" if gone else "superseded" if rewritten else "failed", str(problem))
            self._state().report(self._share.batch, report)
        elif not (gone and options.ignore_missing):
            hint = "set cloudFiles.schemaLocation, where executors report such files so that the query can go on"
            raise FiletideError(f"{file.url}: {problem}", hint)

    def _state(self) -> State:
        assert self._options.schema_location
        state = State(self._storage, self._options.schema_location)
        state.require_shared_with(self._share.driver_run)
        return state

    def _prefetch(self) -> Iterator[tuple[File, Future[IO[bytes]]]]:
        """Downloads a little ahead, since a small file's time is mostly the store's latency."""
        ahead: deque[tuple[File, Future[IO[bytes]]]] = deque()
        with ThreadPoolExecutor(_PREFETCHED_FILES) as pool:
            for file in self._share.files:
                ahead.append((file, pool.submit(self._storage.open, file)))
                while len(ahead) >= _PREFETCHED_FILES or sum(queued.size for queued, _ in ahead) > _PREFETCHED_BYTES:
                    yield ahead.popleft()
            yield from ahead
