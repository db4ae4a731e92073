"""Times the Spark source beside Spark's own file source, in turn, in one session with a Parquet sink.

Run it as docs/spark.md says: it needs the test harness, and a PySpark that has the jars of S3A.
"""

import argparse
import os
import shutil
import statistics
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from pyspark.sql import SparkSession
from slow_s3 import SlowS3

import filetide
from harness.process import OFFLINE
from harness.service import LOCATION, TOKEN
from support import cluster
from support.folder import Folder
from support.lake import Lake

NEW_FILES = 10
COLUMNS = [
    "id",
    "concat('station-', pmod(xxhash64(id, 1), 5000)) as station",
    "pmod(xxhash64(id, 2), 1000000) / 1000 as height",
    "timestamp_seconds(1773450000 + id) as time",
    "md5(cast(id as string)) as note",
]
# Rows that take about a megabyte.
ROWS_PER_MEGABYTE = {"csv": 11_400, "json": 7_500, "parquet": 20_500}


def start_spark() -> SparkSession:
    os.environ.update(OFFLINE, SPARK_LOCAL_HOSTNAME="127.0.0.1", SPARK_LOCAL_IP="127.0.0.1")
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.memory": "4g",
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }
    spark = SparkSession.builder.master("local[*]").config(map=settings).getOrCreate()
    filetide.spark.register(spark)
    return spark


def source_options(lake: Lake, format: str) -> dict:
    return {"filetide.server": lake.server, "filetide.token": TOKEN, "cloudFiles.format": format}


def report(case: str, seconds: dict[str, list[float]]) -> None:
    own = statistics.median(seconds["spark"])
    for contender, times in seconds.items():
        median = statistics.median(times)
        print(
            f"{case:28} {contender:16} median {median:6.2f} s ({min(times):.2f} to {max(times):.2f})  "
            f"{median / own:5.3f} of Spark's  load average {os.getloadavg()[0]:.1f}",
            flush=True,
        )


def load_once(spark: SparkSession, frame, work: Path, rows: int) -> float:
    out = Path(mkdtemp(dir=work))
    writer = frame.writeStream.trigger(availableNow=True).option("checkpointLocation", str(out / "checkpoint"))
    started = time.perf_counter()
    writer.start(str(out / "table"), "parquet").awaitTermination()
    seconds = time.perf_counter() - started
    assert spark.read.parquet(str(out / "table")).count() == rows
    shutil.rmtree(out)
    return seconds


def throughput(spark: SparkSession, work: Path, format: str, files: int, arguments) -> None:
    rows = ROWS_PER_MEGABYTE[format] * arguments.megabytes
    written = spark.range(0, rows, 1, files).selectExpr(*COLUMNS)
    bucket = Folder(work / "bucket")
    written.write.mode("append").save(str(bucket.path / "in"), format)
    size = sum(path.stat().st_size for path in bucket.path.glob("in/part-*"))
    lake = Lake(work, bucket, {})
    contenders = {
        "spark": (format, {}),
        "filetide": ("filetide", source_options(lake, format)),
        "filetide, rescue": ("filetide", source_options(lake, format) | {"rescuedDataColumn": "_rescued_data"}),
    }
    if format == "parquet":
        contenders["filetide, direct"] = ("filetide", source_options(lake, format) | {"filetide.direct": True})
    seconds = defaultdict(list)
    try:
        lake.start()
        lake.wait_for_first_listing()
        # The first round is for the JVM's compiler.
        for is_timed in [False] + [True] * arguments.rounds:
            for name, (source, options) in contenders.items():
                frame = spark.readStream.load(str(bucket.path / "in"), source, written.schema, **options)
                taken = load_once(spark, frame, work, rows)
                if is_timed:
                    seconds[name].append(taken)
    finally:
        lake.kill()
    report(f"{format}, {size / 1e6:.0f} MB in {files}", seconds)


def next_batch(query, after: int):
    """The progress of the first micro-batch with rows after that one."""
    while True:
        assert query.exception() is None, query.exception()
        progress = query.lastProgress
        if progress and progress["numInputRows"] and progress["batchId"] > after:
            assert progress["numInputRows"] == NEW_FILES
            return progress
        time.sleep(0.01)


def pick_up(spark: SparkSession, work: Path, arguments) -> None:
    """A glob keeps both sources from reading the earlier files, so Spark's own is spared remembering them."""
    with SlowS3(arguments.earlier_files) as store:
        lake = Lake(work, store.bucket, {})
        options = cluster.s3a_settings(store.url) | {"pathGlobFilter": "*.json"}

        def writer(name: str, source: str, extra: dict):
            frame = spark.readStream.load(lake.path.replace("s3:", "s3a:"), source, "id long", **options, **extra)
            sink = frame.writeStream.format("parquet").option("path", str(work / name))
            return sink.option("checkpointLocation", str(work / f"{name}-checkpoint"))

        def arrive() -> None:
            lake.call("POST", f"locations/{LOCATION}/notifications", store.add(NEW_FILES))

        seconds = defaultdict(list)
        try:
            lake.start()
            lake.wait_for_first_listing()
            own = writer("spark", "json", {})
            running = writer("filetide", "filetide", source_options(lake, "json")).start()
            running.processAllAvailable()
            batch = -1
            for is_timed in [False] + [True] * arguments.rounds:
                started = time.perf_counter()
                arrive()
                batch = next_batch(running, batch)["batchId"]
                taken = time.perf_counter() - started
                # Left running, it would list all the time. Its one micro-batch leaves out the wait for such a listing.
                query = own.trigger(processingTime="1 hour").start()
                listed = next_batch(query, -1)["durationMs"]["triggerExecution"] / 1000
                query.stop()
                if is_timed:
                    seconds["spark"].append(listed)
                    seconds["filetide"].append(taken)
            running.stop()
        finally:
            lake.kill()
    report(f"{NEW_FILES} files after {arguments.earlier_files}", seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", default=[*ROWS_PER_MEGABYTE, "pick-up"])
    parser.add_argument("--files", nargs="+", type=int, default=[1, 20], help="how many hold the data")
    parser.add_argument("--megabytes", type=int, default=200)
    parser.add_argument("--earlier-files", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with start_spark() as spark:
        print(f"Spark {spark.version} on {os.cpu_count()} cores")
        for case in arguments.cases:
            for files in [None] if case == "pick-up" else arguments.files:
                with TemporaryDirectory() as work:
                    if case == "pick-up":
                        pick_up(spark, Path(work), arguments)
                    else:
                        throughput(spark, Path(work), case, files, arguments)


if __name__ == "__main__":
    main()
