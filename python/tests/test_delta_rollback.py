"""A Delta `RESTORE` takes rows back behind the service's back."""

import re
from datetime import UTC, datetime

import pytest
from deltalake import DeltaTable

from filetide.delta import load
from support.lake import ids
from support.tables import column, drain


def load_ids(lake, table, *values: int) -> int:
    """Returns the table's version afterwards."""
    for id in values:
        lake.land_ids(id)
        drain(lake.stream(), table)
    return DeltaTable(table).version()


@pytest.mark.parametrize("target", ["version", "time"])
@pytest.mark.parametrize("new_file", [False, True])
def test_the_loader_says_so_and_its_advice_brings_the_rows_back(lake, table, caplog, target, new_file):
    version = load_ids(lake, table, 1)
    moment = datetime.now(UTC)
    load_ids(lake, table, 2, 3)
    DeltaTable(table).restore(version if target == "version" else moment)
    if new_file:
        lake.land_ids(4)
    drain(lake.stream(), table)
    assert caplog.text.count("RESTORE") == 1
    (advice,) = re.findall(r"`filetide (stream replay .*?)`", caplog.text)

    lake.run(*advice.split())
    drain(lake.stream(), table)
    assert column(table) == ([1, 2, 3, 4] if new_file else [1, 2, 3])
    caplog.clear()
    drain(lake.stream(), table)
    assert caplog.text == ""


def test_a_running_loader_says_so_at_its_next_batch(lake, table, caplog):
    class Enough(Exception):
        pass

    def restore_once(progress):
        if progress.batches == 2:
            raise Enough
        DeltaTable(table).restore(0)
        lake.land_ids(2)

    lake.land_ids(1)
    with pytest.raises(Enough):
        load(lake.stream(), table, format="json", progress=restore_once)
    assert "RESTORE" in caplog.text


def test_a_restore_that_leaves_the_streams_rows_is_not_reported(lake, table, caplog):
    first = load_ids(lake, table, 1)
    last = load_ids(lake, table, 2)
    DeltaTable(table).delete("id = 1")
    DeltaTable(table).restore(last)
    DeltaTable(table).restore(first)
    DeltaTable(table).restore(last)
    load_ids(lake, table, 3)
    assert (column(table), caplog.text) == ([1, 2, 3], "")


def test_a_replay_replaces_the_earlier_states_that_a_restore_brought_back(lake, table):
    stream = lake.stream()
    lake.land({"grown.json": ids(1), "old.json": ids(2)})
    drain(stream, table)
    version = DeltaTable(table).version()
    lake.bucket.append("in/grown.json", ids(3))
    lake.bucket.rename("in/old.json", "in/new.json")
    lake.catch_up()
    drain(stream, table)
    DeltaTable(table).restore(version)
    lake.replay()
    drain(stream, table)
    assert column(table) == [1, 2, 3]
