"""The classes that Spark calls. It makes them in several processes, so nothing connects until it is needed."""

import heapq
import uuid
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, cast

import pyarrow as pa
from pyspark.sql import SparkSession, is_remote
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.streaming.datasource import ReadAllAvailable, ReadLimit, ReadMaxFiles, SupportsTriggerAvailableNow
from pyspark.sql.types import StructType

from filetide.batch import Batch
from filetide.client import Client
from filetide.errors import FiletideError
from filetide.model import File, Json
from filetide.reading.formats import FIXED_SCHEMAS
from filetide.reading.schema import METADATA, SOURCE_FILE, SOURCE_REPLACES
from filetide.spark.inference import schema_fields
from filetide.spark.options import MOST_IN_FLIGHT, SourceOptions, parse
from filetide.spark.position import Offset, Position
from filetide.spark.state import Report, State, arrow_schema, spark_schema
from filetide.spark.task import Share, Task
from filetide.storage import Storage
from filetide.storage.place import refuse_inside
from filetide.stream import Stream

# As in Spark's own file sources: opening a file counts as so many bytes, and a task gets at most so many.
_OPEN_COST_BYTES = 256 << 10
_TASK_BYTES = 128 << 20


def register(spark: SparkSession) -> None:
    """Makes `format("filetide")` known to a session. Executors need this package installed too."""

    # A data source cannot see its session, so the class carries what it needs of it.
    class SessionSource(FiletideSource):
        session_zone = spark.conf.get("spark.sql.session.timeZone") or "UTC"
        cores = FiletideSource.cores if is_remote() else spark.sparkContext.defaultParallelism

    spark.dataSource.register(SessionSource)


class FiletideSource(DataSource):
    session_zone = "UTC"
    cores = 8

    def __init__(self, options: dict[str, str]) -> None:
        super().__init__(options)
        self._options = parse(options, self.session_zone, self.cores)
        self._inferred = False

    @classmethod
    def name(cls) -> str:
        return "filetide"

    def schema(self) -> StructType:
        self._inferred = True
        return spark_schema(schema_fields(self._options, *_connect(self._options)))

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        return _StreamReader(self._options, arrow_schema(schema), self._inferred)


def _connect(options: SourceOptions) -> tuple[Client, Stream]:
    client = Client(options.server, options.token)
    stream = client.stream(options.stream, options.path, **options.stream_options)
    if options.schema_location:
        refuse_inside(stream.url, options.schema_location, "cloudFiles.schemaLocation")
    return client, stream


class _StreamReader(DataSourceStreamReader, SupportsTriggerAvailableNow):
    def __init__(self, options: SourceOptions, schema: pa.Schema, inferred: bool) -> None:
        self._options = options
        self._schema = schema
        self._evolution = _evolution(options, schema, inferred)
        self._on_replace = options.on_replace or ("append" if SOURCE_REPLACES.name in schema.names else "fail")
        self._run = uuid.uuid4().hex
        if self._on_replace == "park" and not options.schema_location:
            raise ValueError("filetide.onReplace=park needs cloudFiles.schemaLocation")

    def initialOffset(self) -> Json:
        return dict(self._position.initial())

    def getDefaultReadLimit(self) -> ReadLimit:
        # Any limit will do, to tell other triggers from Trigger.Once: the service sizes the batches.
        return ReadMaxFiles(self._options.stream_options.get("max_files_per_batch", 1000))

    def prepareForTriggerAvailableNow(self) -> None:
        self._position.stop_at_head()

    def latestOffset(self, start: Json, limit: ReadLimit) -> Json:
        most_batches = MOST_IN_FLIGHT if isinstance(limit, ReadAllAvailable) else 1
        return dict(self._position.advance(cast(Offset, start), most_batches))

    def partitions(self, start: Json, end: Json) -> Sequence[InputPartition]:
        return [
            Share(_key(batch), files, self._stream.url, self._run)
            for batch in self._position.between(cast(Offset, start), cast(Offset, end))
            for files in _spread(self._files_to_read(batch), self._options.tasks)
        ]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        # For an empty batch Spark makes up one partition, which is None.
        if isinstance(partition, Share):
            yield from Task(self._options, self._schema, self._evolution, partition).rows()

    def commit(self, end: Json) -> None:
        self._position.commit(cast(Offset, end))

    def stop(self) -> None:
        if "_position" in vars(self):
            self._position.close()

    @cached_property
    def _stream(self) -> Stream:
        return _connect(self._options)[1]

    @cached_property
    def _position(self) -> Position:
        return Position(self._stream, self._reports)

    @cached_property
    def _state(self) -> State | None:
        if not self._options.schema_location:
            return None
        state = State(Storage(self._options.storage), self._options.schema_location)
        state.announce_driver(self._run)
        return state

    def _reports(self, batch: Batch) -> list[Report]:
        return self._state.reports(_key(batch)) if self._state else []

    def _files_to_read(self, batch: Batch) -> list[File]:
        replacing = [file for file in batch.files if file.replaces]
        if replacing and self._on_replace == "fail":
            raise FiletideError(
                f"{replacing[0].url} replaces a file that was delivered before, so appending it would double its rows",
                "set filetide.onReplace to append or park, or set filetide.sourceColumns=true and have the sink act on "
                f"{SOURCE_REPLACES.name}",
            )
        if self._state and self._on_replace == "park":
            for file in replacing:
                error = "it replaces a file that was delivered before, and filetide.onReplace is park"
                self._state.report(_key(batch), Report(file.url, "failed", error))
        # A file that an earlier attempt reported stays out, since the sink may have kept that attempt's rows.
        reported = {report.url for report in self._reports(batch)}
        return [file for file in batch.files if file.url not in reported]


def _evolution(options: SourceOptions, schema: pa.Schema, inferred: bool) -> str:
    """What becomes of new columns. A Python source cannot add to a given schema, so that must have what is asked."""
    if inferred:
        return "none" if options.read.format in FIXED_SCHEMAS else options.evolution or "addNewColumns"
    if options.evolution == "addNewColumns":
        raise ValueError("addNewColumns cannot change a given .schema(): give it as cloudFiles.schemaHints instead")
    if options.read.schema_hints:
        raise ValueError("cloudFiles.schemaHints has no effect on a given .schema(): use one or the other")
    needed = {
        options.rescued_name: options.rescued_column or options.evolution == "rescue",
        SOURCE_FILE.name: options.source_columns,
        METADATA.name: options.metadata_column,
    }
    for name, wanted in needed.items():
        if wanted and name not in schema.names:
            raise ValueError(f"the options ask for the column {name}: add it to the .schema() as well")
    return options.evolution or "none"


def _key(batch: Batch) -> str:
    return f"{batch.history}/{batch.id}"


def _spread(files: list[File], tasks: int) -> list[list[File]]:
    """Shares of about equal work: one for each core, or more if they would be large."""
    work = sum(file.size + _OPEN_COST_BYTES for file in files)
    shares: list[list[File]] = [[] for _ in range(min(len(files), max(tasks, work // _TASK_BYTES)))]
    loads = [(0, index) for index in range(len(shares))]
    for file in sorted(files, key=lambda file: -file.size):
        load, index = loads[0]
        shares[index].append(file)
        heapq.heapreplace(loads, (load + file.size + _OPEN_COST_BYTES, index))
    return shares
