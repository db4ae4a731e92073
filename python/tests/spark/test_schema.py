"""Inference, hints, evolution and rescue."""

import io
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PySparkException

from support.lake import json_lines

SELF_DESCRIBING = ["parquet", "orc", "avro", pytest.param("xml", marks=pytest.mark.needs("xml"))]


def land_row(job, name: str, select: str) -> None:
    folder = job.checkpoint.parent / name
    writer = job.spark.sql(f"select {select}").write.option("rowTag", "row").option("header", True)
    writer.save(str(folder), job.options["cloudFiles.format"])
    (file,) = folder.glob("part-*")
    job.lake.land({name: file.read_bytes()})


def test_inferred_columns_are_strings_unless_types_or_hints_are_asked_for(job, lake, tmp_path):
    record = {"id": 1, "height": 1.5, "place": {"name": "pier", "depth": 3}, "tags": [1]}
    lake.land({"day=2026-03-14/a.json": json_lines(record), "_hidden.json": b'{"no": 1}', "bad.json.gz": b"{"})
    assert job.frame().schema.simpleString() == (
        "struct<height:string,id:string,place:string,tags:string,day:string,_rescued_data:string>"
    )
    job.options |= {
        "cloudFiles.schemaLocation": str(tmp_path / "typed"),
        "cloudFiles.inferColumnTypes": True,
        "cloudFiles.schemaHints": "place.depth decimal(4, 1), tags.element int, `a.b` map<string, int>",
    }
    assert job.frame().schema.simpleString() == (
        "struct<height:double,id:bigint,place:struct<depth:decimal(4,1),name:string>,tags:array<int>,day:date,"
        "a.b:map<string,int>,_rescued_data:string>"
    )
    job.run()
    assert job.rows() == [record | {"day": date(2026, 3, 14), "a.b": None, "_rescued_data": None}]
    assert [stream["name"] for stream in lake.call("GET", "streams")["streams"]] == ["sales"]


def test_a_new_column_stops_the_query_once_and_bad_files_are_parked(job, lake):
    job.options["cloudFiles.schemaHints"] = "id int"
    lake.land_ids(1)
    stale = job.frame()
    job.run(stale)
    lake.land({"a.json": json_lines({"id": 2, "new": 5}, {"id": "x"}), "bad.json": b'{"id": 3, "no": 1}\n{'})
    # A frame from before the change must stop again, and not drop the column.
    for frame in (job.frame(), stale):
        with pytest.raises(PySparkException, match=r"new fields in: new \("):
            job.run(frame)
    job.run()
    assert [(row["id"], row.get("new")) for row in job.rows()] == [(None, None), (1, None), (2, "5")]
    assert job.rescued() == [{"id": "x"}, None, None]
    assert lake.states() == {"1.json": "committed", "a.json": "committed", "bad.json": "parked"}


def test_a_new_nested_field_is_added_and_what_has_no_type_is_rescued(job, lake):
    job.options["cloudFiles.inferColumnTypes"] = True
    lake.land({"1.json": json_lines({"id": 1, "place": {"name": "pier"}})})
    job.frame()
    lake.land({"2.json": json_lines({"id": 2, "place": {"depth": 3}, "empty": {}})})
    with pytest.raises(PySparkException, match=r"new fields in: place\.depth \("):
        job.run()
    job.run()
    assert [row["place"] for row in job.rows()] == [{"name": "pier", "depth": None}, {"name": None, "depth": 3}]
    assert job.rescued() == [None, {"empty": {}}]


@pytest.mark.parametrize("format", ["csv", *SELF_DESCRIBING])
def test_other_formats_evolve_too(job, format):
    job.options |= {"cloudFiles.format": format, "rowTag": "row", "cloudFiles.schemaHints": "id long"}
    land_row(job, "a", "1 as id")
    job.frame()
    land_row(job, "b", "'x' as new, 2 as id")
    with pytest.raises(PySparkException, match="new fields in: new"):
        job.run()
    job.run()
    assert job.rows() == [{"id": 1, "new": None, "_rescued_data": None}, {"id": 2, "new": "x", "_rescued_data": None}]


def test_of_names_that_differ_in_case_one_is_a_column_and_the_other_is_rescued(job, lake):
    lake.land({"a.json": json_lines({"id": 1, "Note": "a"}, {"id": 2, "note": "b"})})
    job.run()
    assert [row["Note"] for row in job.rows()] == ["a", None]
    assert job.rescued() == [None, {"note": "b"}]


def test_csv_without_a_header_grows_by_position(job, lake):
    job.options |= {"cloudFiles.format": "csv", "header": False}
    lake.land({"a.csv": b"1\n"})
    job.frame()
    lake.land({"b.csv": b"2,x\n"})
    with pytest.raises(PySparkException, match="new fields in: _c1"):
        job.run()
    job.run()
    assert sorted(tuple(row.values()) for row in job.rows()) == [("1", None, None), ("2", "x", None)]


