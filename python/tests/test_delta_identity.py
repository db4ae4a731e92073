"""A name is not a file: a replacement removes the rows of one delivery, and no others."""

import itertools
import os

import pytest

from support.crash import killed_at
from support.lake import ids
from support.tables import column, drain, rows


def load_days(lake, stream, table, *days: bytes) -> None:
    """The daily drop: one name, deleted and written again."""
    for day, body in enumerate(days):
        if day:
            lake.remove("export.json")
        lake.land({"export.json": body})
        drain(stream, table)


@pytest.mark.on("folder", "s3")
@pytest.mark.parametrize("first_day", [1, 3])
def test_a_replay_of_the_last_day_keeps_the_days_before(lake, table, first_day):
    stream = lake.stream()
    load_days(lake, stream, table, ids(first_day), ids(2), ids(3))
    for _ in range(2):
        lake.replay()
        assert drain(stream, table).files == 1
        assert column(table) == sorted([first_day, 2, 3])


@pytest.mark.on("folder", "s3")
@pytest.mark.parametrize("first_day", [1, 3])
def test_an_overwrite_of_the_last_day_keeps_the_days_before(lake, table, first_day):
    stream = lake.stream(allow_overwrites=True)
    load_days(lake, stream, table, ids(first_day), ids(2), ids(3))
    lake.land({"export.json": ids(40)})
    drain(stream, table)
    assert column(table) == sorted([first_day, 2, 40])


@pytest.mark.on("folder", "s3")
@pytest.mark.parametrize("first_day", [1, 3])
@pytest.mark.parametrize("last_day_loaded", [True, False])
def test_a_restore_keeps_the_days_before(lake, table, first_day, last_day_loaded):
    stream = lake.stream(allow_overwrites=True)
    load_days(lake, stream, table, ids(first_day))
    lake.back_up()
    for day in (2, 3):
        lake.remove("export.json")
        lake.land({"export.json": ids(day, 10 * day) if day == 2 else ids(day)})
        if day == 2 or last_day_loaded:
            drain(stream, table)
    lake.lose_disk()
    lake.restore()
    lake.start()
    drain(stream, table)
    # In a bucket the restored service finds the version that it knows, and so has nothing to deliver.
    unseen = first_day == 3 and not last_day_loaded and lake.path.startswith("s3")
    assert column(table) == sorted([first_day, 2, 20, *([] if unseen else [3])])


@pytest.mark.on("folder", "s3")
@pytest.mark.parametrize(
    ("choice", "expected", "state"),
    [(None, [1], "parked"), (False, [1], "committed"), (True, [20], "committed"), ("as_new", [1, 20], "committed")],
)
def test_an_overwrite_goes_by_the_streams_choice(lake, table, choice, expected, state):
    stream = lake.stream(allow_overwrites=choice)
    for id in (1, 20):
        lake.land({"a.json": ids(id)})
        drain(stream, table)
    assert (column(table), lake.states()) == (expected, {"a.json": state})


def test_a_parked_overwrite_is_added_when_retried(lake, table):
    stream = lake.stream()
    for id in (1, 20):
        lake.land({"a.json": ids(id)})
        drain(stream, table)
    stream.retry()
    drain(stream, table)
    assert column(table) == [1, 20]


def test_growth_and_a_rename_replace_only_their_own_day(lake, table):
    stream = lake.stream()
    load_days(lake, stream, table, ids(1), ids(1))
    lake.bucket.append("in/export.json", ids(2))
    lake.catch_up()
    drain(stream, table)
    assert column(table) == [1, 1, 2]
    lake.bucket.rename("in/export.json", "in/it's.json")
    lake.catch_up()
    drain(stream, table)
    held = sorted((row["_source_file"].removeprefix(lake.path), row["id"]) for row in rows(table))
    assert held == [("export.json", 1), ("it's.json", 1), ("it's.json", 2)]


def test_a_replay_after_a_touch_replaces_the_older_version(lake, table):
    stream = lake.stream()
    load_days(lake, stream, table, ids(1), ids(2))
    os.utime(lake.bucket.path / "in/export.json", (1000, 1000))
    lake.catch_up()
    for _ in range(2):
        lake.replay()
        assert drain(stream, table).files == 1
        assert column(table) == [1, 2]


@pytest.mark.parametrize("replayed", [False, True])
def test_a_later_file_with_the_same_version_is_not_taken_for_the_one_offered(lake, table, replayed):
    stream = lake.stream()
    lake.land({"a.json": ids(1)})
    if replayed:
        drain(stream, table)
        lake.replay()
    batch = stream.next().batch
    batch.release()
    offered = {batch.files[0].discovered_at}
    lake.bucket.put_lookalike("in/a.json", ids(2))
    lake.wait_for(lambda: {file.discovered_at for file in lake.client.files(lake.path)} - offered, "the new file")
    for _ in range(2):
        drain(stream, table)
    assert column(table) == ([1, 2] if replayed else [2])


def test_killed_at_every_step_of_a_batch_that_rotates_a_file(lake, table):
    stream = lake.stream()
    lake.land({"a.json": ids(-1)})
    drain(stream, table)
    for step in itertools.count():
        lake.bucket.rename("in/a.json", f"in/a.{step}.json")
        lake.bucket.put("in/a.json", ids(step))
        lake.catch_up()
        killed = killed_at(step, lake.worker_env, stream.name, str(table))
        assert drain(stream, table).batches <= 1
        assert column(table) == list(range(-1, step + 1)), f"step {step}"
        if not killed:
            break
    assert step > 20


def test_a_table_at_the_limit_on_columns_still_tells_its_deliveries_apart(lake, table):
    stream = lake.stream()
    lake.land({"a.csv": (",".join(["id", *(f"c{n}" for n in range(998))]) + "\n" + "1," * 998 + "1\n").encode()})
    drain(stream, table, "csv")
    lake.replay()
    drain(stream, table, "csv")
    assert column(table) == [1]
