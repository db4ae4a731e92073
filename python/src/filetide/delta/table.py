"""The Delta table. One handle does all reading and writing: deltalake refuses a write through it if another worker
has recorded the same stream since the handle was last refreshed, and that is what makes a batch load once.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Field, QueryBuilder, Transaction, write_deltalake
from deltalake.exceptions import DeltaError, TableNotFoundError
from deltalake.schema import PrimitiveType

from filetide.delta import history
from filetide.delta.ledger import Ledger, unstamped_app_id
from filetide.delta.loads import Load, Stamp
from filetide.reading.schema import SOURCE_DELIVERY, SOURCE_FILE, SOURCE_VERSION
from filetide.storage.place import Place
from filetide.storage.settings import Settings

_GENERATED = b"delta.generationExpression"
_URL = SOURCE_FILE.name
_VERSION = SOURCE_VERSION.name


class Table:
    def __init__(self, url: str, stream: str, options: Mapping[str, str], partition_by: Sequence[str]) -> None:
        self._url, self._options = _address(url, options)
        self._stream = stream
        self._partition_by = [partition_by] if isinstance(partition_by, str) else list(partition_by)
        self._handle: DeltaTable | None = None
        self._ledger = Ledger()
        # False if a loader without stamps wrote the stream's last batch, or if the table's log no longer tells.
        self._stamped = False
        self._examined_version: int | None = None
        self._reported_restore: int | None = None

    @property
    def exists(self) -> bool:
        return self._handle is not None

    def refresh(self) -> None:
        """Takes in the commits of others, and warns if one of them has undone what this stream wrote."""
        if self._handle is not None:
            self._handle.update_incremental()
        else:
            try:
                self._handle = DeltaTable(self._url, storage_options=self._options)
            except TableNotFoundError:
                return
        if self._handle.version() != self._examined_version:
            self._examine(self._handle)

    def create(self, schema: pa.Schema) -> None:
        """Makes the table empty, so that even the first rows go through the handle."""
        if absent := [name for name in self._partition_by if name not in schema.names]:
            raise ValueError(f"cannot partition by {absent[0]}: the columns are {', '.join(schema.names)}")
        DeltaTable.create(
            self._url, schema, mode="ignore", partition_by=self._partition_by or None, storage_options=self._options
        )
        self.refresh()

    def ledger(self) -> Ledger:
        return self._ledger

    def unstamped_until(self) -> float:
        """No file that was discovered after this time has rows without a stamp."""
        if self._handle is None or not self._stamped:
            return math.inf
        return self._handle.transaction_version(unstamped_app_id(self._stream)) or 0

    def fields(self) -> list[pa.Field]:
        """The columns that a writer supplies."""
        schema = pa.schema(self._handle.schema().to_arrow()) if self._handle else []
        return [field for field in schema if _GENERATED not in (field.metadata or {})]

    def has_loaded_rows(self) -> bool:
        names = {field.name for field in self.fields()}
        traced = {SOURCE_FILE.name, SOURCE_VERSION.name} <= names
        # Version 0 of a table that `create` made is empty.
        return self._handle is not None and traced and (self._handle.version() > 0 or bool(self._handle.file_uris()))

    def loads(
        self, *, urls: Collection[str] = (), versions: Collection[str] = (), births: Collection[int] = ()
    ) -> list[Load]:
        """What the table holds under any of these URLs, versions or birth times."""
        if self._handle is None or not (urls or versions or births) or not self.has_loaded_rows():
            return []
        stamp = _stamp_column(self._handle)
        wanted = {_URL: urls, _VERSION: versions, f"split_part({stamp}, ' ', 4)": [str(birth) for birth in births]}
        condition = " OR ".join(_among(value, choices) for value, choices in wanted.items() if choices)
        found = _query(
            self._handle,
            f"SELECT url, version, stamp, count(*) AS count FROM (SELECT {_URL} AS url, {_VERSION} AS version, "
            f"{stamp} AS stamp FROM loaded WHERE {condition}) WHERE url IS NOT NULL AND version IS NOT NULL "
            "GROUP BY url, version, stamp",
        )
        return [
            Load(row["url"], row["version"], Stamp.parse(row["stamp"]) if row["stamp"] else None, row["count"])
            for row in found.to_pylist()
        ]

    def rows(self, loads: Collection[Load]) -> pa.Table:
        assert self._handle is not None
        return _rows_of(self._handle, loads)

    def rows_as_of(self, moment: datetime, load: Load) -> pa.Table | None:
        """None if the table no longer keeps that state."""
        try:
            past = DeltaTable(self._url, storage_options=self._options)
            past.load_as_version(moment)
            # Asked for a time before its log begins, deltalake gives the oldest version.
            if next(past.history(1))["timestamp"] > moment.timestamp() * 1000:
                return None
            return _rows_of(past, [load])
        except (DeltaError, OSError, pa.ArrowException):
            return None

    def write(
        self, schema: pa.Schema, rows: Iterable[pa.RecordBatch], ledger: Ledger, rewritten: Collection[Load]
    ) -> None:
        """One commit that adds `rows`, records `ledger`, and removes what the table held of the `rewritten` loads.

        If there are any, deltalake wants each of `rows` to belong to one of them.
        """
        assert self._handle is not None
        failures: list[Exception] = []

        def watched() -> Iterator[pa.RecordBatch]:
            try:
                yield from rows
            except Exception as error:
                failures.append(error)
                raise

        if rewritten and not _has_stamps(self._handle):
            # A predicate cannot name a column that its own write adds.
            self._handle.alter.add_columns(Field(SOURCE_DELIVERY.name, PrimitiveType("string")))
        read_version = self._handle.version()
        transactions = ledger.transactions(self._stream)
        if not self._stamped and self.has_loaded_rows():
            transactions.append(Transaction(unstamped_app_id(self._stream), ledger.newest))
        commit = CommitProperties(
            app_transactions=transactions, custom_metadata=history.marks(self._stream, ledger.batch, read_version)
        )
        data = pa.RecordBatchReader.from_batches(schema, watched())
        try:
            if rewritten:
                write_deltalake(
                    self._handle,
                    data,
                    mode="overwrite",
                    predicate=_belongs_to(self._handle, rewritten),
                    schema_mode="merge",
                    commit_properties=commit,
                )
            else:
                write_deltalake(self._handle, data, mode="append", schema_mode="merge", commit_properties=commit)
        except Exception:
            # deltalake passes on only the text of an error raised by its input.
            if failures:
                raise failures[0] from None
            raise
        self._ledger, self._stamped = ledger, True
        # A commit of someone else's in between is left for `refresh` to look at.
        self._examined_version = read_version + 1

    def _examine(self, handle: DeltaTable) -> None:
        self._ledger = Ledger.read(handle, self._stream)
        self._examined_version = handle.version()
        if not self._ledger.batch:
            self._stamped = False
            return
        recent = history.since_last_write(handle, self._stream)
        self._stamped = recent.marked_batch == self._ledger.batch
        if recent.restore is not None and recent.restore != self._reported_restore:
            self._reported_restore = recent.restore
            history.warn_of_undone_writes(handle, self._stream, recent)


def _query(handle: DeltaTable, query: str) -> pa.Table:
    return pa.table(QueryBuilder().register("loaded", handle).execute(query))


def _rows_of(handle: DeltaTable, loads: Collection[Load]) -> pa.Table:
    rows = _query(handle, f"SELECT * FROM loaded WHERE {_belongs_to(handle, loads)}")
    # The query gives views of strings, which few of pyarrow's functions take.
    return rows.cast(pa.schema(handle.schema().to_arrow()))


def _has_stamps(handle: DeltaTable) -> bool:
    return any(field.name == SOURCE_DELIVERY.name for field in handle.schema().fields)


def _stamp_column(handle: DeltaTable) -> str:
    return SOURCE_DELIVERY.name if _has_stamps(handle) else "CAST(NULL AS VARCHAR)"


def _belongs_to(handle: DeltaTable, loads: Collection[Load]) -> str:
    # Two lists, since thousands of alternatives would be too deep an expression. The first lets files be skipped.
    urls = _among(_URL, [load.url for load in loads])
    identities = [f"{load.stamp or ''}|{load.version}|{load.url}" for load in loads]
    identity = f"concat({_stamp_column(handle)}, '|', {_VERSION}, '|', {_URL})"
    return f"{urls} AND {_among(identity, identities)}"


def _among(value: str, choices: Iterable[str]) -> str:
    literals = ", ".join("'" + choice.replace("'", "''") + "'" for choice in sorted(set(choices)))
    return f"{value} IN ({literals})"


def _address(url: str, given: Mapping[str, str]) -> tuple[str, dict[str, str]]:
    """The URL and options as deltalake wants them, so that the settings that read the files also reach the table."""
    place, settings = Place.parse(url), Settings(given)
    options = {name.upper(): value for name, value in given.items()}
    options.pop("AZURE_STORAGE_CONNECTION_STRING", None)
    found: dict[str, str | None] = {}
    if place.provider == "local":
        url = place.key
    elif place.provider == "s3":
        found["AWS_ENDPOINT_URL"] = settings.s3_endpoint
    elif place.provider == "azure":
        connection = settings.azure_connection(place.host)
        url = f"az://{place.bucket}/{place.key}"
        found = {
            "AZURE_STORAGE_ACCOUNT_NAME": connection.get("accountname", place.host.partition(".")[0]),
            "AZURE_STORAGE_ACCOUNT_KEY": connection.get("accountkey"),
            "AZURE_STORAGE_SAS_TOKEN": connection.get("sharedaccesssignature"),
            "AZURE_STORAGE_ENDPOINT": connection.get("blobendpoint")
            or settings.get("AZURE_STORAGE_ENDPOINT", "AZURE_ENDPOINT")
            or f"https://{place.host}",
        }
    if any(value and value.startswith("http://") for value in found.values()):
        found["AWS_ALLOW_HTTP" if place.provider == "s3" else "AZURE_ALLOW_HTTP"] = "true"
    return url, {name: value for name, value in found.items() if value} | options
