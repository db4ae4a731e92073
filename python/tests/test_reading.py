"""From a file's bytes to rows, without a service."""

import bz2
import gzip
import io
import json
import lzma
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from filetide import File
from filetide.reading import Reader, ReadOptions
from filetide.reading.ddl import parse_schema
from filetide.storage import Unreadable

NOW = datetime(2026, 3, 14, tzinfo=UTC)
TIDES = [{"station": "north-pier", "height": 4.31}, {"station": "marée", "height": 0.5}]
TIDES_CSV = "station,height\nnorth-pier,4.31\nmarée,0.5\n"
TIDES_JSON = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in TIDES)


def read_table(content: str | bytes, name: str, schema: str = "", **options) -> pa.Table:
    """Reads into `schema`, or else into an inferred one. The name's first suffix is the format."""
    content = content.encode() if isinstance(content, str) else content
    file = File(url=f"s3://b/in/{name}", key=name, size=len(content), version="1", modified_at=NOW, discovered_at=NOW)
    reader = Reader(ReadOptions(format=name.split(".")[1], **options), "s3://b/in/", provenance=())
    known = list(parse_schema(schema))
    chunks = list(reader.chunks(file, io.BytesIO(content), known))
    target = pa.schema([*(known or reader.grown([], reader.survey(chunks, []))), ("_rescued_data", pa.string())])
    return pa.Table.from_batches([reader.rows([(file, chunk)], target) for chunk in chunks], target)


def read(*arguments, **options) -> list[dict]:
    """The rows, with `rescued` only where something was."""
    rows = read_table(*arguments, **options).to_pylist()
    for row in rows:
        if rescued := row.pop("_rescued_data"):
            row["rescued"] = json.loads(rescued, parse_float=Decimal)
    return rows


def parquet(table: pa.Table, **options) -> bytes:
    sink = io.BytesIO()
    pq.write_table(table, sink, **options)
    return sink.getvalue()


def arrow_compress(codec: str):
    return lambda content: pa.compress(content, codec, asbytes=True)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TIDES_CSV, {}),
        ("\ufeff" + TIDES_CSV, {}),
        (TIDES_CSV.replace("\n", "\r\n"), {}),
        (TIDES_CSV.replace("\n", "\r"), {}),
        (TIDES_CSV.rstrip(), {}),
        (TIDES_CSV.replace("\n", "\n\n,\n"), {}),
        (TIDES_CSV.replace("\n", ",,\n"), {}),
        (TIDES_CSV.replace(",", ", "), {}),
        (TIDES_CSV.replace("north-pier,4.31", '"north-pier","4.31"'), {}),
        (TIDES_CSV.replace(",", ";").replace(".", ","), {"delimiter": ";", "decimal_point": ","}),
        (TIDES_CSV.encode("utf-16"), {"encoding": "utf-16"}),
        (TIDES_CSV.encode("cp1252"), {"encoding": "cp1252"}),
        ("Tides of March\n\n" + TIDES_CSV, {"skip_rows": 1}),
        ("# exported\n" + TIDES_CSV, {"comment": "#"}),
        (TIDES_CSV.partition("\n")[2], {"header": False, "schema": "station string, height double"}),
    ],
)
def test_csv_as_people_save_it(content, options):
    assert read(content, "a.csv", **options) == TIDES


