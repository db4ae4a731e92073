"""Loading a table, and reading it back."""

import os

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from filetide.delta import Progress, load


def drain(stream, table, format="json", **options) -> Progress:
    return load(stream, table, format=format, available_now=True, **options)


def rows(table: str | os.PathLike | DeltaTable, order_by: str = "id") -> list[dict]:
    handle = table if isinstance(table, DeltaTable) else DeltaTable(table)
    query = QueryBuilder().register("loaded", handle).execute(f'SELECT * FROM loaded ORDER BY "{order_by}"')
    return pa.table(query).to_pylist()


def column(table: str | os.PathLike | DeltaTable, name: str = "id") -> list:
    return [row[name] for row in rows(table, name)]
