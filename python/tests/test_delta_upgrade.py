"""Tables that filetide 0.1 wrote, whose rows have only a URL and a version."""

import os

import pytest
from deltalake import DeltaTable

from harness import service
from support.lake import ids
from support.old import OLD_BINARY, load_as_old
from support.tables import column, drain

NEW_BINARY = service.BINARY


@pytest.fixture(autouse=True)
def _start_with_the_old_binary(monkeypatch):
    monkeypatch.setattr(service, "BINARY", OLD_BINARY)


def upgrade(lake, *, keep_data: bool = True):
    lake.stop()
    if not keep_data:
        lake.lose_disk()
    service.BINARY = NEW_BINARY
    lake.start()
    lake.client.reconcile("lake")
    return lake.stream(allow_overwrites=True)


def load_two_days_with_one_version(lake, table, first: bytes, second: bytes) -> None:
    lake.stream(allow_overwrites=True)
    on_disk = lake.path.startswith("file")
    if on_disk:
        # As tar does.
        draft = lake.bucket.path / "draft"
        draft.write_bytes(first)
        os.utime(draft, (1000, 1000))
        draft.rename(lake.bucket.path / "in/a.json")
        lake.catch_up()
    else:
        lake.land({"a.json": first})
    lake.land({"other.json": ids(0)})
    load_as_old(lake, table)

    if on_disk:
        lake.bucket.rename("in/a.json", "aside")
        lake.catch_up()
        lake.bucket.put_lookalike("aside", second)
        lake.bucket.rename("aside", "in/a.json")
        lake.catch_up()
    else:
        lake.remove("a.json")
        lake.land({"a.json": second})
    load_as_old(lake, table)
    assert len(set(column(table, "_source_version"))) == 2


def replay(lake):
    lake.replay()


def overwrite(lake):
    lake.land({"a.json": ids(90)})


def grow(lake):
    lake.bucket.append("in/a.json", ids(9))
    lake.catch_up()


def rename(lake):
    lake.bucket.rename("in/a.json", "in/b.json")
    lake.catch_up()


@pytest.mark.parametrize("compacted", [False, True])
@pytest.mark.parametrize("first", [(1, 2), (2, 3)], ids=["other bytes", "same bytes"])
@pytest.mark.parametrize(("change", "last"), [(replay, [2, 3]), (overwrite, [90]), (grow, [2, 3, 9]), (rename, [2, 3])])
def test_one_of_two_days_with_the_same_version_is_replaced(lake, table, first, change, last, compacted):
    load_two_days_with_one_version(lake, table, ids(*first), ids(2, 3))
    if compacted:
        DeltaTable(table).optimize.compact()
    stream = upgrade(lake)
    change(lake)
    assert drain(stream, table).files
    assert column(table) == sorted([0, *first, *last])
    lake.replay()
    drain(stream, table)
    assert column(table) == sorted([0, *first, *last])


@pytest.mark.on("s3")
@pytest.mark.parametrize(("change", "last"), [(replay, [1, 2]), (overwrite, [90])])
def test_one_of_two_days_with_the_same_etag_is_replaced(lake, table, change, last):
    load_two_days_with_one_version(lake, table, ids(1, 2), ids(1, 2))
    DeltaTable(table).optimize.compact()
    stream = upgrade(lake)
    change(lake)
    assert drain(stream, table).files
    assert column(table) == sorted([0, 1, 2, *last])


@pytest.mark.on("folder", "s3")
@pytest.mark.parametrize(("change", "expected"), [(replay, [1, 2, 3, 4]), (overwrite, [1, 2, 4, 90])])
def test_the_days_before_stay_also_once_the_table_has_stamps(lake, table, change, expected):
    lake.stream(allow_overwrites=True)
    for day in (1, 2, 3):
        if day > 1:
            lake.remove("a.json")
        lake.land({"a.json": ids(day)})
        load_as_old(lake, table)
    stream = upgrade(lake)
    lake.land_ids(4)
    drain(stream, table)
    change(lake)
    assert drain(stream, table).files
    assert column(table) == expected


@pytest.mark.on("folder", "s3")
def test_a_batch_that_the_old_loader_wrote_but_did_not_commit(lake, table):
    lake.stream()
    lake.land_ids(1, 2)
    load_as_old(lake, table, commit=False)
    assert drain(upgrade(lake), table).already_loaded == 2
    assert column(table) == [1, 2]


def write_a_lookalike(lake):
    lake.bucket.put_lookalike("in/a.json", ids(5, 6))


@pytest.mark.parametrize(("change", "added"), [(replay, []), (grow, [9]), (rename, []), (write_a_lookalike, [5, 6])])
def test_a_rebuilt_service_repeats_and_loses_nothing(lake, table, change, added):
    load_two_days_with_one_version(lake, table, ids(1, 2), ids(3, 4))
    change(lake)
    stream = upgrade(lake, keep_data=False)
    drain(stream, table)
    assert column(table) == [0, 1, 2, 3, 4, *added]
    lake.replay()
    drain(stream, table)
    assert column(table) == [0, 1, 2, 3, 4, *added]


def test_a_restore_of_the_table_is_reported(lake, table, caplog):
    lake.stream()
    versions = []
    for id in (1, 2):
        lake.land_ids(id)
        load_as_old(lake, table)
        versions.append(DeltaTable(table).version())
    DeltaTable(table).restore(versions[0])
    drain(upgrade(lake), table)
    assert "RESTORE" in caplog.text