@pytest.mark.parametrize(
    "content",
    [
        TIDES_JSON,
        "\ufeff" + TIDES_JSON.replace("\n", "\r\n\r\n"),
        TIDES_JSON.replace("\n", ""),
        json.dumps(TIDES),
        json.dumps(TIDES, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in TIDES),
    ],
)
def test_json_as_people_save_it(content):
    assert read(content, "a.json") == TIDES


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        (TIDES_CSV.replace(",", ";"), "a.csv", "separated by ';'.*delimiter"),
        (TIDES_CSV.replace(",", "\t"), "a.csv", r"separated by '\\t'.*delimiter"),
        ("sep=;\n" + TIDES_CSV, "a.csv", "declares a separator.*skip_rows"),
        ("Tides,\n" + TIDES_CSV, "a.csv", "looks like a title.*skip_rows"),
        ("Tides\n" + TIDES_CSV, "a.csv", "line 2 has 2 fields where 1.*skip_rows"),
        (TIDES_CSV + "a,1,2\n", "a.csv", "line 4 has 3 fields.*malformed=rescue"),
        (TIDES_CSV + '"open,1\n', "a.csv", "line 4.*quote"),
        (TIDES_CSV.encode("cp1252"), "a.csv", "not utf-8.*encoding"),
        (TIDES_CSV.encode("utf-16"), "a.csv", "not utf-8.*encoding"),
        (TIDES_CSV.replace("é", "e").encode("utf-16-le"), "a.csv", "NUL.*encoding"),
        (b"PK", "a.csv.xlsx", "xlsx file is not csv"),
        (TIDES_JSON + '{"station": ', "a.json", "invalid JSON at line 3.*malformed=rescue"),
        (TIDES_CSV, "a.json", "line 1: expected an object.*format"),
        (json.dumps(TIDES)[:-1], "a.json", "end of the array"),
        ('{"a":' * 5000, "a.json", "cannot read the file as json"),
        (gzip.compress(TIDES_JSON.encode(), mtime=0)[:-9], "a.json.gz", "cannot read the file as json"),
        (gzip.compress(TIDES_JSON.encode(), mtime=0), "a.json", "compressed file needs its suffix"),
        (TIDES_JSON, "a.json.zst", "cannot read the file as json"),
        (TIDES_JSON, "a.parquet", "cannot read the file as parquet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unreadable_file_names_the_cause_and_the_option(content, name, message):
    with pytest.raises(Unreadable, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", gzip.compress),
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", arrow_compress("zstd")),
        ("lz4", arrow_compress("lz4")),
    ],
)
def test_compressed_files_are_read_to_their_last_member(suffix, compress):
    assert read(compress(TIDES_JSON.encode()) * 2, f"a.json.{suffix}") == TIDES * 2


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.text"])
def test_an_empty_file_has_no_rows(name):
    assert read(b"", name) == []


def test_csv_types_are_inferred_only_where_nothing_is_lost():
    content = (
        "count,zip,phone,huge,flag,day,instant,clock,slashed\n"
        "12,01234,+4412,123456789012345678901,TRUE,2026-03-14,2026-03-14T01:00:00+01:00,2026-03-14 01:00,01/02/2026\n"
    )
    assert read(content, "a.csv") == [
        {
            "count": 12,
            "zip": "01234",
            "phone": "+4412",
            "huge": "123456789012345678901",
            "flag": True,
            "day": date(2026, 3, 14),
            "instant": NOW,
            "clock": "2026-03-14 01:00",
            "slashed": "01/02/2026",
        }
    ]


def test_csv_keeps_line_breaks_in_quotes_and_columns_of_one_name():
    assert read('a,A,\n"x\r\n""y""",2,3\n', "a.csv") == [{"a": 'x\r\n"y"', "A_2": 2, "_c2": 3}]


@pytest.mark.parametrize(
    ("kind", "original", "value"),
    [
        ("bigint", '"many"', None),
        ("bigint", "1.5", None),
        ("bigint", "true", None),
        ("bigint", "9223372036854775808", None),
        ("bigint", '"007"', 7),
        ("tinyint", "128", None),
        ("double", "9007199254740993", 9007199254740992.0),
        ("double", "1e999", None),
        ("double", '"1,234.5"', None),
        ("decimal(4,2)", "1.005", None),
        ("boolean", "1", None),
        ("date", '"2026-02-30"', None),
        ("date", '"2026-03-14T10:00:00"', None),
        ("timestamp", '"14/03/2026"', None),
        ("timestamp", '"2026-03-14T00:00:00.000000001Z"', NOW),
        ("timestamp_ntz", '"2026-03-14T00:00:00Z"', None),
        ("array<int>", '[1,"x"]', [1, None]),
        ("array<int>", "1", None),
        ("map<int,int>", '{"x":1}', None),
        ("struct<a:int>", "[1]", None),
    ],
)
def test_a_value_that_does_not_fit_is_rescued(kind, original, value):
    rescued = {"v": json.loads(original, parse_float=Decimal)}
    assert read(f'{{"v": {original}}}', "a.json", f"v {kind}") == [{"v": value, "rescued": rescued}]


@pytest.mark.parametrize(
    ("kind", "original", "value"),
    [
        ("bigint", '"12"', 12),
        ("bigint", "12.0", 12),
        ("decimal(30,2)", "12345678901234567890.25", Decimal("12345678901234567890.25")),
        ("string", '{"a": [1.10]}', '{"a":[1.10]}'),
        ("string", '"\\ud83c"', "\\ud83c"),
        ("timestamp", '"2026-03-14 00:00"', NOW),
        ("map<string,int>", '{"x":1}', [("x", 1)]),
    ],
)
def test_a_value_takes_its_columns_type(kind, original, value):
    assert read(f'{{"v": {original}}}', "a.json", f"v {kind}") == [{"v": value}]


