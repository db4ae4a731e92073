"""Checkpoints, and a service that restarts, fails over or is restored."""

import gzip
import json
import os
import shutil
import time
import uuid
from pathlib import Path
from unittest import mock

import pytest
from pyspark.errors import PySparkException

from harness import ministack
from harness.loopback import reply
from harness.process import free_port
from harness.wait import until
from support.job import Job
from support.lake import Lake, json_lines
from support.proxy import Proxy

RELEASED = Path(__file__).with_name("released")


def restore(lake) -> None:
    lake.lose_disk()
    lake.restore()
    lake.start()
    lake.reconcile()


def die_after(job, last_batch: int):
    def keep_then_die(frame, batch_id):
        job.keep(frame, batch_id)
        if batch_id == last_batch:
            raise RuntimeError("dead")

    with pytest.raises(PySparkException, match="dead"):
        job.drain(job.frame().writeStream.foreachBatch(keep_then_die))


@pytest.mark.on("folder", "s3")
def test_json_to_parquet_across_restarts(job, lake):
    def run():
        job.drain(job.frame().writeStream.format("parquet").option("path", job.out))
        assert set(lake.states().values()) == {"committed"}
        return [row.asDict() for row in job.spark.read.parquet(job.out).orderBy("id").collect()]

    job.options |= {
        "cloudFiles.maxFilesPerTrigger": 2,
        "cloudFiles.inferColumnTypes": True,
        "cloudFiles.schemaLocation": lake.bucket.url("schema"),
    }
    lake.land_ids(1, 2, 3)
    assert run() == [{"id": id, "_rescued_data": None} for id in (1, 2, 3)]
    job.forget_last_commit()
    lake.stop()
    lake.start()
    lake.land_ids(4, 5, 6)
    assert [row["id"] for row in run()] == [1, 2, 3, 4, 5, 6]


def test_a_running_query_outlives_a_restart_and_a_fail_over(job, lake):
    def standby(call):
        return reply(503, {"code": "unavailable", "detail": "this node is a standby"})

    job.schema = "id int"
    with Proxy(lake.server) as first, Proxy(lake.server, standby) as second:
        job.options["filetide.server"] = f"http://127.0.0.1:{free_port()}, {second.url}, {first.url}"
        query = job.follow()
        lake.land_ids(1)
        job.wait_until_committed(query, "1.json")

        lake.kill()
        first.before, second.before = standby, first.before
        lake.start()
        lake.land_ids(2)
        job.wait_until_committed(query, "2.json")
        query.stop()
    assert job.ids() == [1, 2]


def test_a_batch_whose_answer_was_lost_is_not_skipped(job, lake):
    lake.land_ids(1, 2, 3)
    job.schema = "id int"
    job.options["cloudFiles.maxFilesPerTrigger"] = 1
    lost = set()

    def lose_each_kind_of_answer_once(call):
        if call.method == "POST" and call.path not in lost:
            lost.add(call.path)
            lake.call("POST", call.path, json.loads(call.body))
            return reply(502, {})
        return None

    with Proxy(lake.server, lose_each_kind_of_answer_once) as proxy:
        job.options["filetide.server"] = proxy.url
        job.run()
    assert (job.ids(), len(lost)) == ([1, 2, 3], 2)
    assert set(lake.states().values()) == {"committed"}


def test_available_now_ends_at_the_files_that_were_there(job, lake):
    lake.land_ids(1)
    job.schema = "id int"
    job.drain(job.frame().writeStream.foreachBatch(lambda *_: lake.land_ids(2)))
    assert lake.states() == {"1.json": "committed", "2.json": "pending"}


def test_trigger_once_takes_every_batch_and_commits_them(job, lake):
    lake.land_ids(1, 2, 3)
    lake.land({"bad.json": b"{"})
    job.schema = "id int"
    job.options["cloudFiles.maxFilesPerTrigger"] = 1
    job.start(job.frame().writeStream.foreachBatch(job.keep).trigger(once=True)).awaitTermination()
    assert (list(job.batches), job.ids()) == ([0], [1, 2, 3])
    assert sorted(lake.states().values()) == ["committed", "committed", "committed", "parked"]


@pytest.mark.on("folder", "s3")
def test_after_a_restore_a_query_goes_on_from_the_files_that_it_knows(job, lake):
    job.schema = "id int"
    job.options["cloudFiles.maxFilesPerTrigger"] = 2
    lake.land_ids(1)
    # The backup has this batch, and not its commit.
    die_after(job, 0)
    lake.back_up()
    lake.land_ids(2, 3, 4)
    lake.land({"bad.json": b"{"})
    job.run()

    for new in (5, 6):
        restore(lake)
        lake.land_ids(new)
        job.run()
        assert job.ids() == list(range(1, new + 1))
        assert lake.states() == {f"{id}.json": "committed" for id in job.ids()} | {"bad.json": "parked"}


def test_a_running_query_goes_on_after_a_restore_from_before_its_stream(job, lake):
    lake.back_up()
    job.schema = "id int"
    query = job.follow()
    lake.land_ids(1)
    job.wait_until_committed(query, "1.json")
    restore(lake)
    lake.land_ids(2)
    job.wait_until_committed(query, "1.json", "2.json")
    assert job.ids() == [1, 2]


