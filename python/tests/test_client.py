"""The client against the real service."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import filetide
from filetide import Client
from filetide.transport import _local_token
from harness.process import free_port
from harness.service import TOKEN
from harness.wait import until


def names(files) -> list[str]:
    return sorted(file.url.rpartition("/")[2] for file in files)


def test_the_feed_continues_from_its_cursor(lake):
    lake.land_ids(1)
    first = lake.client.events(lake.path)
    lake.land_ids(2)
    second = lake.client.events(lake.path, cursor=first.cursor, wait=5)
    assert (names(first.events), names(second.events)) == (["1.json"], ["2.json"])
    assert (second.events[0].kind, second.events[0].size) == ("created", 10)
    assert lake.client.events(lake.path, start="now").events == []
    assert names(lake.client.events(lake.path, glob="2.*").events) == ["2.json"]


def test_a_relative_folder_with_an_odd_name_is_found(lake, monkeypatch):
    lake.land_ids(1, folder="a b+c&d=%41#/")
    monkeypatch.chdir(lake.bucket.path)
    assert names(lake.client.files("in/a b+c&d=%41#")) == ["1.json"]
    assert lake.client.explain("in/a b+c&d=%41#/1.json")["state"] == "present"


def test_lists_are_read_to_their_last_page(lake):
    lake.land_ids(*range(1100))
    for batch in lake.stream().batches(available_now=True):
        batch.commit()
    assert len(lake.states()) == 1100
    assert lake.client.reconcile("lake")["listed"] == lake.client.locations()[0]["files"] == 1100


def test_available_now_stops_at_the_files_that_were_there(lake):
    lake.land_ids(*range(25))
    sizes = []
    for batch in lake.stream(max_files_per_batch=10).batches(available_now=True):
        lake.land_ids(100 + batch.id)
        sizes.append(len(batch.files))
        batch.commit()
    assert sizes == [10, 10, 5]


def test_an_error_in_the_loop_hands_the_batch_back(lake):
    lake.land_ids(1)
    stream = lake.stream()
    with pytest.raises(ZeroDivisionError):
        [batch.id / 0 for batch in stream.batches()]
    again = until(lambda: stream.next().batch, "the batch to come again")
    assert (again.id, again.attempts, names(again.files)) == (1, 2, ["1.json"])


def test_forgetting_to_commit_is_an_error_and_not_a_hang(lake):
    lake.land_ids(1)
    with pytest.raises(filetide.FiletideError, match="still open"):
        list(lake.stream().batches(available_now=True))


def test_the_lease_is_renewed_while_the_loop_works(lake):
    lake.land_ids(1)
    stream = lake.stream(lease_duration=timedelta(seconds=3))
    batches = stream.batches()
    batch = next(batches)
    assert stream.next(wait=5).batch is None
    batch.commit()
    assert lake.states() == {"1.json": "committed"}


def test_a_commit_under_a_lease_that_has_moved_on_is_refused(lake):
    lake.land_ids(1)
    stream = lake.stream(lease_duration="1s")
    stalled = stream.next().batch
    taken = until(lambda: stream.next().batch, "the lease to lapse")
    with pytest.raises(filetide.LeaseLost):
        stalled.commit()
    assert not stalled.held
    taken.commit()
    assert stream.batch(taken.id).committed


def test_a_parked_file_comes_again_when_retried(lake):
    lake.land_ids(1, 2)
    stream = lake.stream()
    stream.next().batch.commit(failed={lake.url("2.json"): "too salty"})
    assert [file["error"] for file in stream.files("parked")] == ["too salty"]
    assert stream.retry()["files"] == 1
    assert names(stream.next().batch.files) == ["2.json"]


def test_options_take_python_values(lake):
    done = lake.bucket.path / "done"
    stream = lake.stream(
        modified_after=datetime(2020, 1, 1, tzinfo=UTC),
        clean_source={"mode": "move", "retention": timedelta(0), "move_destination": done},
    )
    lake.land_ids(1)
    stream.next().batch.commit()
    stream.cleanup()
    assert list(lake.bucket.contents()) == ["done/1.json"]
    with pytest.raises(ValueError, match="needs a time zone"):
        lake.stream(modified_after=datetime(2020, 1, 1))


def test_a_loop_outlives_a_restart_of_the_service(lake, caplog):
    batches = lake.stream().batches()
    lake.land_ids(1)
    batch = next(batches)
    lake.kill()
    with ThreadPoolExecutor() as pool:
        committing = pool.submit(batch.commit)
        until(lambda: "trying again" in caplog.text, "the first failure")
        lake.start()
        committing.result()
    lake.land_ids(2)
    assert names(next(batches).files) == ["2.json"]
    batches.close()


def test_errors_have_a_class_and_the_services_hint(lake):
    with pytest.raises(filetide.BadRequest, match="glob") as refusal:
        lake.client.events(lake.path + "*.json")
    assert refusal.value.code == "bad_request"
    assert refusal.value.hint in str(refusal.value)
    with pytest.raises(filetide.BadRequest, match="max_file_per_batch"):
        lake.stream(max_file_per_batch=1)
    with pytest.raises(filetide.Unauthorized):
        Client(token="wrong").locations()
    lake.stream().delete()
    with pytest.raises(filetide.NotFound):
        lake.client.stream("sales")


def test_a_cursor_from_before_a_rebuild_is_invalid(lake):
    cursor = lake.client.events(lake.path).cursor
    lake.lose_disk()
    lake.start()
    with pytest.raises(filetide.CursorInvalid):
        lake.client.events(lake.path, cursor=cursor)


def test_a_service_that_stays_away_is_unavailable():
    with pytest.raises(filetide.Unavailable, match="filetide serve"):
        Client(f"http://127.0.0.1:{free_port()}", TOKEN, retry_seconds=0.1).locations()
    with pytest.raises(ValueError, match="must be a URL"):
        Client("127.0.0.1:7480")


def test_a_trigger_is_made_paused_and_deleted(own_client, bucket):
    trigger = own_client.trigger("sales", bucket.path / "in", job="load")
    trigger.pause()
    assert trigger.status()["paused"]
    bucket.put("in/a.csv")
    trigger.resume()
    done = until(lambda: [run for run in trigger.runs() if run["status"] == "succeeded"], "a run")
    assert done[0]["file_count"] == 1
    trigger.delete()
    with pytest.raises(filetide.NotFound):
        trigger.status()


def test_the_local_token_is_for_loopback_only(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "filetide").mkdir()
    (tmp_path / "filetide/token").write_text("secret\n")
    servers = ["http://localhost:1", "http://[::1]:1", "http://127.0.0.1.invalid"]
    assert [_local_token(server) for server in servers] == ["secret", "secret", None]


def test_the_client_imports_no_extra():
    code = "import filetide, sys; print(sorted({'pyarrow', 'boto3', 'pyspark', 'deltalake'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_a_file_names_the_delivery_that_it_replaces(lake):
    stream = lake.stream()
    lake.land({"a": b"1"})
    first = stream.next().batch
    first.commit()
    cursor = lake.client.events(lake.path, start="now").cursor
    lake.bucket.rename("in/a", "in/b")
    lake.catch_up()
    (renamed,) = stream.next().batch.files
    (event,) = [event for event in lake.client.events(lake.path, cursor=cursor).events if event.kind == "created"]
    assert first.files[0].replaced is None
    assert (renamed.url, renamed.replaces) == (lake.url("b"), True)
    assert renamed.replaced == event.replaced == first.files[0].delivery
