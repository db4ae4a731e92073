"""Reading what a test has loaded."""

import os

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def rows(table: str | os.PathLike | DeltaTable, order_by: str = "id") -> list[dict]:
    handle = table if isinstance(table, DeltaTable) else DeltaTable(table)
    query = QueryBuilder().register("loaded", handle).execute(f'SELECT * FROM loaded ORDER BY "{order_by}"')
    return pa.table(query).to_pylist()


def column(table: str | os.PathLike | DeltaTable, name: str = "id") -> list:
    return [row[name] for row in rows(table, name)]
