"""The streaming source in a real Spark with two executors."""

import json
import os
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException

from harness.service import TOKEN
from harness.wait import until
from support import cluster
from support.group import Group
from support.lake import json_lines


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    session = cluster.start(tmp_path_factory.mktemp("spark"))
    yield session
    session.stop()


class Job:
    """One query, which each run starts again from its checkpoint."""

    def __init__(self, spark, lake, folder: Path):
        self.spark, self.lake = spark, lake
        self.checkpoint, self.out = folder / "checkpoint", str(folder / "out")
        self.schema = None
        self.options = {
            "filetide.stream": "sales",
            "filetide.server": lake.server,
            "filetide.token": TOKEN,
            "cloudFiles.format": "json",
            "cloudFiles.schemaLocation": str(folder / "schema"),
            **{f"filetide.storage.{name}": value for name, value in lake.worker_env.items()},
        }

    def frame(self):
        reader = self.spark.readStream.format("filetide").options(**self.options)
        return reader.load(self.lake.path, schema=self.schema)

    def run(self, handle=None) -> None:
        """Drains the stream into `handle`, or else into Parquet."""
        writer = self.frame().writeStream.trigger(availableNow=True)
        writer = writer.foreachBatch(handle) if handle else writer.format("parquet").option("path", self.out)
        writer.start(checkpointLocation=str(self.checkpoint)).awaitTermination()

    def rows(self) -> list[dict]:
        frame = self.spark.read.option("mergeSchema", True).parquet(self.out)
        return [row.asDict() for row in frame.orderBy("id").collect()]

    def ids(self) -> list[int]:
        return [int(row["id"]) for row in self.rows()]

    def forget_last_commit(self) -> None:
        """Leaves the checkpoint as a crash just after the sink's commit would."""
        last = max(self.checkpoint.glob("commits/[0-9]*"), key=lambda path: int(path.name))
        last.unlink()
        last.with_name(f".{last.name}.crc").unlink(missing_ok=True)


@pytest.fixture
def job(spark, lake, tmp_path):
    yield Job(spark, lake, tmp_path)
    for query in spark.streams.active:
        query.stop()


@pytest.mark.on("folder", "s3")
def test_json_to_parquet_across_restarts(job, lake):
    job.options |= {"cloudFiles.maxFilesPerTrigger": 2, "cloudFiles.inferColumnTypes": True}
    lake.land_ids(1, 2, 3)
    job.run()
    assert job.rows() == [{"id": id, "_rescued_data": None} for id in (1, 2, 3)]
    assert set(lake.states().values()) == {"committed"}

    job.forget_last_commit()
    lake.stop()
    lake.start()
    lake.land_ids(4, 5, 6)
    job.run()
    assert job.ids() == [1, 2, 3, 4, 5, 6]
    assert set(lake.states().values()) == {"committed"}


def test_binary_files_to_foreach_batch_after_the_application_is_killed(job, lake, tmp_path):
    contents = {f"{id}[a].bin": bytes([id, 255]) for id in range(5)}
    lake.land(contents)
    command = [sys.executable, "-m", "support.dying_driver", lake.path, tmp_path]
    with Group("driver", command, tmp_path, lake.worker_env | {"PYTHONPATH": str(Path(__file__).parent)}) as driver:
        driver.wait_for_output("stuck")
    batches = {id: pq.read_table(f"{job.out}/batch={id}").to_pylist() for id in (0, 1)}
    interrupted = {row["path"] for row in batches.pop(1)}

    def handle(frame, batch_id):
        assert frame.columns == ["path", "modificationTime", "length", "content"]
        assert batch_id not in batches
        batches[batch_id] = frame.collect()

    job.options |= {"cloudFiles.format": "binaryFile", "cloudFiles.maxFilesPerTrigger": 2}
    job.run(handle)
    assert {row["path"] for row in batches[1]} == interrupted
    read = sorted((row["path"], bytes(row["content"])) for rows in batches.values() for row in rows)
    assert read == [(lake.url(name), content) for name, content in contents.items()]
    assert set(lake.states().values()) == {"committed"}


def test_both_executors_read_and_content_can_stay_unread(job, lake):
    lake.land_ids(1, 2)
    lake.stream().next()
    lake.bucket.delete("in/2.json")
    job.options |= {"cloudFiles.format": "binaryFile", "filetide.readContent": False}
    seen = []

    def with_executor(rows):
        return [(row.length, row.content, os.getcwd()) for row in rows]

    job.run(lambda frame, _: seen.extend(frame.rdd.mapPartitions(with_executor).collect()))
    assert [(length, content) for length, content, _ in seen] == [(10, None), (10, None)]
    assert len({directory for _, _, directory in seen}) == 2


