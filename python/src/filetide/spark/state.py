"""What a query keeps at `cloudFiles.schemaLocation`: its schema, and the executors' reports on files.

Spark gives a Python source's executors no way to answer its driver, so they leave notes here. Every file is written
once under a name of its own, which needs no locking on any store.
"""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Literal

import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from filetide.errors import FiletideError
from filetide.reading.schema import extend
from filetide.storage import Storage


@dataclass(frozen=True)
class Report:
    url: str
    outcome: Literal["failed", "missing", "superseded"]
    error: str


def arrow_schema(schema: StructType) -> pa.Schema:
    return to_arrow_schema(schema, timezone="UTC")


def spark_schema(fields: list[pa.Field]) -> StructType:
    return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)


class State:
    def __init__(self, storage: Storage, location: str) -> None:
        self._storage = storage
        self._folder = location.rstrip("/") + "/_filetide"

    def columns(self) -> list[pa.Field]:
        """Each saved schema adds to those before it, so the first type that a column had is kept."""
        fields: list[pa.Field] = []
        for saved in self._storage.read_folder(f"{self._folder}/schemas"):
            fields = extend(fields, arrow_schema(StructType.fromJson(json.loads(saved))))
        return fields

    def add_columns(self, fields: list[pa.Field]) -> None:
        content = spark_schema(fields).json()
        earlier = self._storage.read_folder(f"{self._folder}/schemas")
        if content.encode() not in earlier:
            self._storage.put(f"{self._folder}/schemas/{len(earlier):06}-{_digest(content)}.json", content.encode())

    def announce_driver(self, run: str) -> None:
        self._storage.put(f"{self._folder}/driver/run", run.encode())

    def require_shared_with(self, run: str) -> None:
        """A note in a folder that only the executor has would lose the file that it is about."""
        if run.encode() not in self._storage.read_folder(f"{self._folder}/driver"):
            raise FiletideError(
                f"this executor does not see what its driver wrote in {self._folder}",
                "cloudFiles.schemaLocation must be on storage that all nodes share, and belong to one query",
            )

    def report(self, batch: str, report: Report) -> None:
        url = f"{self._reports(batch)}/{_digest(report.url)}.json"
        self._storage.put(url, json.dumps(asdict(report)).encode())

    def reports(self, batch: str) -> list[Report]:
        return [Report(**json.loads(note)) for note in self._storage.read_folder(self._reports(batch))]

    def _reports(self, batch: str) -> str:
        return f"{self._folder}/reports/{_digest(batch)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
