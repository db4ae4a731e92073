"""The driver's offsets against the service, in the orders in which Spark may ask."""

import json
import os
from unittest import mock

import pytest

from filetide import FiletideError
from filetide.spark.position import Position
from filetide.transport import Transport


@pytest.fixture
def driver(lake):
    """Starts a driver. The one before it is then dead."""
    started = []

    def start() -> Position:
        if started:
            started[-1].close()
        started.append(Position(lake.stream(max_files_per_batch=1, max_in_flight=1000), lambda _: []))
        return started[-1]

    yield start
    started[-1].close()


def keys(position, start, end) -> list[str]:
    return [file.key for batch in position.between(start, end) for file in batch.files]


def test_a_batch_planned_by_a_dead_driver_is_not_skipped(lake, driver):
    lake.land_ids(1, 2)
    first = driver()
    planned = first.advance(first.initial(), 1)
    second = driver()
    assert second.advance(second.initial(), 1) == planned


def test_offsets_replay_after_their_commit_and_a_restart(lake, driver):
    lake.land_ids(1, 2, 3)
    position = driver()
    start = position.initial()
    end = position.advance(start, 1000)
    before = keys(position, start, end)
    position.commit(end)
    lake.kill()
    lake.start()
    assert keys(driver(), start, end) == before
    assert sorted(before) == ["1.json", "2.json", "3.json"]


def test_available_now_ends_at_the_files_that_were_there(lake, driver):
    lake.land_ids(1)
    position = driver()
    position.stop_at_head()
    lake.land_ids(2)
    end = position.advance(position.initial(), 1)
    assert position.advance(end, 1) == end
    assert lake.states() == {"1.json": "committed", "2.json": "pending"}


def test_a_restore_that_undoes_a_batch_is_an_error_and_not_a_repeat(lake, driver):
    position = driver()
    lake.back_up()
    lake.land_ids(1)
    end = position.advance(position.initial(), 1)
    lake.lose_disk()
    lake.restore()
    lake.start()
    for attempt in (position, driver()):
        with pytest.raises(FiletideError, match="restored from a backup"):
            attempt.advance(end, 1)


def test_the_checkpoint_and_the_cost_of_a_restart_do_not_grow_with_the_batches(lake, driver):
    """`FILETIDE_BATCHES` sets how many."""
    batches = int(os.environ.get("FILETIDE_BATCHES", "1000"))
    lake.land_ids(*range(batches + 1))
    position = driver()
    offset, costs = position.initial(), []
    for goal in (10, batches):
        while offset["batch"] < goal:
            offset = position.advance(offset, min(100, goal - offset["batch"]))
        position.commit(offset)
        with mock.patch.object(Transport, "call", autospec=True, side_effect=Transport.call) as calls:
            position = driver()
            following = position.advance(offset, 1)
        assert following["batch"] == goal + 1
        costs.append((len(json.dumps(offset)) - len(str(goal)), calls.call_count))
    assert costs[0] == costs[1]