@pytest.mark.on("s3")
def test_after_a_restore_the_same_bytes_written_again_are_a_new_file(job, lake):
    job.schema = "id int"
    lake.stream()
    lake.back_up()
    lake.land_ids(1)
    job.run()
    loaded_at = time.time()
    lake.bucket.delete("in/1.json")
    lake.wait_for_acknowledgements()
    restore(lake)
    until(lambda: time.time() > loaded_at + 2, "the store's clock, which counts seconds, to move on")
    lake.land_ids(1)
    job.run()
    assert job.ids() == [1, 1]


def test_a_checkpoint_and_a_stream_belong_together(job, lake, tmp_path):
    job.schema = "id int"
    job.options["cloudFiles.includeExistingFiles"] = False
    job.run()
    lake.land_ids(1)
    job.run()
    job.options["filetide.stream"] = "another"
    with pytest.raises(PySparkException, match="does not belong to stream another"):
        job.run()

    job.options["filetide.stream"] = "sales"
    used, job.checkpoint = job.checkpoint, tmp_path / "fresh"
    with pytest.raises(PySparkException, match="the checkpoint is new"):
        job.run()

    # A new stream would start at its own creation, and pass over what arrived in between.
    job.checkpoint = used
    lake.client.stream("sales").delete()
    with pytest.raises(PySparkException, match="does not belong to stream sales"):
        job.run()


def test_without_a_name_the_checkpoint_names_the_stream(job, lake):
    del job.options["filetide.stream"]
    job.schema = "id int"
    for id in (1, 2):
        lake.land_ids(id)
        query = job.run()
    assert job.ids() == [1, 2]
    assert lake.states(f"spark-{query.id}-0") == {"1.json": "committed", "2.json": "committed"}


def test_the_checkpoint_and_the_cost_of_a_restart_do_not_grow_with_the_batches(job, lake):
    """`FILETIDE_BATCHES` sets how many."""
    batches = int(os.environ.get("FILETIDE_BATCHES", "30"))
    job.schema = "id int"
    job.options |= {"cloudFiles.maxFilesPerTrigger": 1, "filetide.checkpointDays": 0}
    costs = []
    with Proxy(lake.server) as proxy:
        job.options["filetide.server"] = proxy.url
        for ids in (range(5), range(5, batches)):
            lake.land_ids(*ids)
            job.drain(job.frame().writeStream.format("noop"))
            proxy.calls.clear()
            job.drain(job.frame().writeStream.format("noop"))
            costs.append((len(proxy.calls), len(list(job.checkpoint.glob("sources/0/batches/[0-9]*")))))
    assert costs[0] == costs[1]


def test_a_restore_from_before_what_the_checkpoint_keeps_is_an_error_and_not_a_repeat(job, lake):
    job.schema = "id int"
    job.options |= {"cloudFiles.maxFilesPerTrigger": 1, "filetide.checkpointDays": 0}
    lake.stream()
    lake.back_up()
    lake.land_ids(*range(5))
    job.run()
    restore(lake)
    with pytest.raises(PySparkException, match="older than the files that the checkpoint knows"):
        job.run()
    assert job.ids() == list(range(5))


def test_a_checkpoint_and_a_schema_folder_of_the_python_source_continue(spark, emulator, tmp_path):
    """released/README.md says what they hold."""
    endpoint = emulator(ministack)
    with mock.patch("uuid.uuid4", return_value=uuid.UUID(int=0)):
        bucket = ministack.MinistackBucket(endpoint)
    bucket.put("in/1.json", json_lines({"id": 1}))
    bucket.put("in/2.json", json_lines({"id": 2, "place": {"name": "pier"}}))
    bucket.put("in/3.json", json_lines({"id": 3}))
    bucket.put("in/bad.json", b'{"id": 9}\n{')
    for folder in ("checkpoint", "schema"):
        shutil.copytree(RELEASED / folder, tmp_path / folder)
    (tmp_path / "backup").write_bytes(gzip.decompress((RELEASED / "service.backup.gz").read_bytes()))

    lake = Lake(tmp_path, bucket, {})
    try:
        lake.restore()
        lake.start()
        lake.land({"4.json": json_lines({"id": 4, "place": {"name": "buoy"}})})
        job = Job(spark, lake, tmp_path)
        on_the_old_default = job.spark.readStream.options(**job.options | {"cloudFiles.format": "csv"})
        with pytest.raises(PySparkException, match="set header to true or false"):
            job.run(on_the_old_default.load(lake.path, "filetide", "id int"))

        job.options["cloudFiles.inferColumnTypes"] = True
        job.run()
        assert job.batches == {
            2: [{"id": 3, "place": None, "_rescued_data": None}],
            3: [{"id": 4, "place": {"name": "buoy"}, "_rescued_data": None}],
        }
        assert job.errors()["bad.json"].startswith("invalid JSON at line 2")
        assert lake.states() == {f"{id}.json": "committed" for id in (1, 2, 3, 4)} | {"bad.json": "parked"}
    finally:
        lake.close()
