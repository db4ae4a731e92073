"""`filetide check`, the connection test."""

import pytest

from harness.feed import Feed


@pytest.mark.on("ministack-direct", "ministack-sns", "ministack-eventbridge", "minio", "azurite", "cloudbox")
def test_a_sound_location_passes_and_nothing_is_written(bucket, serve):
    bucket.put("in/a.csv")
    service = serve()
    service.wait_for_acknowledgements()
    messages = service.location()["counters"]["messages"]

    checks = service.check()

    assert checks["failed"] == {}
    assert "listing" in checks["ok"]
    assert bucket.contents() == {"in/a.csv": b"data"}
    service.wait_for_acknowledgements()
    assert service.location()["counters"]["messages"] == messages


@pytest.mark.on("ministack", "azurite", "cloudbox", "pstest")
def test_a_missing_queue_fails(bucket, serve):
    bucket.delete_queue()

    checks = serve().check(status=1)

    assert bucket.name in checks["failed"]["queue"]
    assert "listing" in checks["ok"]


@pytest.mark.on("ministack", "minio", "azurite", "cloudbox")
def test_a_missing_bucket_fails(bucket, serve):
    service = serve(wait_for_listing=False, url=bucket.url("in/").replace(bucket.name, "no-such-bucket"))

    assert "no-such-bucket" in service.check(status=1)["failed"]["listing"]


@pytest.mark.on("ministack", "cloudbox")
def test_a_removed_rule_fails(bucket, serve):
    service = serve()

    with bucket.losing_notices():
        checks = service.check(status=1)

    assert "notification_rule" in checks["failed"]


@pytest.mark.on("ministack")
def test_a_short_queue_retention_fails(bucket, serve):
    bucket.sqs.set_queue_attributes(QueueUrl=bucket.queue, Attributes={"MessageRetentionPeriod": "60"})

    assert "retention" in serve().check(status=1)["failed"]


@pytest.mark.on("ministack", "minio", "cloudbox")
def test_a_probe_hears_its_marker_and_leaves_nothing(bucket, serve):
    service = serve()
    feed = Feed(service)

    assert "probe" in service.check("--probe")["ok"]

    service.wait_for_acknowledgements()
    assert bucket.contents() == {}
    assert feed.take() == []
