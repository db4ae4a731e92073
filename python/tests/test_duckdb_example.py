"""examples/duckdb_load.py"""

import runpy
from pathlib import Path

import duckdb
import pytest

from filetide import Batch

main = runpy.run_path(str(Path(__file__).parents[1] / "examples/duckdb_load.py"))["main"]


def reading(height: object) -> bytes:
    return f"station,time,height_m\nnorth-pier,2026-03-14T03:12:00Z,{height}\n".encode()


def heights(database: str) -> list[float]:
    with duckdb.connect(database) as connection:
        return [height for (height,) in connection.execute("SELECT height_m FROM tides ORDER BY 1").fetchall()]


def test_each_file_loads_once_when_the_loader_dies_before_it_commits_the_batch(lake, tmp_path, monkeypatch):
    database = str(tmp_path / "tides.duckdb")
    lake.land({"a[1].csv": reading(1), "a1.csv": reading(2), "bad.csv": reading("high"), "z.csv": reading(3)})
    with monkeypatch.context() as patch:
        patch.delattr(Batch, "commit")
        with pytest.raises(AttributeError, match="commit"):
            main(lake.path, database)
    assert heights(database) == [1, 2, 3]

    main(lake.path, database)
    assert heights(database) == [1, 2, 3]
    assert [name for name, state in lake.states("tides").items() if state != "committed"] == ["bad.csv"]


def test_a_rewritten_file_replaces_its_rows_unless_it_is_unreadable(lake, tmp_path):
    database = str(tmp_path / "tides.duckdb")
    lake.land({"a.csv": reading(1), "b.csv": reading(2)})
    main(lake.path, database)
    lake.land({"a.csv": reading(10), "b.csv": reading("high")})
    main(lake.path, database)
    assert heights(database) == [2, 10]


@pytest.mark.on("folder", "s3")
def test_a_name_that_is_used_again_keeps_its_earlier_days(lake, tmp_path):
    database = str(tmp_path / "tides.duckdb")
    lake.land({"a.csv": reading(1)})
    main(lake.path, database)
    lake.remove("a.csv")
    lake.land({"a.csv": reading(1)})
    main(lake.path, database)
    assert heights(database) == [1, 1]
    lake.land({"a.csv": reading(20)})
    main(lake.path, database)
    assert heights(database) == [1, 20]


def test_a_rebuilt_service_repeats_nothing(lake, tmp_path):
    database = str(tmp_path / "tides.duckdb")
    lake.land({"a.csv": reading(1), "b.csv": reading(2)})
    main(lake.path, database)
    lake.lose_disk()
    lake.bucket.append("in/b.csv", b"north-pier,2026-03-14T04:12:00Z,3\n")
    lake.start()
    main(lake.path, database)
    assert heights(database) == [1, 2, 3]
