"""What the Delta loader makes of files."""

import gzip
import json
import shutil
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

import filetide
from filetide.delta import load
from filetide.delta.table import _address
from filetide.storage import Denied, Storage
from support.lake import json_lines
from support.tables import column, drain, rows


def types(table) -> dict[str, str]:
    fields = pa.schema(DeltaTable(table).schema().to_arrow())
    return {field.name: str(field.type) for field in fields if not field.name.startswith("_")}


@pytest.mark.on("folder", "s3", "azure", "gcs")
def test_rows_carry_their_file_and_version_and_load_once(lake, table):
    lake.land({"a[1].csv": b"id\n1\n", "a1.csv": b"id\n2\n", "it's.csv.gz": gzip.compress(b"id\n3\n")})
    assert drain(lake.stream(), table, "csv").rows == 3
    assert drain(lake.stream(), table, "csv").rows == 0
    assert column(table) == [1, 2, 3]
    sources = {(row["_source_file"], row["_source_version"]) for row in rows(table)}
    assert sources == {(file.url, file.version) for file in lake.client.files(lake.path)}


@pytest.mark.on("s3", "azure")
def test_the_table_can_be_in_the_bucket(lake):
    table = lake.bucket.url("tables/sales")
    for id in (1, 2):
        lake.land_ids(id)
        drain(lake.stream(), table)
    url, options = _address(table, {})
    assert column(DeltaTable(url, storage_options=options)) == [1, 2]


def test_parquet_text_and_binary(lake, tmp_path):
    pq.write_table(pa.table({"id": [1], "tags": [["a"]]}), tmp_path / "a.parquet")
    lake.land({"a.parquet": (tmp_path / "a.parquet").read_bytes(), "a.text": b"x\ny\n", "a.binary": b"\xff\0"})
    for format, name, values in [("parquet", "tags", [["a"]]), ("text", "value", ["x", "y"])]:
        drain(lake.stream(format, glob=f"*.{format}"), tmp_path / format, format)
        assert column(tmp_path / format, name) == values
    drain(lake.stream(glob="*.binary"), tmp_path / "binary", "binary")
    (row,) = rows(tmp_path / "binary", "path")
    assert (row["path"], row["length"], row["content"]) == (lake.url("a.binary"), 2, b"\xff\0")


def test_types_are_kept_new_columns_are_added_and_misfits_are_rescued(lake, table):
    lake.land({"a.json": json_lines({"id": 1, "size": 5, "user": {"name": "a"}})})
    drain(lake.stream(), table)
    lake.land({"b.json": json_lines({"id": 2, "size": "large", "user": {"age": 3}, "unit price": 1.5})})
    assert drain(lake.stream(), table).rescued_rows == 1
    assert [(row["size"], row["user"], row["unit price"], row["_rescued_data"]) for row in rows(table)] == [
        (5, {"name": "a", "age": None}, None, None),
        (None, {"name": None, "age": 3}, 1.5, '{"size":"large"}'),
    ]


def test_a_given_schema_can_be_kept_as_it_is(lake, table):
    lake.land({"day=2026-03-14/a.json": json_lines({"id": 1, "note": "n"})})
    drain(lake.stream(), table, schema="id int, day date", new_columns="rescue", partition_by=["day"])
    assert types(table) == {"id": "int32", "day": "date32[day]"}
    assert DeltaTable(table).metadata().partition_columns == ["day"]
    assert (rows(table)[0]["day"], rows(table)[0]["_rescued_data"]) == (date(2026, 3, 14), '{"note":"n"}')


def test_an_existing_tables_schema_wins(lake, table):
    schema = pa.schema([pa.field("id", pa.int32(), nullable=False), ("zip", pa.string())])
    write_deltalake(table, pa.table({"id": [0], "zip": ["x"]}, schema))
    lake.land({"a.csv": b"ID,zip\n1,12345\n", "no-id.csv": b"ID,zip\n,1\n"})
    drain(lake.stream(), table, "csv", schema="id string")
    assert types(table) == {"id": "int32", "zip": "string"}
    assert column(table, "zip") == ["12345", "x"]
    (parked,) = lake.stream().files("parked")
    assert "NOT NULL" in parked["error"]


def test_an_unreadable_file_is_parked_whole_and_loads_when_retried(lake, table):
    lake.land({"a.csv": b"id,v\n1,a\n", "b.csv": b"id;v\n2;b\n", "c.csv": b"id,v\n" + b"3,c\n" * 20_000 + b"3,c,c\n"})
    stream = lake.stream()
    assert drain(stream, table, "csv").parked == 2
    assert column(table) == [1]
    errors = {file["url"]: file["error"] for file in stream.files("parked")}
    assert "delimiter" in errors[lake.url("b.csv")]
    assert "line 20002" in errors[lake.url("c.csv")]

    stream.retry([lake.url("b.csv")])
    drain(stream, table, "csv", delimiter=";")
    assert column(table) == [1, 2]


@pytest.mark.parametrize(("format", "good", "bad"), [("json", b'{"id": %d}', b"{"), ("csv", b"id\n%d", b"id\n1,2")])
def test_small_files_keep_their_own_rows_folders_and_rescued_lines(lake, table, format, good, bad):
    lake.land({"n=1/a": good % 1, "n=2/bad": bad, "n=3/c": good % 3, "d": good % 4})
    drain(lake.stream(), table, format, malformed="rescue")
    assert [
        (row["id"], row["n"], row["_source_file"], row["_rescued_data"] is not None) for row in rows(table, "n")
    ] == [
        (1, 1, lake.url("n=1/a"), False),
        (None, 2, lake.url("n=2/bad"), True),
        (3, 3, lake.url("n=3/c"), False),
        (4, None, lake.url("d"), False),
    ]


