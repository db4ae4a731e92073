"""The Delta table. One handle does all reading and writing: deltalake refuses a write through it if another worker
has recorded the same stream since the handle was last refreshed, and that is what makes a batch load once.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, QueryBuilder, write_deltalake
from deltalake.exceptions import TableNotFoundError

from filetide.delta.ledger import Ledger
from filetide.reading.schema import SOURCE_FILE, SOURCE_VERSION
from filetide.storage.place import Place
from filetide.storage.settings import Settings

_GENERATED = b"delta.generationExpression"


class Table:
    def __init__(self, url: str, stream: str, options: Mapping[str, str], partition_by: Sequence[str]) -> None:
        self._url, self._options = _address(url, options)
        self._stream = stream
        self._partition_by = [partition_by] if isinstance(partition_by, str) else list(partition_by)
        self._handle: DeltaTable | None = None

    @property
    def exists(self) -> bool:
        return self._handle is not None

    def refresh(self) -> None:
        if self._handle is not None:
            self._handle.update_incremental()
            return
        try:
            self._handle = DeltaTable(self._url, storage_options=self._options)
        except TableNotFoundError:
            return

    def create(self, schema: pa.Schema) -> None:
        """Makes the table empty, so that even the first rows go through the handle."""
        if absent := [name for name in self._partition_by if name not in schema.names]:
            raise ValueError(f"cannot partition by {absent[0]}: the columns are {', '.join(schema.names)}")
        DeltaTable.create(
            self._url, schema, mode="ignore", partition_by=self._partition_by or None, storage_options=self._options
        )
        self.refresh()

    def ledger(self) -> Ledger:
        return Ledger.read(self._handle, self._stream) if self._handle else Ledger()

    def fields(self) -> list[pa.Field]:
        """The columns that a writer supplies."""
        schema = pa.schema(self._handle.schema().to_arrow()) if self._handle else []
        return [field for field in schema if _GENERATED not in (field.metadata or {})]

    def has_loaded_rows(self) -> bool:
        names = {field.name for field in self.fields()}
        traced = {SOURCE_FILE.name, SOURCE_VERSION.name} <= names
        # Version 0 of a table that `create` made is empty.
        return self._handle is not None and traced and (self._handle.version() > 0 or bool(self._handle.file_uris()))

    def versions(self, urls: Sequence[str]) -> dict[str, set[str]]:
        """The versions of these files that have rows in the table."""
        versions: dict[str, set[str]] = defaultdict(set)
        if self._handle and urls and self.has_loaded_rows():
            query = f"SELECT DISTINCT {SOURCE_FILE.name}, {SOURCE_VERSION.name} FROM loaded WHERE {_from_files(urls)}"
            for row in pa.table(QueryBuilder().register("loaded", self._handle).execute(query)).to_pylist():
                versions[row[SOURCE_FILE.name]].add(row[SOURCE_VERSION.name])
        return versions

    def write(self, schema: pa.Schema, rows: Iterable[pa.RecordBatch], ledger: Ledger, replaced: Sequence[str]) -> None:
        """One commit that adds `rows`, removes the earlier rows of the `replaced` URLs, and records `ledger`."""
        assert self._handle is not None
        failures: list[Exception] = []

        def watched() -> Iterator[pa.RecordBatch]:
            try:
                yield from rows
            except Exception as error:
                failures.append(error)
                raise

        data = pa.RecordBatchReader.from_batches(schema, watched())
        commit = CommitProperties(app_transactions=ledger.transactions(self._stream))
        try:
            if replaced and self.has_loaded_rows():
                write_deltalake(
                    self._handle,
                    data,
                    mode="overwrite",
                    predicate=_from_files(replaced),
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


def _from_files(urls: Sequence[str]) -> str:
    literals = ", ".join("'" + url.replace("'", "''") + "'" for url in urls)
    return f"{SOURCE_FILE.name} IN ({literals})"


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