def test_a_running_query_takes_files_as_they_come(job, lake):
    job.schema = "id int, day string"
    job.options |= {"cloudFiles.format": "csv", "sep": ";", "pathGlobFilter": "*.csv"}
    query = job.frame().writeStream.start(job.out, "parquet", checkpointLocation=str(job.checkpoint))
    query.processAllAvailable()
    for id in (1, 2):
        name = f"day=d{id}/a.csv"
        lake.land({name: b"id;x\n%d;x\n" % id, f"{id}.txt": b"no"})
        until(lambda name=name: query.exception() or lake.states().get(name) == "committed", name)
        assert query.exception() is None
    query.stop()
    assert job.rows() == [{"id": 1, "day": "d1"}, {"id": 2, "day": "d2"}]


def test_a_new_column_stops_the_query_once_and_bad_files_are_parked(job, lake):
    job.options["cloudFiles.schemaHints"] = "id int"
    lake.land_ids(1)
    job.run()
    lake.land({"a.json": json_lines({"id": 2, "new": 5}, {"id": "x"}), "bad.json": b'{"id": 3}\n{'})
    with pytest.raises(PySparkException, match="new fields in: new"):
        job.run()
    job.run()
    assert [(row["id"], row["new"], row["_rescued_data"]) for row in job.rows()] == [
        (None, None, json.dumps({"id": "x"}, separators=(",", ":"))),
        (1, None, None),
        (2, "5", None),
    ]
    assert lake.states() == {"1.json": "committed", "a.json": "committed", "bad.json": "parked"}


def test_a_file_that_replaces_another_is_not_silently_appended(job, lake):
    job.schema = "id int"
    job.options["cloudFiles.allowOverwrites"] = True
    lake.land_ids(1)
    job.run()
    lake.land({"1.json": json_lines({"id": 1}, {"id": 2})})
    with pytest.raises(PySparkException, match="would double its rows"):
        job.run()
    job.options["filetide.onReplace"] = "park"
    job.run()
    assert (job.ids(), lake.states()) == ([1], {"1.json": "parked"})

    lake.client.stream("sales").retry()
    del job.options["filetide.onReplace"]
    job.schema = "id int, _source_file string, _source_replaces boolean"
    job.run()
    replacing = [(row["id"], row["_source_file"]) for row in job.rows() if row["_source_replaces"]]
    assert replacing == [(1, lake.url("1.json")), (2, lake.url("1.json"))]


def test_a_checkpoint_and_a_stream_belong_together(job, lake, tmp_path):
    job.schema = "id int"
    lake.land_ids(1)
    job.run()
    job.options["filetide.stream"] = "another"
    with pytest.raises(PySparkException, match="does not belong to stream another"):
        job.run()
    job.options["filetide.stream"] = "sales"
    job.checkpoint = tmp_path / "fresh"
    with pytest.raises(PySparkException, match="the checkpoint is new"):
        job.run()


def test_a_schema_location_under_the_source_is_refused(job, lake):
    job.options["cloudFiles.schemaLocation"] = lake.url("_schema")
    with pytest.raises(PySparkException, match="under the source path"):
        job.frame()


def test_a_job_moves_over_with_its_loaded_files_and_its_cleanup(job, lake, tmp_path):
    lake.land_ids(1, 2, 3)
    (tmp_path / "loaded.csv").write_text(f"path\n{lake.url('1.json')}\n")
    lake.run("stream", "import", "sales", str(tmp_path / "loaded.csv"), "--path", lake.path)
    job.options |= {
        "cloudFiles.cleanSource": "MOVE",
        "cloudFiles.cleanSource.moveDestination": lake.bucket.url("done/"),
        "cloudFiles.cleanSource.retentionDuration": "0 seconds",
        "filetide.metadataColumn": True,
    }
    job.run()
    assert [row["_metadata"].file_name for row in job.rows()] == ["2.json", "3.json"]
    lake.client.stream("sales").cleanup()
    assert {"done/2.json", "done/3.json"} <= lake.bucket.contents().keys()


def test_without_a_schema_location_a_bad_file_stops_the_query_and_is_not_lost(job, lake):
    del job.options["cloudFiles.schemaLocation"]
    job.schema = "id int"
    lake.land({"bad.json": b'{"id": 1}\n{'})
    with pytest.raises(PySparkException, match=r"bad\.json: invalid JSON at line 2"):
        job.run()
    job.schema = "id int, _rescued_data string"
    job.options["mode"] = "PERMISSIVE"
    job.run()
    assert job.rows() == [{"id": None, "_rescued_data": '{"_corrupt_record":"{"}'}, {"id": 1, "_rescued_data": None}]