def test_files_without_rows_do_not_fix_the_schema(lake, table):
    lake.land({"empty.json": b"", "bad.json": b"{", "none.json": b"[]"})
    drain(lake.stream(), table)
    lake.land_ids(1)
    drain(lake.stream(), table)
    assert column(table) == [1]


def test_a_rewritten_file_replaces_its_rows(lake, table):
    stream = lake.stream(allow_overwrites=True)
    lake.land({"it's.json": json_lines({"id": 1}, {"id": 2}), "b.json": json_lines({"id": 3})})
    drain(stream, table)
    lake.land({"it's.json": json_lines({"id": 4, "new": True}), "c.json": json_lines({"id": 5})})
    drain(stream, table)
    assert [(row["id"], row["new"]) for row in rows(table)] == [(3, None), (4, True), (5, None)]
    lake.land({"it's.json": b"[]", "b.json": b"{"})
    drain(stream, table)
    assert column(table) == [3, 5]


def test_a_replay_rebuilds_a_lost_table_and_doubles_nothing(lake, table):
    lake.land_ids(1, 2)
    drain(lake.stream(), table)
    shutil.rmtree(table)
    for _ in range(2):
        lake.call("POST", "streams/sales/replay", {})
        assert drain(lake.stream(), table).files == 2
        assert column(table) == [1, 2]


def test_a_file_that_changes_after_its_batch_is_planned_is_not_read_by_mistake(lake, table):
    lake.land_ids(1, 2, 3)
    stream = lake.stream()
    stream.next().batch.release()
    lake.land({"1.json": json_lines({"id": 10})})
    lake.bucket.delete("in/2.json")
    done = drain(stream, table)
    assert (done.superseded, done.missing) == (1, 1)
    drain(stream, table)
    assert column(table) == [3, 10]


def test_two_streams_share_a_table(lake, table):
    for id in range(4):
        lake.land_ids(id, folder=f"{id % 2}/")
        drain(lake.client.stream(f"s{id % 2}", lake.url(f"{id % 2}/")), table)
    assert column(table) == [0, 1, 2, 3]


def test_it_runs_until_stopped_and_reports_progress(lake, table):
    class Enough(Exception):
        pass

    def land_another(progress):
        if progress.rows == 3:
            raise Enough
        lake.land_ids(progress.rows)

    lake.land_ids(0)
    with pytest.raises(Enough):
        load(lake.stream(), table, format="json", progress=land_another)
    assert column(table) == [0, 1, 2]


def test_a_batch_too_large_for_one_download_loads_in_parts(lake, table, monkeypatch):
    monkeypatch.setattr("filetide.delta.downloads._GROUP_BYTES", 25)
    monkeypatch.setattr("filetide.delta.downloads._MEMORY_BYTES", 0)
    lake.land_ids(*range(5))
    assert drain(lake.stream(), table).batches == 1
    assert column(table) == list(range(5))
    assert DeltaTable(table).version() == 3


def test_a_table_under_the_source_is_refused(lake, tmp_path):
    (tmp_path / "link").symlink_to(lake.bucket.path / "in")
    for table in (lake.url("table"), tmp_path / "link/table"):
        with pytest.raises(ValueError, match="under the source path"):
            drain(lake.stream(), table)


def test_a_volume_is_resolved(own_client, bucket, table):
    bucket.put("in/team=sales/day=1/a.json", json_lines({"id": 1}))
    own_client.reconcile("inbox")
    stream = own_client.stream("sales", "/Volumes/main/sales/landing/")
    with pytest.raises(ValueError, match="under the source path"):
        drain(stream, bucket.url("in/team=sales/table"))
    drain(stream, table)
    assert list(types(table)) == ["id", "day"]


def test_a_stream_with_several_batches_in_flight_is_refused(lake, table):
    with pytest.raises(ValueError, match="max_in_flight=1"):
        drain(lake.stream(max_in_flight=2), table)


def test_a_folder_that_is_not_mounted_stops_the_loader_and_loses_nothing(lake, table):
    lake.land_ids(1)
    stream = lake.stream()
    stream.next().batch.release()
    inbox, elsewhere = lake.bucket.path / "in", lake.bucket.path / "elsewhere"
    inbox.rename(elsewhere)
    with pytest.raises(filetide.FiletideError, match="does not exist on this machine"):
        drain(stream, table)
    elsewhere.rename(inbox)
    drain(stream, table)
    assert column(table) == [1]


def test_a_refused_file_is_parked_unless_all_are(lake, table, monkeypatch):
    download, readable = Storage.download, set()

    def guarded(storage, file, sink):
        if file.key not in readable:
            raise Denied("access denied")
        download(storage, file, sink)

    monkeypatch.setattr(Storage, "download", guarded)
    lake.land_ids(1, 2)
    with pytest.raises(Denied, match="nothing was parked"):
        drain(lake.stream(), table)
    readable.add("1.json")
    drain(lake.stream(), table)
    assert lake.states() == {"1.json": "committed", "2.json": "parked"}


def test_a_files_own_source_column_is_rescued(lake, table):
    lake.land({"a.json": json_lines({"id": 1, "_source_file": "theirs"})})
    drain(lake.stream(), table)
    (row,) = rows(table)
    assert (row["_source_file"], json.loads(row["_rescued_data"])) == (lake.url("a.json"), {"_source_file": "theirs"})
