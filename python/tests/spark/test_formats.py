"""The source beside Spark's own file source, on the same files."""

import gzip
import io
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions

from support.lake import json_lines

FLAT = [
    "id",
    "cast(id as int) as small",
    "id / 8 as height",
    "cast(id / 4 as decimal(10, 2)) as price",
    "id % 2 = 0 as even",
    "if(id % 5 = 0, null, concat('a \"b\", é🌊 ', id)) as note",
    "date_add(date'2026-03-14', cast(id as int)) as date",
    "timestamp_millis(1773450000123 + id) as time",
]
NESTED = [*FLAT, "named_struct('name', 'pier', 'depth', id) as place", "array(id, id + 1) as tags"]
FORMATS = [
    pytest.param("json", NESTED, {}, id="json"),
    pytest.param("csv", FLAT, {}, id="csv without a header"),
    pytest.param("csv", FLAT, {"header": True, "sep": "||", "dateFormat": "dd.MM.yyyy"}, id="csv with options"),
    pytest.param("parquet", NESTED, {}, id="parquet"),
    pytest.param("orc", NESTED, {}, id="orc"),
    pytest.param("avro", NESTED, {}, id="avro"),
    pytest.param("xml", NESTED, {"rowTag": "row"}, id="xml", marks=pytest.mark.needs("xml")),
    pytest.param("text", ["concat('line ', id) as value"], {}, id="text"),
]


def land_written(lake, frame, folder, format: str, options: dict) -> None:
    frame.write.format(format).options(**options).partitionBy("day").save(str(folder))
    lake.land({str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("part-*")})


def in_order(rows) -> list[dict]:
    return sorted(rows, key=lambda row: repr(sorted(row.items())))


def from_sparks_own(job, format: str, options: dict, columns=("*",)) -> list[dict]:
    rows = []
    frame = job.spark.readStream.load(job.lake.path, format, job.schema, **options).select(*columns)
    writer = frame.writeStream.foreachBatch(lambda batch, _: rows.extend(batch.collect()))
    writer.trigger(availableNow=True).start().awaitTermination()
    return in_order(row.asDict(recursive=True) for row in rows)


def kept(job) -> list[dict]:
    return in_order(row for batch in job.batches.values() for row in batch)


@pytest.mark.parametrize(("format", "columns", "options"), FORMATS)
def test_split_and_partitioned_files_give_the_rows_of_sparks_own_source(
    job, lake, tmp_path, small_splits, format, columns, options
):
    written = job.spark.range(0, 200, 1, 1).selectExpr(*columns, "cast(id % 2 as int) as day")
    land_written(lake, written, tmp_path / "written", format, options)
    job.schema = written.schema
    job.options |= {"cloudFiles.format": format, **options}
    selected = ["*", "_metadata.file_path", "_metadata.file_name", "_metadata.file_size", functions.input_file_name()]
    expected = from_sparks_own(job, format, options, selected)
    assert len(expected) == 200

    job.run(job.frame().select(*selected))
    assert kept(job) == expected

    # Rescue takes other readers, which must agree on files that have nothing to rescue.
    job.options |= {"rescuedDataColumn": "rescued", "filetide.stream": "rescuing"}
    job.checkpoint = tmp_path / "rescuing"
    job.batches.clear()
    job.run(job.frame().select(*selected))
    assert kept(job) == in_order(row | {"rescued": None} for row in expected)


