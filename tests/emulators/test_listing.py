"""Locations that have no queue."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.feed import Feed, changes, created


@pytest.mark.on("minio", "azurite", "cloudbox")
def test_a_location_without_a_queue_is_polled(bucket, serve):
    feed = Feed(serve(queue=None, poll_every="1s"))

    bucket.put("in/a.csv")
    assert changes(feed.take(1)) == [("created", "in/a.csv")]
    bucket.delete("in/a.csv")
    assert changes(feed.take(1)) == [("deleted", "in/a.csv")]


# SeaweedFS lists `a/b` before `a-b`, and its `start-after` then skips keys. cloudbox ignores `startOffset`.
@pytest.mark.on("seaweedfs", "cloudbox")
def test_a_listing_of_several_pages_is_exact_where_key_ranges_do_not_work(bucket, serve):
    keys = [f"in/{group:03}{tail}" for group in range(400) for tail in ("/a.csv", "-a.csv", ".csv")]
    with ThreadPoolExecutor(4) as writers:
        list(writers.map(bucket.put, keys))
    service = serve(queue=None)
    feed = Feed(service)
    assert changes(feed.take(len(keys))) == created(keys)
    assert service.reconcile() == {"listed": len(keys), "found": 0, "vanished": 0}

    bucket.delete("in/200-a.csv")
    bucket.put("in/200-b.csv")
    assert service.reconcile()["listed"] == len(keys)
    assert changes(feed.take(2)) == [("created", "in/200-b.csv"), ("deleted", "in/200-a.csv")]
