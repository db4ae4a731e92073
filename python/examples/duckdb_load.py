"""Loads CSV files of tide readings into DuckDB, each exactly once.

    python duckdb_load.py PATH DATABASE

A file's rows and its entry in `loaded` commit in one transaction, and the batch is committed after that. Whatever
dies in between, the batch comes again and `loaded` tells which of its files to pass over.
"""

import sys
from tempfile import NamedTemporaryFile

import duckdb

import filetide
from filetide.storage import Missing, Storage, Superseded, Unreadable

TABLES = """
    CREATE TABLE IF NOT EXISTS tides (station VARCHAR, time TIMESTAMP, height_m DOUBLE, source VARCHAR);
    CREATE TABLE IF NOT EXISTS loaded (url VARCHAR, version VARCHAR, PRIMARY KEY (url, version));
"""
INSERT = """
    INSERT INTO tides BY NAME
    SELECT *, $url AS source FROM read_csv($copy, header = true, all_varchar = true)
"""


def load_file(database: duckdb.DuckDBPyConnection, storage: Storage, file: filetide.File) -> None:
    identity = [file.url, file.version]
    if not file.replaces and database.execute("FROM loaded WHERE url = ? AND version = ?", identity).fetchone():
        return
    # The copy is the version that the batch names. DuckDB would also take a name such as a[1].csv for a pattern.
    # Closing a cursor rolls its open transaction back.
    with NamedTemporaryFile(suffix=".csv") as copy, database.cursor() as transaction:
        storage.download(file, copy)
        copy.flush()
        transaction.begin()
        if file.replaces:
            transaction.execute("DELETE FROM tides WHERE source = ?", [file.url])
        transaction.execute(INSERT, {"url": file.url, "copy": copy.name})
        transaction.execute("INSERT OR IGNORE INTO loaded VALUES (?, ?)", identity)
        transaction.commit()


def main(path: str, database_file: str) -> None:
    stream = filetide.Client().stream("tides", path, glob="*.csv", allow_overwrites=True, lease_duration="10 seconds")
    storage = Storage()
    with duckdb.connect(database_file) as database:
        database.execute(TABLES)
        for batch in stream.batches(available_now=True):
            failed, missing, superseded = {}, [], []
            for file in batch.files:
                try:
                    load_file(database, storage, file)
                except Missing:
                    missing.append(file.url)
                except Superseded:
                    superseded.append(file.url)
                except (Unreadable, duckdb.DataError, duckdb.InvalidInputException, duckdb.BinderException) as error:
                    failed[file.url] = str(error)
            batch.commit(failed=failed, missing=missing, superseded=superseded)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