@pytest.mark.parametrize(
    ("format", "files", "options"),
    [
        ("json", {"a.json": b'[{"id": 1,\n"note": "a"},\n{"id": 2}]'}, {"multiLine": True}),
        (
            "json",
            {"a.json.gz": gzip.compress(b"{id: 1}\n\n{id: 2}"), "empty.json": b""},
            {"allowUnquotedFieldNames": True},
        ),
        (
            "csv",
            {"a.csv": 'id,note\n1,"é\nb"\n2,NA\n'.encode("latin-1")},
            {"multiLine": True, "header": True, "encoding": "ISO-8859-1", "nullValue": "NA"},
        ),
        ("csv", {"a.csv": b"key,text\n#no\n1,a\n2,b\n"}, {"header": True, "comment": "#"}),
        ("json", {"a.json": b'{"id": 1}\n{\n{"id": 2}'}, {"mode": "DROPMALFORMED"}),
    ],
    ids=["json array", "gzip", "csv over lines", "other header", "dropping"],
)
def test_sparks_options_mean_what_they_do_in_spark(job, lake, tmp_path, format, files, options):
    lake.land(files)
    job.schema = "id int, note string"
    job.options |= {"cloudFiles.format": format, **options}
    expected = from_sparks_own(job, format, options)
    job.run()
    assert (kept(job), job.ids()) == (expected, [1, 2])
    assert set(lake.states().values()) == {"committed"}

    job.options |= {"rescuedDataColumn": "rescued", "filetide.stream": "rescuing"}
    job.checkpoint = tmp_path / "rescuing"
    job.batches.clear()
    job.run()
    assert kept(job) == in_order(row | {"rescued": None} for row in expected)


def test_binary_files_are_as_in_spark_and_an_empty_one_counts(job, lake):
    lake.land({"day=1/a.bin": b"\x00\xff", "day=2/b c.bin": b"x"})
    job.options |= {"cloudFiles.format": "binaryFile", "cloudFiles.partitionColumns": "day"}
    job.schema = job.frame().schema
    expected = from_sparks_own(job, "binaryFile", {})
    lake.land({"empty": b""})
    job.run()
    assert [row for row in kept(job) if row["length"]] == expected
    assert sorted(bytes(row["content"]) for row in kept(job)) == [b"", b"\x00\xff", b"x"]


@pytest.mark.parametrize("format", ["parquet", "orc"])
def test_reading_directly_gives_the_same_rows(job, lake, tmp_path, small_splits, format):
    written = job.spark.range(0, 200, 1, 1).selectExpr(*NESTED, "cast(id % 2 as int) as day")
    land_written(lake, written, tmp_path / "written", format, {})
    job.schema = written.schema
    job.options |= {"cloudFiles.format": format, "filetide.direct": True, "rescuedDataColumn": "rescued"}
    assert "Batched: true" in job.run()._jsq.explainInternal(False)
    assert kept(job) == in_order(row | {"rescued": None} for row in from_sparks_own(job, format, {}))
    assert job.ids() == list(range(200))


def test_a_stream_can_be_joined_and_aggregated(job, lake):
    job.schema = "id int"
    names = job.spark.sql("select 1 as id, 'pier' as name")
    for folder in ("a/", "b/"):
        lake.land_ids(1, 2, folder=folder)
        counts = job.frame().join(names, "id").groupBy("name").count()
        job.drain(counts.writeStream.outputMode("complete").foreachBatch(job.keep))
    assert job.batches == {0: [{"name": "pier", "count": 1}], 1: [{"name": "pier", "count": 2}]}


def test_both_executors_read_and_content_can_stay_unread(job, lake):
    lake.land_ids(1, 2)
    lake.stream().next()
    lake.bucket.delete("in/2.json")
    job.options |= {"cloudFiles.format": "binaryFile", "filetide.readContent": False}
    job.schema = "length long, content binary"
    seen = []

    def with_executor(rows):
        return [(row.length, row.content, os.getcwd()) for row in rows]

    job.drain(
        job.frame().writeStream.foreachBatch(
            lambda frame, _: seen.extend(frame.rdd.mapPartitions(with_executor).collect())
        )
    )
    assert [(length, content) for length, content, _ in seen] == [(10, None), (10, None)]
    assert len({directory for _, _, directory in seen}) == 2


def test_one_file_is_split_among_tasks(job, lake, small_splits):
    lake.land({"a.json": json_lines(*({"id": id} for id in range(1000)))})
    job.schema = "id int"
    job.run(job.frame().withColumn("task", functions.spark_partition_id()))
    assert job.ids() == list(range(1000))
    assert len({row["task"] for row in job.rows()}) == 3


