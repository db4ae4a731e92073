"""What holds for every provider: each change is reported once, by its notice or else by a listing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.feed import Feed, changes, created
from harness.wait import until

pytestmark = pytest.mark.on("ministack", "minio", "azurite", "cloudbox", "pstest")


def test_a_file_is_created_modified_and_deleted(bucket, serve):
    service = serve()
    feed = Feed(service)

    bucket.put("in/a.csv", b"one")
    (first,) = feed.take(1)
    assert (first["kind"], first["url"], first["size"]) == ("created", bucket.url("in/a.csv"), 3)
    assert first["found_by"] == "notification"

    bucket.put("in/a.csv", b"second")
    (second,) = feed.take(1)
    assert (second["kind"], second["key"], second["size"]) == ("modified", "in/a.csv", 6)
    assert second["version"] != first["version"]

    bucket.delete("in/a.csv")
    service.wait_for(lambda: not service.files(), "the file to go")
    service.wait_for_acknowledgements()
    assert changes(feed.take()) == [("deleted", "in/a.csv")]


def test_only_files_below_the_location_are_reported(bucket, serve):
    service = serve()
    feed = Feed(service)

    bucket.put("in2/sibling.csv")
    bucket.put("outside.csv")
    bucket.put("in/folder/", b"")
    bucket.put("in/folder/a.csv")
    bucket.put("in/empty.csv", b"")

    service.wait_for(lambda: service.location()["counters"]["messages"] >= 5, "every notice")
    service.wait_for_acknowledgements()
    assert service.reconcile()["found"] == 0
    assert changes(feed.take()) == created(["in/folder/a.csv", "in/empty.csv"])
    assert service.location()["counters"]["quarantined"] == 0


def test_odd_keys_survive_in_notices_and_match_the_listing(bucket, serve):
    service = serve()
    feed = Feed(service)

    for key in bucket.odd_keys:
        bucket.put(key)

    events = feed.take(len(bucket.odd_keys))
    assert changes(events) == created(bucket.odd_keys)
    assert {event["url"] for event in events} == {bucket.url(key) for key in bucket.odd_keys}
    assert service.reconcile() == {"listed": len(bucket.odd_keys), "found": 0, "vanished": 0}
    assert feed.take() == []


def test_odd_keys_survive_in_the_first_listing(bucket, serve):
    with bucket.losing_notices():
        for key in bucket.odd_keys:
            bucket.put(key)

    assert changes(Feed(serve()).take(len(bucket.odd_keys))) == created(bucket.odd_keys)


def test_a_file_that_was_queued_and_listed_at_the_start_arrives_once(bucket, serve):
    keys = [f"in/{number}.csv" for number in range(20)]
    for key in keys:
        bucket.put(key)

    service = serve()
    service.wait_for_acknowledgements()
    assert changes(Feed(service).take(len(keys))) == created(keys)


def test_the_reconciler_repairs_lost_notices(bucket, serve):
    service = serve()
    feed = Feed(service)
    for name in ("kept", "rewritten", "removed"):
        bucket.put(f"in/{name}.csv")
    feed.take(3)
    service.wait_for_acknowledgements()

    with bucket.losing_notices():
        bucket.put("in/new.csv")
        bucket.put("in/deep/new.csv")
        bucket.put("in/rewritten.csv", b"other data")
        bucket.delete("in/removed.csv")
    assert feed.take() == []

    result = service.reconcile()
    assert (result["listed"], result["vanished"]) == (4, 1)
    events = feed.take(4)
    assert changes(events) == [
        *created(["in/new.csv", "in/deep/new.csv"]),
        ("deleted", "in/removed.csv"),
        ("modified", "in/rewritten.csv"),
    ]
    assert "notification" not in {event["found_by"] for event in events}
    assert service.files() == {key: len(body) for key, body in bucket.contents().items()}
    assert service.reconcile() == {"listed": 4, "found": 0, "vanished": 0}
    assert feed.take() == []


def test_a_kill_in_the_middle_loses_and_repeats_nothing(bucket, serve):
    service = serve()
    feed = Feed(service)
    keys = [f"in/{number % 7}/{number}.csv" for number in range(200)]

    with ThreadPoolExecutor(4) as writers:
        writes = [writers.submit(bucket.put, key) for key in keys[:150]]
        events = feed.take(30)
        service.kill()
    for write in writes:
        write.result()
    for key in keys[150:]:
        bucket.put(key)
    service.start()

    events += feed.take(len(keys) - len(events))
    service.wait_for_acknowledgements()
    assert service.reconcile() == {"listed": len(keys), "found": 0, "vanished": 0}
    events += feed.take()
    assert changes(events) == created(keys)
    assert service.location()["counters"]["missed"] == 0
    # A location with a webhook is listed at every start, and that listing may come before the notices.
    assert bucket.settings["queue"] == "webhook" or {event["found_by"] for event in events} == {"notification"}


def test_a_stop_acknowledges_what_was_committed(bucket, serve):
    service = serve()
    feed = Feed(service)
    for number in range(10):
        bucket.put(f"in/{number}.csv")
    feed.take(10)

    service.stop()

    until(lambda: bucket.unacknowledged() == 0, "an empty queue")
    service.start()
    assert feed.take() == []
