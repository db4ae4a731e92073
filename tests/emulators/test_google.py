"""Cloud Storage's payload formats, overwrites and metadata events."""

import pytest

from harness.feed import Feed, changes


@pytest.mark.on("cloudbox-NONE")
def test_a_notice_without_a_payload_gets_its_size_from_the_store(bucket, serve):
    service = serve()
    feed = Feed(service)

    for size, key in enumerate(bucket.odd_keys):
        bucket.put(key, bytes(size))

    events = feed.take(len(bucket.odd_keys))
    assert {event["key"]: event["size"] for event in events} == {key: size for size, key in enumerate(bucket.odd_keys)}
    assert service.reconcile() == {"listed": len(bucket.odd_keys), "found": 0, "vanished": 0}


@pytest.mark.on("pstest")
@pytest.mark.parametrize("old_half", ["OBJECT_DELETE", "OBJECT_ARCHIVE"])
@pytest.mark.parametrize("order", [1, -1], ids=["old-first", "new-first"])
def test_the_halves_of_an_overwrite_make_one_modification(bucket, serve, old_half, order):
    service = serve()
    feed = Feed(service)
    bucket.put("in/a.csv", b"old")
    feed.take(1)
    old = bucket.resource("in/a.csv")
    with bucket.losing_notices():
        bucket.put("in/a.csv", b"newer")
    new = bucket.resource("in/a.csv")

    halves = [
        (old_half, old, {"overwrittenByGeneration": new["generation"]}),
        ("OBJECT_FINALIZE", new, {"overwroteGeneration": old["generation"]}),
    ]
    for event_type, resource, attributes in halves[::order]:
        bucket.announce(event_type, resource, **attributes)
        service.wait_for_acknowledgements()

    assert changes(feed.take(1)) == [("modified", "in/a.csv")]
    assert service.files() == {"in/a.csv": 5}


@pytest.mark.on("pstest")
def test_late_notices_of_an_old_generation_change_nothing(bucket, serve):
    service = serve()
    feed = Feed(service)
    bucket.put("in/a.csv", b"old")
    feed.take(1)
    old = bucket.resource("in/a.csv")
    bucket.put("in/a.csv", b"newer")
    feed.take(1)

    bucket.announce("OBJECT_FINALIZE", old)
    bucket.announce("OBJECT_DELETE", old)

    service.wait_for_acknowledgements()
    assert service.files() == {"in/a.csv": 5}
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}
    assert feed.take() == []


@pytest.mark.on("cloudbox")
def test_a_change_of_metadata_is_no_event(bucket, serve):
    service = serve()
    feed = Feed(service)
    bucket.put("in/a.csv")
    feed.take(1)

    bucket.set_metadata("in/a.csv", checked="yes")

    service.wait_for_acknowledgements()
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}
    assert feed.take() == []
