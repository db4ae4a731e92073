"""Faults in the set-up show in a location's health, and pass once they are mended."""

import pytest

from harness.feed import Feed, changes, created
from harness.process import free_port
from harness.service import LOCATION

with_a_queue = pytest.mark.on("ministack", "azurite", "cloudbox", "pstest")


@with_a_queue
def test_a_missing_queue_is_named_and_its_return_heals(bucket, serve):
    bucket.delete_queue()
    service = serve()
    feed = Feed(service)
    assert bucket.name in service.wait_for_trouble()
    bucket.put("in/meanwhile.csv")

    bucket.create_queue()
    bucket.put("in/a.csv")

    assert changes(feed.take(2)) == created(["in/meanwhile.csv", "in/a.csv"])
    service.wait_for_good_health()


@pytest.mark.on("ministack", "minio", "azurite", "cloudbox")
def test_a_missing_bucket_is_named(bucket, serve):
    service = serve(wait_for_listing=False, url=bucket.url("in/").replace(bucket.name, "no-such-bucket"))

    assert "no-such-bucket" in service.wait_for_trouble()
    assert not service.location()["listing"].get("last_finished_at")


@pytest.mark.on("ministack", "minio")
def test_a_bucket_that_goes_missing_deletes_nothing_and_its_return_heals(bucket, serve):
    bucket.put("in/a.csv")
    service = serve()
    service.wait_for_acknowledgements()
    bucket.notify({})
    bucket.delete("in/a.csv")
    bucket.s3.delete_bucket(Bucket=bucket.name)

    service.run("reconcile", LOCATION, status=1)
    assert bucket.name in service.wait_for_trouble()
    assert service.files() == {"in/a.csv": 4}

    bucket.s3.create_bucket(Bucket=bucket.name)
    bucket.put("in/b.csv")
    service.wait_for_good_health()
    service.wait_for(lambda: service.files() == {"in/b.csv": 4}, "the listing to be tried again")


@pytest.mark.on("pstest")
def test_an_unreachable_pubsub_is_not_taken_for_an_idle_one(bucket, serve):
    bucket.env["PUBSUB_EMULATOR_HOST"] = f"127.0.0.1:{free_port()}"

    assert bucket.name in serve().wait_for_trouble()


@pytest.mark.on("minio")
def test_a_wrong_secret_is_reported_without_being_shown(bucket, serve):
    bucket.env["AWS_SECRET_ACCESS_KEY"] = "wrong-dummy-secret"
    service = serve(wait_for_listing=False)

    cause = service.wait_for_trouble()
    assert "SignatureDoesNotMatch" in cause
    assert "wrong-dummy-secret" not in cause


@with_a_queue
def test_unreadable_messages_are_quarantined_and_acknowledged(bucket, serve):
    service = serve()
    feed = Feed(service)

    bucket.put("in/before.csv")
    bucket.send("not a notice")
    bucket.send("{}")
    bucket.put("in/after.csv")

    assert changes(feed.take(2)) == created(["in/before.csv", "in/after.csv"])
    service.wait_for_acknowledgements()
    messages = service.call("GET", f"locations/{LOCATION}/quarantine")["messages"]
    assert len(messages) == 2
    assert all(message["reason"] for message in messages)