def test_an_ignored_csv_column_does_not_fill_an_inferred_one(job, lake):
    job.options |= {"cloudFiles.format": "csv", "cloudFiles.schemaEvolutionMode": "none"}
    lake.land({"a.csv": b"id,note\n1,a\n"})
    job.run()
    lake.land({"b.csv": b"id,depth\n2,9\n"})
    job.run()
    assert job.rows() == [{"id": "1", "note": "a"}, {"id": "2", "note": None}]


def test_fail_on_new_columns_holds_until_the_schema_has_them(job, lake):
    lake.land({"a.json": json_lines({"id": 1, "new": "x"})})
    job.schema = "id int"
    job.options["cloudFiles.schemaEvolutionMode"] = "failOnNewColumns"
    with pytest.raises(PySparkException, match="new fields in: new"):
        job.run()
    job.schema = "id int, new string"
    job.run()
    assert job.rows() == [{"id": 1, "new": "x"}]


def test_json_that_does_not_fit_is_rescued_at_any_depth_as_it_was_written(job, lake):
    lines = [
        b'{"id": 1, "tiny": 200, "ID": 7, "id": 8, "text": 1.10, "big": 12345678901234567890.123456789012345}',
        b'{"id": 2, "place": {"depth": "deep", "new": [1]}, "tags": [1, "x", {"a": 1}], "counts": {"a": 1, "b": true}}',
        b'{"id": 3, "place": 5, "tags": {}, "tiny": "", "text": {"a": 1e400}}',
    ]
    lake.land({"a.json": b"\n".join(lines)})
    job.schema = "id int, tiny byte, text string, place struct<depth int>, tags array<int>, counts map<string, int>"
    job.options["cloudFiles.schemaEvolutionMode"] = "rescue"
    job.run()
    first, second, third = job.rows()
    assert (first["text"], first["tiny"], third["text"]) == ("1.10", None, '{"a":1e400}')
    assert '"big":12345678901234567890.123456789012345' in first["_rescued_data"]
    assert (second["tags"], second["counts"]) == ([1, None, None], {"a": 1, "b": None})
    assert job.rescued() == [
        {"tiny": 200, "ID": 7, "id": 8, "big": 12345678901234567890.123456789012345},
        {"place": {"depth": "deep", "new": [1]}, "tags": {"1": "x", "2": {"a": 1}}, "counts": {"b": True}},
        {"place": 5, "tags": {}, "tiny": ""},
    ]


def test_csv_that_does_not_fit_is_rescued(job, lake):
    lake.land({"a.csv": b"height,id,new\nlow,1,x\n2.5,2,,more\n"})
    job.schema = "id int, height double, _rescued_data string"
    job.options |= {"cloudFiles.format": "csv", "header": True}
    job.run()
    assert [row["height"] for row in job.rows()] == [None, 2.5]
    assert job.rescued() == [{"height": "low", "new": "x"}, {"_c3": "more"}]


def test_typed_values_are_converted_where_nothing_is_lost_and_else_rescued(job, lake):
    content = io.BytesIO()
    places = [{"depth": 2.0, "name": "pier"}, {"depth": 2.5, "name": None}]
    pq.write_table(pa.table({"id": [1, 2], "count": [5, 1 << 40], "place": places, "tags": ["a", None]}), content)
    lake.land({"a.parquet": content.getvalue()})
    job.schema = "id int, count int, place struct<depth int>, tags array<string>, _rescued_data string"
    job.options["cloudFiles.format"] = "parquet"
    job.run()
    assert [(row["count"], row["place"]["depth"]) for row in job.rows()] == [(5, 2), (None, None)]
    assert job.rescued() == [{"place": {"name": "pier"}, "tags": "a"}, {"count": 1 << 40, "place": {"depth": 2.5}}]


@pytest.mark.parametrize("format", ["json", "csv", *SELF_DESCRIBING])
def test_with_nowhere_to_rescue_a_value_its_file_is_parked_and_no_null_is_written(job, format):
    job.schema = "id int"
    job.options |= {"cloudFiles.format": format, "rowTag": "row", "header": True, "mode": "PERMISSIVE"}
    land_row(job, "good", "1 as id")
    land_row(job, "bad", "'x' as id")
    job.run()
    assert job.rows() == [{"id": 1}]
    assert job.lake.states() == {"good": "committed", "bad": "parked"}


@pytest.mark.parametrize(
    ("schema", "options", "kept"),
    [
        ("id int, _corrupt_record string", {}, "{"),
        ("id int, _rescued_data string", {"mode": "PERMISSIVE"}, '{"_corrupt_record":"{","_file_path":'),
    ],
)
def test_a_malformed_line_can_be_kept_in_a_column(job, lake, schema, options, kept):
    lake.land({"a.json": b'{"id": 1}\n{'})
    job.schema = schema
    job.options |= options
    job.run()
    malformed, good = (tuple(row.values()) for row in job.rows())
    assert good == (1, None)
    assert malformed[0] is None
    assert malformed[1].startswith(kept)
