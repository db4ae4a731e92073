"""A restored or rebuilt service has forgotten deliveries. Each file must still be in the table once."""

import os
import time

import pytest

from support.lake import ids
from support.tables import column, drain


def grow(folder, id):
    folder.append("in/a.json", ids(id))


def resume_as_rsync_does(folder, id):
    draft = folder.path / "draft"
    draft.write_bytes((folder.path / "in/a.json").read_bytes() + ids(id))
    draft.rename(folder.path / "in/a.json")


def rename(folder, _):
    folder.rename("in/a.json", "in/b.json")


def rotate(folder, id):
    rename(folder, id)
    folder.put("in/a.json", ids(id))


def rename_and_grow(folder, id):
    rename(folder, id)
    folder.append("in/b.json", ids(id))


def touch(folder, _):
    os.utime(folder.path / "in/a.json", (1000, 1000))


def link(folder, _):
    os.link(folder.path / "in/a.json", folder.path / "in/b.json")


def write_again(folder, id):
    folder.delete("in/a.json")
    folder.put("in/a.json", ids(id))


def write_the_same_again(folder, _):
    write_again(folder, 1)


def write_a_lookalike(folder, id):
    folder.put_lookalike("in/a.json", ids(id))


def write_a_twin(folder, _):
    write_a_lookalike(folder, 1)


# What happens to a loaded file that holds 1, and what the table must hold afterwards.
CHANGES = {
    "nothing": ([], [1]),
    "grown twice": ([grow, grow], [1, 2, 3]),
    "resumed": ([resume_as_rsync_does], [1, 2]),
    "renamed": ([rename], [1]),
    "grown and rotated": ([grow, rotate], [1, 2, 3]),
    "renamed and grown": ([rename_and_grow], [1, 2]),
    "touched": ([touch], [1]),
    "linked": ([link], [1, 1]),
    "written again twice": ([write_again, write_again], [1, 2, 3]),
    "written again with the same bytes": ([write_the_same_again], [1, 1]),
    "written again with the same version": ([write_a_lookalike], [1, 2]),
    "written again with the same version and bytes": ([write_a_twin], [1, 1]),
}


def forget(lake, how="restore"):
    lake.lose_disk()
    if how == "restore":
        lake.restore()
    lake.start()


@pytest.mark.parametrize("backup", ["before the file", "after the file", "none"])
@pytest.mark.parametrize("last_change_loaded", [True, False], ids=["loaded", "unloaded"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changed_since_the_backup(lake, table, change, last_change_loaded, backup):
    steps, expected = CHANGES[change]
    stream = lake.stream()
    if backup == "before the file":
        lake.back_up()
    lake.land({"a.json": ids(1)})
    drain(stream, table)
    if backup == "after the file":
        lake.back_up()
    # So that even the later backup is behind the table.
    lake.land({"other.json": ids(0)})
    drain(stream, table)

    for id, step in enumerate(steps, start=2):
        step(lake.bucket, id)
        if last_change_loaded or id <= len(steps):
            lake.client.reconcile("lake")
            lake.catch_up()
            drain(stream, table)
    forget(lake, "rebuild" if backup == "none" else "restore")
    stream = lake.stream()
    lake.catch_up()
    drain(stream, table)
    assert column(table) == [0, *expected]

    # The service now names its deliveries by times that the table may never have seen.
    lake.replay()
    drain(stream, table)
    assert column(table) == [0, *expected]


@pytest.mark.on("folder", "s3")
def test_a_file_that_was_found_loaded_can_be_replayed_and_overwritten(lake, table):
    stream = lake.stream(allow_overwrites=True)
    lake.back_up()
    for day in range(2):
        if day:
            lake.remove("a.json")
        lake.land({"a.json": ids(1), f"b{day}.json": ids(2 + day)})
        drain(stream, table)
    forget(lake)
    done = drain(stream, table)
    assert (done.files, done.already_loaded) == (0, 3)

    lake.land({"a.json": ids(10)})
    drain(stream, table)
    assert column(table) == [1, 2, 3, 10]
    lake.replay()
    assert drain(stream, table).files == 3
    assert column(table) == [1, 2, 3, 10]


@pytest.mark.parametrize(("name", "expected"), [("a.json", [300]), ("renamed.json", [20, 300])])
def test_a_file_overwritten_in_place_since_the_backup_replaces_rows_under_its_own_name(lake, table, name, expected):
    stream = lake.stream(allow_overwrites=True)
    lake.land({"a.json": ids(1)})
    drain(stream, table)
    lake.back_up()
    lake.land({"a.json": ids(20)})
    drain(stream, table)
    lake.bucket.put("in/a.json", ids(300))
    lake.bucket.rename("in/a.json", f"in/{name}")
    forget(lake)
    drain(stream, table)
    assert column(table) == expected


@pytest.mark.on("s3")
def test_rows_stay_where_nothing_tells_an_overwrite_from_a_new_file(lake, table, caplog):
    lake.land({"a.json": ids(1)})
    drain(lake.stream(allow_overwrites=True), table)
    lake.land({"a.json": ids(2)})
    forget(lake, "rebuild")
    drain(lake.stream(allow_overwrites=True), table)
    assert column(table) == [1, 2]
    assert "both stay" in caplog.text


@pytest.mark.on("folder", "s3")
def test_the_same_bytes_dropped_again_after_the_restore_are_a_new_file(lake, table):
    stream = lake.stream()
    lake.back_up()
    lake.land({"a.json": ids(1)})
    drain(stream, table)
    forget(lake)
    assert drain(stream, table).already_loaded == 1
    noticed = int(time.time())
    lake.wait_for(lambda: int(time.time()) > noticed, "the next second, since the ledger counts in seconds")
    lake.remove("a.json")
    lake.land({"a.json": ids(1)})
    drain(stream, table)
    assert column(table) == [1, 1]