def test_filters_and_columns_reach_the_reader(job, lake):
    content = io.BytesIO()
    places = [{"name": "pier", "depth": id} for id in range(100)]
    pq.write_table(pa.table({"id": range(100), "place": places}), content, row_group_size=10)
    lake.land({"day=1/a.parquet": content.getvalue(), "day=2/b.parquet": content.getvalue()})
    job.schema = "id long, place struct<name string, depth long>, day int"
    job.options["cloudFiles.format"] = "parquet"
    query = job.run(job.frame().where("id >= 95 and day = 1").select("id", "place.depth"))
    assert job.rows() == [{"id": id, "depth": id} for id in range(95, 100)]
    assert sum(progress["numInputRows"] for progress in query.recentProgress) == 10
    assert "ReadSchema: struct<id:bigint,place:struct<depth:bigint>>" in query._jsq.explainInternal(False)


def test_a_column_can_come_from_a_folder_in_one_file_and_from_the_content_in_another(job, lake):
    lake.land({"day=a%3Ab/1.json": json_lines({"id": 1}), "2.json": json_lines({"id": 2, "day": "c"})})
    job.schema = "day string, id int"
    job.run()
    assert job.rows() == [{"day": "a:b", "id": 1}, {"day": "c", "id": 2}]


@pytest.mark.on("folder", "s3")
def test_odd_names_are_read_or_parked(job, lake):
    names = [key.removeprefix("in/") for key in lake.bucket.odd_keys] + ["09:30.csv"]
    lake.land({name: b"%d" % id for id, name in enumerate(names)})
    job.schema = "id int"
    job.options |= {"cloudFiles.format": "csv", "filetide.sourceColumns": True, "filetide.includeHidden": True}
    job.run()
    beyond_hadoop = {name for name in names if {"", ".", ".."} & set(name.split("/"))}
    read = {row["id"]: row["_source_file"] for row in job.rows()}
    assert read == {id: lake.url(name) for id, name in enumerate(names) if name not in beyond_hadoop}
    assert job.errors().keys() == beyond_hadoop


def test_every_value_of_a_line_of_json_is_read(job, lake):
    lake.land({"a.json": b'{"id": 1, "x": 0}{"id": 2, "x": 0} {"id": 3}\n{"id": 4}', "bad.json": b'{"id": 5} oops'})
    job.schema = "id int"
    job.run(job.frame().where("id > 1"))
    assert job.ids() == [2, 3, 4]
    assert lake.states() == {"a.json": "committed", "bad.json": "parked"}


def test_a_header_that_names_the_schemas_columns_decides_their_order(job, lake):
    lake.land({"a.csv": b"note,ID,other\na,1,x\n", "b.csv": b"id\n2\n"})
    job.schema = "id int, note string"
    job.options |= {"cloudFiles.format": "csv", "header": True}
    job.run()
    assert job.rows() == [{"id": 1, "note": "a"}, {"id": 2, "note": None}]


def test_a_header_that_both_moves_and_renames_columns_is_parked(job, lake):
    lake.land({"renamed": b"id,remark\n1,a\n", "both": b"note,key\nb,2\n"})
    job.schema = "id string, note string"
    job.options |= {"cloudFiles.format": "csv", "header": True}
    job.run()
    assert job.rows() == [{"id": "1", "note": "a"}]
    assert "has `note` in another place than the schema, and lacks `id`" in job.errors()["both"]


def test_utf_16_is_read_with_its_encoding_and_multi_line(job, lake):
    lake.land({"a.csv": "id,note\r\n1,é\r\n".encode("utf-16")})
    job.options |= {"cloudFiles.format": "csv", "encoding": "UTF-16", "multiLine": True}
    job.run()
    assert job.rows() == [{"id": "1", "note": "é", "_rescued_data": None}]


def test_title_rows_and_decimal_commas(job, lake):
    lake.land({"a.csv": b"Tides\nid;height\n1;1,5\n"})
    job.options |= {
        "cloudFiles.format": "csv",
        "cloudFiles.inferColumnTypes": True,
        "sep": ";",
        "skipRows": 1,
        "filetide.decimalPoint": ",",
    }
    job.run()
    lake.land({"b.csv": b"Tides\nid;height\n2;1.000\n"})
    job.run()
    assert [row["height"] for row in job.rows()] == [1.5, None]
    assert job.rescued() == [None, {"height": "1.000"}]
