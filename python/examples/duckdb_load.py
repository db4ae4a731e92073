"""Loads CSV files of tide readings into DuckDB, each exactly once.

    python duckdb_load.py PATH DATABASE

A file's rows and its entry in `deliveries` commit in one transaction, and the batch is committed after that. Whatever
dies in between, the batch comes again and `deliveries` tells which of its files to pass over.

A restored service offers files again under other times. This example knows one again if it has the name's last bytes,
with or without more; `filetide.delta` also follows renames and overwrites that the service has forgotten.
"""

import hashlib
import sys
from tempfile import NamedTemporaryFile
from typing import IO

import duckdb

import filetide
from filetide.storage import Missing, Storage, Superseded, Unreadable

TABLES = """
    CREATE TABLE IF NOT EXISTS tides (
        station VARCHAR, time TIMESTAMP, height_m DOUBLE, source VARCHAR, delivery VARCHAR
    );
    CREATE TABLE IF NOT EXISTS deliveries (
        delivery VARCHAR, url VARCHAR, discovered_at VARCHAR, size BIGINT, digest VARCHAR, doubted BOOLEAN
    );
    CREATE TABLE IF NOT EXISTS last_batch AS SELECT '' AS history, 0::BIGINT AS id;
"""
INSERT = """
    INSERT INTO tides BY NAME
    SELECT *, $url AS source, $delivery AS delivery FROM read_csv($copy, header = true, all_varchar = true)
"""
LAST_OF_NAME = "SELECT delivery, size, digest, doubted FROM deliveries WHERE url = ? ORDER BY discovered_at DESC"


def key(delivery: filetide.Delivery) -> str:
    """A name can hold many files in turn, even with one version, so it takes all three parts."""
    return f"{delivery.discovered_at.isoformat()} {delivery.version} {delivery.url}"


def digest(copy: IO[bytes], size: int) -> str:
    copy.seek(0)
    return hashlib.sha256(copy.read(size)).hexdigest()


def note_batch(database: duckdb.DuckDBPyConnection, batch: filetide.Batch) -> None:
    (last,) = database.execute("FROM last_batch").fetchall()
    if last not in [(batch.history, batch.id), (batch.previous_history, batch.id - 1)]:
        database.execute("UPDATE deliveries SET doubted = true")
    database.execute("UPDATE last_batch SET history = ?, id = ?", [batch.history, batch.id])


def superseded_by(database: duckdb.DuckDBPyConnection, file: filetide.File, copy: IO[bytes]) -> str | None:
    """The one delivery whose rows have to go."""
    if last := database.execute(LAST_OF_NAME, [file.url]).fetchone():
        delivery, size, loaded_digest, doubted = last
        if doubted and digest(copy, size) == loaded_digest:
            return str(delivery)
    return key(file.replaced) if file.replaced else None


def load_file(database: duckdb.DuckDBPyConnection, storage: Storage, file: filetide.File) -> None:
    delivery = key(file.delivery)
    if not file.replaces and database.execute("FROM deliveries WHERE delivery = ?", [delivery]).fetchone():
        return
    # The copy is the version that the batch names. DuckDB would also take a name such as a[1].csv for a pattern.
    # Closing a cursor rolls its open transaction back.
    with NamedTemporaryFile(suffix=".csv") as copy, database.cursor() as transaction:
        storage.download(file, copy)
        copy.flush()
        transaction.begin()
        # Its own rows are there if an attempt at this batch was cut short.
        gone = [superseded_by(transaction, file, copy), delivery]
        transaction.execute("DELETE FROM tides WHERE delivery IN (?, ?)", gone)
        transaction.execute("DELETE FROM deliveries WHERE delivery IN (?, ?)", gone)
        transaction.execute(INSERT, {"url": file.url, "delivery": delivery, "copy": copy.name})
        entry = [delivery, file.url, file.discovered_at.isoformat(), file.size, digest(copy, file.size)]
        transaction.execute("INSERT INTO deliveries VALUES (?, ?, ?, ?, ?, false)", entry)
        transaction.commit()


def main(path: str, database_file: str) -> None:
    stream = filetide.Client().stream("tides", path, glob="*.csv", allow_overwrites=True, lease_duration="10 seconds")
    storage = Storage()
    with duckdb.connect(database_file) as database:
        database.execute(TABLES)
        for batch in stream.batches(available_now=True):
            note_batch(database, batch)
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
