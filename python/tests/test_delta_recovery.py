"""Each row once, whatever happens to the loader or to the service."""

import itertools

import pytest

from filetide.delta.table import Table
from support.crash import killed_at
from support.lake import json_lines
from support.tables import column, drain


@pytest.mark.on("folder", "s3", "azure")
def test_killed_at_every_step(lake, tmp_path):
    lake.land({"a.json": json_lines({"id": 1}, {"id": 2}), "bad.json": b"{"})
    lake.land({"c.json": json_lines({"id": 3, "new": True})})
    for step in itertools.count():
        stream, table = lake.stream(f"s{step}", max_files_per_batch=2), str(tmp_path / f"table{step}")
        killed = killed_at(step, lake.worker_env, stream.name, table)
        drain(stream, table)
        assert column(table) == [1, 2, 3], f"step {step}"
        assert lake.states(stream.name) == {"a.json": "committed", "bad.json": "parked", "c.json": "committed"}
        if not killed:
            break
    assert step > 25


def test_killed_at_every_step_of_a_batch_that_adds_and_replaces(lake, table):
    stream = lake.stream(allow_overwrites=True)
    lake.land({"same.json": json_lines({"id": -1})})
    drain(stream, table)
    for step in itertools.count():
        lake.land({"same.json": json_lines({"id": 1000 + step}), f"{step}.json": json_lines({"id": step})})
        killed = killed_at(step, lake.worker_env, stream.name, str(table))
        drain(stream, table)
        assert column(table) == [*range(step + 1), 1000 + step]
        if not killed:
            break
    assert step > 20


@pytest.mark.parametrize("moment", ["create", "write"])
def test_a_second_loader_overtakes_the_first(lake, table, monkeypatch, moment):
    lake.land_ids(1, 2, 3)
    original = getattr(Table, moment)

    def overtaken(*arguments):
        monkeypatch.setattr(Table, moment, original)
        drain(lake.stream(max_files_per_batch=2), table)
        original(*arguments)

    monkeypatch.setattr(Table, moment, overtaken)
    assert drain(lake.stream(max_files_per_batch=2), table).rows == 0
    assert column(table) == [1, 2, 3]
    lake.land_ids(4)
    drain(lake.stream(), table)
    assert column(table) == [1, 2, 3, 4]


@pytest.mark.on("folder", "s3")
@pytest.mark.parametrize("batch_in_flight", [False, True])
def test_the_restore_drill(lake, table, batch_in_flight):
    stream = lake.stream(max_files_per_batch=2)
    lake.land_ids(1, 2, 3)
    drain(stream, table)
    lake.land_ids(4)
    if batch_in_flight:
        stream.next()
    lake.back_up()

    lake.land_ids(5, 6, 7)
    drain(stream, table)
    lake.land_ids(8)
    lake.lose_disk()
    lake.bucket.put("in/0.json", json_lines({"id": 0}))
    lake.restore()
    lake.start()

    done = drain(stream, table)
    assert column(table) == list(range(9))
    assert (done.files, done.already_loaded) == (2, 4)


def test_a_service_rebuilt_from_nothing(lake, table):
    options = {"max_files_per_batch": 2, "allow_overwrites": True}
    lake.land_ids(2, 4, 6)
    drain(lake.stream(**options), table)
    lake.lose_disk()
    for name, id in [(1, 1), (4, 40), (5, 5), (7, 7)]:
        lake.bucket.put(f"in/{name}.json", json_lines({"id": id}))
    lake.start()
    drain(lake.stream(**options), table)
    assert column(table) == [1, 2, 5, 6, 7, 40]


def test_a_stream_that_is_made_again_or_renamed_repeats_nothing(lake, table):
    lake.land_ids(1)
    drain(lake.stream(), table)
    lake.stream().delete()
    for id, name in [(2, "sales"), (3, "renamed")]:
        lake.land_ids(id)
        drain(lake.stream(name), table)
    assert column(table) == [1, 2, 3]


def test_the_tables_rows_are_not_searched_while_batches_follow_each_other(lake, table, monkeypatch):
    searched = []
    monkeypatch.setattr("filetide.delta.table._query", lambda _, query: searched.append(query))
    for id in (1, 2):
        lake.land_ids(id)
        drain(lake.stream(), table)
        lake.stop()
        lake.start()
    assert (column(table), searched) == ([1, 2], [])
