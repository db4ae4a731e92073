"""`filetide check`, the connection test."""

import pytest

from harness.feed import Feed
from harness.service import LOCATION


def check(service, *options, status=0):
    (report,) = service.run("check", LOCATION, *options, status=status)
    return report["checks"]


def having(status, checks):
    return {entry["name"]: entry["detail"] for entry in checks if entry["status"] == status}


@pytest.mark.on("ministack-direct", "ministack-sns", "ministack-eventbridge", "minio", "azurite", "cloudbox")
def test_a_sound_location_passes_and_nothing_is_written(bucket, serve):
    bucket.put("in/a.csv")
    service = serve()
    service.wait_for_acknowledgements()
    messages = service.location()["counters"]["messages"]

    checks = check(service)

    assert having("failed", checks) == {}
    assert "listing" in having("ok", checks)
    assert bucket.contents() == {"in/a.csv": b"data"}
    service.wait_for_acknowledgements()
    assert service.location()["counters"]["messages"] == messages


@pytest.mark.on("ministack", "azurite", "cloudbox", "pstest")
def test_a_missing_queue_fails(bucket, serve):
    bucket.delete_queue()

    checks = check(serve(), status=1)

    assert bucket.name in having("failed", checks)["queue"]
    assert "listing" in having("ok", checks)


@pytest.mark.on("ministack", "minio", "azurite", "cloudbox")
def test_a_missing_bucket_fails(bucket, serve):
    service = serve(wait_for_listing=False, url=bucket.url("in/").replace(bucket.name, "no-such-bucket"))

    assert "no-such-bucket" in having("failed", check(service, status=1))["listing"]


@pytest.mark.on("ministack", "cloudbox")
def test_a_removed_rule_fails(bucket, serve):
    service = serve()

    with bucket.losing_notices():
        checks = check(service, status=1)

    assert "rule" in having("failed", checks)


@pytest.mark.on("ministack")
def test_a_short_queue_retention_fails(bucket, serve):
    bucket.sqs.set_queue_attributes(QueueUrl=bucket.queue, Attributes={"MessageRetentionPeriod": "60"})

    assert "retention" in having("failed", check(serve(), status=1))


@pytest.mark.on("ministack", "minio", "cloudbox")
def test_a_probe_hears_its_marker_and_leaves_nothing(bucket, serve):
    service = serve()
    feed = Feed(service)

    assert "probe" in having("ok", check(service, "--probe"))

    service.wait_for_acknowledgements()
    assert bucket.contents() == {}
    assert feed.take() == []
