"""Files that are bad, gone or rewritten, and stores that fail."""

import gzip
import io
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException

from harness.loopback import Reply, error
from support import cluster
from support.lake import json_lines
from support.proxy import Proxy


def staged(job) -> list:
    cached = job.spark.sparkContext._jsc.getPersistentRDDs().values()
    return [rdd for rdd in cached if rdd.name() == "filetide batch"]


def parquet(ids) -> bytes:
    content = io.BytesIO()
    table = pa.table({"id": ids})
    pq.write_table(table, content, row_group_size=len(ids) // 2, use_dictionary=False)
    return content.getvalue()


def with_damaged_last_page(content: bytes) -> bytes:
    start = pq.read_metadata(io.BytesIO(content)).row_group(1).column(0).data_page_offset
    return content[:start] + b"\xff" * 16 + content[start + 16 :]


def test_a_file_that_is_bad_in_its_last_split_gives_no_rows(job, lake, small_splits):
    lake.land({"bad.json": json_lines(*({"id": id} for id in range(2, 1000))) + b"{"})
    lake.land_ids(1)
    job.schema = "id int"
    del job.options["cloudFiles.schemaLocation"]
    job.spark.conf.set("spark.sql.files.ignoreCorruptFiles", True)
    try:
        job.run()
    finally:
        job.spark.conf.unset("spark.sql.files.ignoreCorruptFiles")
    assert job.ids() == [1]
    assert "end-of-input" in job.errors()["bad.json"]


def test_csv_with_too_many_or_too_few_values_is_parked(job, lake):
    lake.land({"good": b"1,a\n", "long": b"2,a\n3,a,b\n", "short": b"4,a\n5\n"})
    job.schema = "id int, note string"
    job.options["cloudFiles.format"] = "csv"
    job.run()
    assert (job.ids(), job.errors().keys()) == ([1], {"long", "short"})


def test_a_file_gives_no_rows_to_any_scan_if_one_finds_it_bad(job, lake):
    lake.land({"good.json": json_lines({"a": 1, "b": 2}), "bad.json": json_lines({"a": 3, "b": "x"})})
    job.schema = "a int, b int"

    def run():
        frame = job.frame()
        job.run(frame.selectExpr("a as id").union(frame.selectExpr("b as id")))

    with pytest.raises(PySparkException, match="restart the query, which goes on without the file"):
        run()
    run()
    assert (job.ids(), job.errors().keys()) == ([1, 2], {"bad.json"})


def test_compressed_bytes_are_never_taken_for_text(job, lake):
    lake.land({"a.xz": lzma.compress(b"a"), "b.gzip": gzip.compress(b"b"), "cut.gz": gzip.compress(b"c\n" * 9999)[:-9]})
    job.options["cloudFiles.format"] = "text"
    job.run()
    if cluster.VERSION >= (4, 1):
        assert (job.rows(), job.errors().keys()) == ([{"value": "b"}], {"a.xz", "cut.gz"})
    else:
        assert (job.rows(), job.errors().keys()) == ([], {"a.xz", "b.gzip", "cut.gz"})


@pytest.mark.parametrize(("schema", "multi_line"), [(None, False), ("id string", False), ("id string", True)])
def test_binary_bytes_are_never_taken_for_a_csv_header(job, lake, schema, multi_line):
    bad = {"packed": gzip.compress(b"id\n2\n", mtime=0), "wide": "id\n3\n".encode("utf-16"), "zeros": bytes(512)}
    lake.land(bad | {"good": b"id\x01a\tb\n1\x01x\n"})
    job.schema = schema
    job.options |= {"cloudFiles.format": "csv", "header": True, "sep": "\x01", "multiLine": multi_line}
    job.run()
    assert job.errors().keys() == bad.keys()
    assert all("header is not UTF-8 text" in error for error in job.errors().values())
    assert job.rows() == [{"id": "1"} if schema else {"id": "1", "a\tb": "x", "_rescued_data": None}]


def test_damaged_parquet_is_parked(job, lake):
    lake.land({"good": parquet([1, 2]), "cut": parquet([3, 4])[:-20], "page": with_damaged_last_page(parquet([5, 6]))})
    job.schema = "id long"
    job.options["cloudFiles.format"] = "parquet"
    job.run()
    assert job.ids() == [1, 2]
    assert job.errors().keys() == {"cut", "page"}


def test_a_batch_that_is_read_directly_is_staged_after_a_failure(job, lake):
    job.options |= {"cloudFiles.format": "parquet", "filetide.direct": True}
    job.schema = "id long, day int"
    lake.land({"day=1/cut": parquet([1, 2])[:-20], "day=1/good": parquet([3, 4])})
    assert "Batched: true" in job.run()._jsq.explainInternal(False)

    lake.land({"day=2/page": with_damaged_last_page(parquet([5, 6]))})
    with pytest.raises(PySparkException, match="restart the query, which checks the file first"):
        job.run()
    job.run()
    assert job.rows() == [{"id": 3, "day": 1}, {"id": 4, "day": 1}]
    assert job.errors().keys() == {"day=1/cut", "day=2/page"}


def test_a_batch_too_large_to_stage_is_still_checked_first(job, lake):
    lake.land({"good.json": json_lines({"id": 1}), "bad.json": b'{"id": 2}\n{'})
    job.schema = "id int"
    job.options["filetide.maxStagedBytes"] = 1

    def keep_unstaged(frame, batch_id):
        assert staged(job) == []
        job.keep(frame, batch_id)

    job.drain(job.frame().writeStream.foreachBatch(keep_unstaged))
    assert (job.ids(), job.errors().keys()) == ([1], {"bad.json"})


def test_failfast_stops_at_a_bad_file_and_does_not_lose_it(job, lake):
    lake.land({"bad.json": b'{"id": 1}\n{'})
    job.schema = "id int"
    job.options["mode"] = "FAILFAST"
    with pytest.raises(PySparkException, match=r"bad\.json: .*end-of-input"):
        job.run()
    assert lake.states() == {"bad.json": "leased"}
    job.options["mode"] = "DROPMALFORMED"
    job.run()
    assert job.ids() == [1]


@pytest.mark.on("folder", "s3")
def test_only_the_version_that_the_batch_names_is_read(job, lake):
    lake.land_ids(1, 2, 3)
    assert len(lake.stream().next().batch.files) == 3
    lake.bucket.delete("in/2.json")
    lake.land({"3.json": json_lines({"id": 4})})
    job.schema = "id int"
    query = job.follow()
    job.wait_until_committed(query, "1.json", "3.json")
    assert job.batches[0] == [{"id": 1}]
    assert job.ids() == [1, 4]
    counts = lake.client.stream("sales").status()["counts"]
    assert (counts["missing"], counts["superseded"]) == (1, 1)


@pytest.mark.on("s3")
def test_a_file_that_is_rewritten_between_the_check_and_the_read_gives_no_rows(job, lake):
    lake.land_ids(1)
    lake.stream().next()
    rewrites = [json_lines({"id": 2}, {"id": 3})]

    def rewrite_once(call):
        if call.method == "GET" and call.path.endswith("1.json") and rewrites:
            lake.land({"1.json": rewrites.pop()})

    with Proxy(lake.settings["endpoint"], rewrite_once) as store:
        job.schema = "id int"
        job.options |= {"fs.s3a.endpoint": store.url, "fs.s3a.change.detection.mode": "none"}
        job.wait_until_committed(job.follow(), "1.json")
    assert job.batches == {0: [], 1: [{"id": 2}, {"id": 3}]}


@pytest.mark.on("s3")
@pytest.mark.parametrize("status", [403, 500])
def test_a_store_that_fails_stops_the_query_and_parks_nothing(job, lake, status):
    lake.land_ids(1)
    job.schema = "id int"
    with Proxy(lake.settings["endpoint"], lambda call: call.method == "GET" and error(status, "no")) as store:
        job.options |= {
            "filetide.storage.AWS_ENDPOINT_URL": store.url,
            "fs.s3a.attempts.maximum": 1,
            "fs.s3a.retry.limit": 1,
            "fs.s3a.retry.interval": "1ms",
        }
        with pytest.raises(PySparkException, match=f"Status Code: {status}"):
            job.run()
        assert lake.states() == {"1.json": "leased"}
        store.before = lambda call: None
        job.run()
    assert job.ids() == [1]


@pytest.mark.on("s3")
def test_an_archived_file_is_parked(job, lake):
    lake.land_ids(1, 2)
    job.schema = "id int"
    body = b"<Error><Code>InvalidObjectState</Code><Message>Not valid for this storage class</Message></Error>"
    archived = Reply(403, body, {"Content-Length": str(len(body))})

    def refuse_the_second(call):
        return archived if call.method == "GET" and call.path.endswith("2.json") else None

    with Proxy(lake.settings["endpoint"], refuse_the_second) as store:
        job.options["fs.s3a.endpoint"] = store.url
        job.run()
    assert job.ids() == [1]
    assert "archived" in job.errors()["2.json"]


def test_a_file_that_one_attempt_reported_stays_out_of_the_next(job, lake):
    lake.land({"a.json": json_lines({"id": "1"})})
    job.schema = "id int"

    def die_after_the_commit(frame, batch_id):
        job.keep(frame, batch_id)
        raise RuntimeError("dead")

    with pytest.raises(PySparkException, match="dead"):
        job.drain(job.frame().writeStream.foreachBatch(die_after_the_commit))
    # The file would fit now, but the sink has this batch already, without it.
    job.schema = "id string"
    job.run()
    assert (job.ids(), lake.states()) == ([], {"a.json": "parked"})
    lake.client.stream("sales").retry()
    job.run()
    assert job.ids() == [1]


def test_staged_rows_that_are_lost_are_read_again_and_none_outlive_the_query(job, lake):
    lake.land_ids(1, 2)
    job.schema = "id int"

    def lose_then_keep(frame, batch_id):
        (rows,) = staged(job)
        level = rows.getStorageLevel()
        rows.unpersist(True).persist(level)
        job.keep(frame, batch_id)

    job.drain(job.frame().writeStream.foreachBatch(lose_then_keep))
    assert (job.ids(), staged(job)) == ([1, 2], [])
