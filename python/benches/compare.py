"""Times the Delta loader and the Spark source beside dlt's filesystem source and Spark's own file source.

Needs Java and `pip install './python[delta,spark]' dlt`. All read one local folder, in turn, in this one process.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import dlt
from deltalake import DeltaTable
from dlt.sources.filesystem import filesystem, read_jsonl
from pyspark.sql import SparkSession

import filetide
from filetide.delta import load

ROWS_PER_FILE = 10
NEW_FILES = 10
SCHEMA = "id bigint, station string, height double"

os.environ.update(
    FILETIDE_TOKEN="dummy-token-for-the-benchmark",
    PYSPARK_PYTHON=sys.executable,
    RUNTIME__DLTHUB_TELEMETRY="false",
    SPARK_LOCAL_HOSTNAME="127.0.0.1",
    SPARK_LOCAL_IP="127.0.0.1",
)


class Inbox:
    def __init__(self, scratch: Path, files: int) -> None:
        self.folder = Path(mkdtemp(dir=scratch))
        self.files = 0
        self.add(files)

    @property
    def rows(self) -> int:
        return self.files * ROWS_PER_FILE

    def add(self, files: int) -> None:
        draft = self.folder.with_suffix(".draft")
        for _ in range(files):
            ids = range(self.rows, self.rows + ROWS_PER_FILE)
            draft.write_text("".join(json.dumps({"id": id, "station": "pier", "height": id / 8}) + "\n" for id in ids))
            draft.rename(self.folder / f"{self.files:07}.json")
            self.files += 1


@contextmanager
def serve(binary: str, inbox: Inbox, work: Path) -> Iterator[str]:
    config = work / "filetide.toml"
    config.write_text(f'[locations.inbox]\nurl = "file://{inbox.folder}/"\nsettle = "0s"\n')
    command = [binary, "serve", "--config", config, "--data-dir", work / "data", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as service:
        try:
            yield service.stdout.readline().split()[-1]
        finally:
            service.terminate()


def expect_rows(table: Path, inbox: Inbox) -> None:
    if (rows := DeltaTable(table).to_pyarrow_dataset().count_rows()) != inbox.rows:
        sys.exit(f"{table} has {rows} rows, not {inbox.rows}")


# Each contender yields a function that loads what is new in the inbox. If that returns a number, it is the seconds to
# count instead of the clock's.


@contextmanager
def filetide_to_delta(binary: str, inbox: Inbox, work: Path) -> Iterator[Callable]:
    with serve(binary, inbox, work) as server:
        stream = filetide.Client(server).stream("bench", inbox.folder)
        loaded = 0

        def catch_up() -> None:
            nonlocal loaded
            while loaded < inbox.files:
                loaded += load(stream, work / "table", format="json", available_now=True, progress=False).files

        yield catch_up
    expect_rows(work / "table", inbox)


@contextmanager
def dlt_to_delta(binary: str, inbox: Inbox, work: Path) -> Iterator[Callable]:
    destination = dlt.destinations.filesystem(str(work / "out"))
    pipeline = dlt.pipeline(work.name, pipelines_dir=str(work), destination=destination, dataset_name="bench")

    def catch_up() -> None:
        files = filesystem(
            str(inbox.folder), file_glob="*.json", incremental=dlt.sources.incremental("modification_date")
        )
        pipeline.run((files | read_jsonl()).with_name("tides"), table_format="delta")

    yield catch_up
    expect_rows(work / "out/bench/tides", inbox)


@contextmanager
def spark_query(inbox: Inbox, work: Path, format: str, options: dict) -> Iterator[Callable]:
    settings = {
        "spark.driver.memory": "4g",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
        # Otherwise Spark starts a task for each file, only to list it again.
        "spark.sql.sources.parallelPartitionDiscovery.threshold": 1 << 30,
    }
    with SparkSession.builder.master("local[*]").config(map=settings).getOrCreate() as spark:
        filetide.spark.register(spark)
        frame = spark.readStream.load(str(inbox.folder), format, SCHEMA, **options)
        query = frame.writeStream.start(str(work / "out"), "parquet", checkpointLocation=str(work / "checkpoint"))
        batches = {}

        def catch_up() -> float:
            while sum(batch.numInputRows for batch in batches.values()) < inbox.rows:
                query.awaitTermination(0.5)
                batches.update({batch.batchId: batch for batch in query.recentProgress if batch.numInputRows})
            # One micro-batch, which leaves out the wait for the listing that was under way.
            return batches[max(batches)].durationMs["triggerExecution"] / 1000

        yield catch_up
        query.stop()


def spark_file_source(binary: str, inbox: Inbox, work: Path):
    return spark_query(inbox, work, "json", {})


@contextmanager
def filetide_in_spark(binary: str, inbox: Inbox, work: Path) -> Iterator[Callable]:
    options = {"filetide.stream": "bench", "cloudFiles.format": "json", "cloudFiles.maxFilesPerTrigger": 10_000}
    with (
        serve(binary, inbox, work) as server,
        spark_query(inbox, work, "filetide", options | {"filetide.server": server}) as catch_up,
    ):
        yield catch_up


def first_load(contender: Callable, binary: str, inbox: Inbox, rounds: int) -> Iterator[float]:
    """From nothing, so the service's start and first listing count."""
    for _ in range(rounds):
        started = time.perf_counter()
        with contender(binary, inbox, Path(mkdtemp(dir=inbox.folder.parent))) as catch_up:
            catch_up()
            yield time.perf_counter() - started


def pick_up(contender: Callable, binary: str, inbox: Inbox, rounds: int) -> Iterator[float]:
    with contender(binary, inbox, Path(mkdtemp(dir=inbox.folder.parent))) as catch_up:
        catch_up()
        for _ in range(rounds):
            started = time.perf_counter()
            inbox.add(NEW_FILES)
            yield catch_up() or time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of filetide")
    parser.add_argument("--first-load", type=int, default=10_000, metavar="FILES")
    parser.add_argument("--already-loaded", type=int, default=100_000, metavar="FILES")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    cases = [
        (first_load, arguments.first_load, [filetide_to_delta, dlt_to_delta]),
        (pick_up, arguments.already_loaded, [filetide_to_delta, dlt_to_delta, spark_file_source, filetide_in_spark]),
    ]
    with TemporaryDirectory() as scratch:
        for measure, files, contenders in cases:
            inbox = Inbox(Path(scratch), files)
            for contender in contenders:
                seconds = sorted(measure(contender, arguments.binary, inbox, arguments.rounds))
                print(
                    f"{measure.__name__:10} {files:7} files  {contender.__name__:17}  "
                    f"median {statistics.median(seconds):7.3f} s  ({seconds[0]:.3f} to {seconds[-1]:.3f})  "
                    f"load average {os.getloadavg()[0]:.1f}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
