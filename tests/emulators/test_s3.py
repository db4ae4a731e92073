"""S3's three routes to a queue, and its versioned buckets."""

import pytest

from harness.feed import Feed, Tail, changes, created

every_route = pytest.mark.on("ministack-direct", "ministack-sns", "ministack-eventbridge")


@every_route
def test_objects_reach_tail_once_each(bucket, serve):
    service = serve()
    tail = Tail(service)
    keys = [*bucket.odd_keys, *(f"in/{number}.csv" for number in range(30))]

    for key in keys:
        bucket.put(key)
    bucket.s3.copy_object(Bucket=bucket.name, Key="in/copy.csv", CopySource=f"{bucket.name}/in/0.csv")
    bucket.put_in_parts("in/parts.bin", [bytes(5 * 2**20), b"end"])
    keys += ["in/copy.csv", "in/parts.bin"]

    tail.events(len(keys))
    service.wait_for_acknowledgements()
    assert service.reconcile() == {"listed": len(keys), "found": 0, "vanished": 0}
    # Any repeat would be printed before this one.
    bucket.put("in/last.csv")
    *events, last = tail.events(len(keys) + 1)
    assert last["key"] == "in/last.csv"
    assert changes(events) == created(keys)
    assert {event["found_by"] for event in events} == {"notification"}
    assert service.location()["counters"]["quarantined"] == 0


@every_route
def test_reconcile_finds_exactly_the_files_put_while_the_rule_was_removed(bucket, serve):
    service = serve()
    tail = Tail(service)
    for number in range(5):
        bucket.put(f"in/before-{number}.csv")
    tail.events(5)
    meanwhile = [f"in/meanwhile-{number}.csv" for number in range(7)]

    with bucket.losing_notices():
        for key in meanwhile:
            bucket.put(key)
    bucket.put("in/after.csv")
    assert tail.events(6)[-1]["key"] == "in/after.csv"

    assert service.reconcile() == {"listed": 13, "found": 7, "vanished": 0}
    found = tail.events(13)[6:]
    assert changes(found) == created(meanwhile)
    assert {event["found_by"] for event in found} == {"listing"}
    assert changes(service.run("tail", service.path, "--no-follow")) == changes(tail.events(13))


@pytest.mark.on("minio")
def test_tags_are_no_event(bucket, serve):
    service = serve()
    feed = Feed(service)
    bucket.put("in/a.csv")
    feed.take(1)
    messages = service.location()["counters"]["messages"]

    bucket.s3.put_object_tagging(Bucket=bucket.name, Key="in/a.csv", Tagging={"TagSet": [{"Key": "a", "Value": "b"}]})

    service.wait_for(lambda: service.location()["counters"]["messages"] > messages, "the tagging notice")
    service.wait_for_acknowledgements()
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}
    assert feed.take() == []


@pytest.mark.on("ministack", "minio")
def test_a_file_deleted_and_written_again_arrives_again(bucket, serve):
    service = serve()
    feed = Feed(service)
    bucket.put("in/a.csv")
    feed.take(1)

    bucket.delete("in/a.csv")
    assert changes(feed.take(1)) == [("deleted", "in/a.csv")]
    bucket.put("in/a.csv")
    assert changes(feed.take(1)) == [("created", "in/a.csv")]


# ministack leaves the version id out of its EventBridge events.
@pytest.mark.on("ministack-direct", "ministack-sns", "minio")
def test_a_versioned_bucket_shows_its_current_versions(bucket, serve):
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"})
    service = serve()
    feed = Feed(service)
    target = {"Bucket": bucket.name, "Key": "in/a.csv"}

    def next_change():
        (event,) = feed.take(1)
        return event["kind"], service.files().get("in/a.csv")

    versions = []
    for size, kind in [(1, "created"), (2, "modified"), (3, "modified")]:
        versions.append(bucket.s3.put_object(**target, Body=bytes(size))["VersionId"])
        assert next_change() == (kind, size)

    messages = service.location()["counters"]["messages"]
    bucket.s3.delete_object(**target, VersionId=versions[0])
    service.wait_for(lambda: service.location()["counters"]["messages"] > messages, "the old version's notice")
    service.wait_for_acknowledgements()
    assert service.files() == {"in/a.csv": 3}

    bucket.s3.delete_object(**target, VersionId=versions[2])
    assert next_change() == ("modified", 2)

    marker = bucket.s3.delete_object(**target)["VersionId"]
    assert next_change() == ("deleted", None)

    bucket.s3.delete_object(**target, VersionId=marker)
    assert next_change() == ("created", 2)
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}
