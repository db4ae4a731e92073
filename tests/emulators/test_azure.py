"""Azure's unfinished files, renames and credentials. Flat blobs stand in for a hierarchical namespace."""

import base64
from datetime import datetime, timedelta, timezone

import pytest
from azure.storage.blob import generate_account_sas

from harness.azurite import ACCOUNT, ACCOUNT_KEY
from harness.feed import Feed, changes, created

pytestmark = pytest.mark.on("azurite")


def summary(event):
    return event["kind"], event["key"], event["size"], event.get("replaces", False)


def test_an_open_file_waits_for_its_close_through_a_listing_and_a_kill(bucket, serve):
    service = serve(settle="never")
    feed = Feed(service)

    bucket.put("in/a.csv", b"", api="CreateFile")
    with bucket.losing_notices():
        bucket.put("in/a.csv", b"half")
    service.wait_for_acknowledgements()
    service.kill()
    service.start()
    service.reconcile()
    assert feed.take() == []

    bucket.put("in/a.csv", b"half and half", api="FlushWithClose")
    assert [summary(event) for event in feed.take(1)] == [("created", "in/a.csv", 13, False)]


def test_a_file_that_is_never_closed_is_probed_and_announced_again_if_it_grows(bucket, serve):
    service = serve()
    feed = Feed(service)
    blob = bucket.container.get_blob_client("in/a.log")

    opened = blob.create_append_blob()
    blob.append_block(b"first")
    bucket.announce("BlobCreated", "CreateFile", "in/a.log", eTag=opened["etag"].strip('"'), contentLength=0)
    (event,) = feed.take(1)
    assert summary(event) == ("created", "in/a.log", 5, False)
    assert event["found_by"] == "probe"

    closed = blob.append_block(b" second")
    bucket.announce("BlobCreated", "FlushWithClose", "in/a.log", eTag=closed["etag"].strip('"'), contentLength=12)
    assert [summary(event) for event in feed.take(1)] == [("created", "in/a.log", 12, True)]


def test_an_empty_file_that_gains_content_arrives(bucket, serve):
    feed = Feed(serve())
    bucket.put("in/a.csv", b"")
    feed.take(1)

    bucket.put("in/a.csv", b"rows")

    assert [(event["kind"], event["size"]) for event in feed.take(1)] == [("created", 4)]


def test_the_same_event_plain_and_in_base64_is_one_arrival(bucket, serve, monkeypatch):
    service = serve()
    feed = Feed(service)
    send = bucket.send
    monkeypatch.setattr(bucket, "send", lambda body: (send(base64.b64decode(body).decode()), send(body)))

    bucket.put("in/a.csv", b"rows")
    service.wait_for(lambda: service.location()["counters"]["messages"] == 2, "both messages")

    assert [summary(event) for event in feed.take(1)] == [("created", "in/a.csv", 4, False)]
    assert service.location()["counters"]["duplicates"] == 1


def test_a_copy_arrives(bucket, serve):
    service = serve()
    feed = Feed(service)
    bucket.put("outside.csv", b"rows")

    copy = bucket.container.get_blob_client("in/copy.csv").start_copy_from_url(f"{bucket.container.url}/outside.csv")
    bucket.announce("BlobCreated", "CopyBlob", "in/copy.csv", eTag=copy["etag"].strip('"'), contentLength=0)

    assert [summary(event) for event in feed.take(1)] == [("created", "in/copy.csv", 4, False)]


def test_a_renamed_file_arrives_under_its_new_name(bucket, serve):
    service = serve()
    feed = Feed(service)
    source, target = "in/a b.csv._COPYING_", "in/a b.csv"
    bucket.put(source, b"rows")
    feed.take(1)

    with bucket.losing_notices():
        bucket.put(target, b"rows")
        bucket.delete(source)
    bucket.announce_rename("BlobRenamed", "RenameFile", source, target)

    assert changes(feed.take(2)) == [("created", target), ("deleted", source)]
    assert service.files() == {target: 4}


def test_a_directory_is_renamed_and_deleted_with_no_events_for_its_files(bucket, serve):
    service = serve()
    feed = Feed(service)
    names = ["a.csv", "deep/b.csv"]
    for key in ["in/staging-2/kept.csv", *(f"in/staging/{name}" for name in names)]:
        bucket.put(key)
    feed.take(3)

    with bucket.losing_notices():
        for name in names:
            bucket.put(f"in/final/{name}")
            bucket.delete(f"in/staging/{name}")
    bucket.announce_rename("DirectoryRenamed", "RenameDirectory", "in/staging", "in/final")
    assert changes(feed.take(4)) == [
        *created(f"in/final/{name}" for name in names),
        *(("deleted", f"in/staging/{name}") for name in names),
    ]

    with bucket.losing_notices():
        for name in names:
            bucket.delete(f"in/final/{name}")
    bucket.announce("DirectoryDeleted", "DeleteDirectory", "in/final", recursive="true")
    assert changes(feed.take(2)) == [("deleted", f"in/final/{name}") for name in names]
    assert service.files() == {"in/staging-2/kept.csv": 4}


def test_a_listed_directory_is_not_a_file(bucket, serve):
    bucket.container.upload_blob("in/day", b"", metadata={"hdi_isfolder": "true"})
    bucket.container.upload_blob("in/day/a.csv", b"rows")
    service = serve()
    feed = Feed(service)

    assert changes(feed.take(1)) == created(["in/day/a.csv"])
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}


def test_a_wasbs_url_works_with_a_shared_access_signature(azurite, bucket, serve):
    expiry = datetime.now(timezone.utc) + timedelta(hours=1)
    signature = generate_account_sas(ACCOUNT, ACCOUNT_KEY, "sco", "rlp", expiry, services="bq")
    bucket.env["AZURITE_CONNECTION_STRING"] = azurite.connection_string(f"SharedAccessSignature={signature}")
    bucket.root = f"wasbs://{bucket.name}@{ACCOUNT}.blob.core.windows.net/"
    service = serve()
    feed = Feed(service)

    bucket.put("in/a.csv")

    assert [event["url"] for event in feed.take(1)] == [bucket.url("in/a.csv")]
    service.wait_for_acknowledgements()
    assert service.reconcile() == {"listed": 1, "found": 0, "vanished": 0}