def test_fields_without_a_column_are_rescued_at_any_depth():
    content = '{"ID": 1, "user": {"age": 3, "name": "a"}, "note": "n"}\n{"id": 2, "Id": 3}'
    assert read(content, "a.json", "id int, user struct<age:int>") == [
        {"id": 1, "user": {"age": 3}, "rescued": {"user": {"name": "a"}, "note": "n"}},
        {"id": 2, "user": None, "rescued": {"Id": 3}},
    ]


@pytest.mark.parametrize(("content", "name"), [('{"id":1}\n1,2\n{"id":3}', "a.json"), ("id\n1\n1,2\n3", "a.csv")])
def test_malformed_lines_can_be_rescued(content, name):
    corrupt = {"id": None, "rescued": {"_corrupt_record": "1,2"}}
    assert read(content, name, malformed="rescue") == [{"id": 1}, corrupt, {"id": 3}]


def test_a_time_that_the_clocks_repeat_is_not_guessed():
    rows = read("at\n2026-03-14 01:00\n2026-10-25 02:30\n", "a.csv", "at timestamp", time_zone="Europe/Paris")
    assert rows == [{"at": NOW}, {"at": None, "rescued": {"at": "2026-10-25 02:30"}}]


def test_hints_override_inference_and_add_columns():
    table = read_table('{"id": 1, "user": {"age": 2}}', "a.json", schema_hints="id string, user.age int, day date")
    assert table.schema == parse_schema("id string, user struct<age:int>, day date, _rescued_data string")


def test_folders_become_columns():
    name = "day=2026-03-14/city=S%C3%A8te/zone=__HIVE_DEFAULT_PARTITION__/a.json"
    assert read('{"id": 1}', name) == [{"id": 1, "day": date(2026, 3, 14), "city": "Sète", "zone": None}]
    assert read('{"id": 1}', name, partition_columns=["city"]) == [{"id": 1, "city": "Sète"}]


@pytest.mark.parametrize("spell", [json.dumps, lambda rows: "\n".join(map(json.dumps, rows))], ids=["array", "lines"])
def test_json_is_the_same_wherever_a_block_ends(spell, monkeypatch):
    rows = [{"id": id, "text": '🌊"' * id, "size": -1.5e-3 * id, "ok": id % 2 == 0} for id in range(1, 40)]
    for block in range(1, 60):
        monkeypatch.setattr("filetide.reading.json_format._BLOCK_CHARACTERS", block)
        assert read(spell(rows), "a.json") == rows


def test_a_large_file_comes_in_chunks_that_all_count_for_the_schema():
    table = read_table("v\n" + "1\n" * 25_000 + "x\n", "a.csv")
    assert table["v"].num_chunks > 1
    assert table["v"].to_pylist() == ["1"] * 25_000 + ["x"]


def test_parquet_types_become_the_nearest_that_tables_have():
    source = pa.table(
        {
            "big": pa.array([2**64 - 1], pa.uint64()),
            "kind": pa.array(["a"]).dictionary_encode(),
            "at": pa.array([NOW], pa.timestamp("ns", "Europe/Paris")),
            "tags": pa.array([["x"]], pa.large_list(pa.large_string())),
        }
    )
    assert read(parquet(source), "a.parquet") == [{"big": 2**64 - 1, "kind": "a", "at": NOW, "tags": ["x"]}]


def test_parquet_values_that_do_not_fit_are_rescued():
    content = parquet(pa.table({"id": [1, 2**40], "extra": [None, "x"]}))
    assert read(content, "a.parquet", "id int") == [{"id": 1}, {"id": None, "rescued": {"id": 2**40, "extra": "x"}}]


def test_sparks_old_timestamps_are_instants():
    content = parquet(pa.table({"at": [NOW]}), use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(content, "a.parquet") == [{"at": NOW}]


def test_text_and_binary():
    assert read("a\r\n\nb", "a.text") == [{"value": "a"}, {"value": ""}, {"value": "b"}]
    assert read("a\r\nb", "a.text", whole_text=True) == [{"value": "a\r\nb"}]
    assert read(b"\xff", "a.binary.gz") == [
        {"path": "s3://b/in/a.binary.gz", "modificationTime": NOW, "length": 1, "content": b"\xff"}
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "avro"}, "format must be one of json"),
        ({"delimiter": "||"}, "delimiter must be one character"),
        ({"encoding": "klingon"}, "encoding must be"),
        ({"time_zone": "Mars"}, "time_zone must be"),
        ({"partition_columns": "day"}, "a list of names"),
        ({"schema_hints": "id number"}, "expected a type.*'number'"),
        ({"schema_hints": "tags array<int"}, "expected '>'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ReadOptions(**{"format": "csv", **options})
