"""Cleanup removes the version that was processed, once nobody needs it, and nothing else."""

import pytest

from harness.stream import Stream

every_store = pytest.mark.on("ministack", "minio", "azurite", "cloudbox")

# Deleting takes a clock that runs more than a week ahead, and MinIO refuses requests signed at such a time.
both_modes = pytest.mark.parametrize(
    ("bucket", "mode"),
    [
        *((store, "move") for store in ("ministack", "minio", "azurite", "cloudbox")),
        *((store, "delete") for store in ("ministack", "azurite", "cloudbox")),
    ],
    indirect=["bucket"],
)

SOURCE = "in/orders/"
ARCHIVE = "in/archive/"


class Cleaner:
    """A stream on SOURCE whose files fall due only when the test says so."""

    def __init__(self, serve, bucket, mode="move", **settings):
        self._bucket = bucket
        self._mode = mode
        permission = True if bucket.honours_preconditions else "unconditional"
        self.service = serve(**{"allow_cleanup": permission, **settings})
        self._policy = {"mode": mode, "retention": "8 days"}
        if mode == "move":
            self._policy["move_destination"] = bucket.url(ARCHIVE)
        self.stream = Stream(self.service, "orders", bucket.url(SOURCE), clean_source=self._policy)

    def land(self, *names):
        """Writes files that hold their own names, and waits until filetide knows them."""
        for name in names:
            self._bucket.put(SOURCE + name, name.encode())
        keys = {SOURCE + name for name in names}
        self.service.wait_for(lambda: keys <= self.service.files().keys(), f"{keys} to arrive")

    def fall_due(self):
        if self._mode == "move":
            self.stream.configure(clean_source=self._policy | {"retention": "0s"})
        else:
            self.service.stop()
            self.service.start(days_ahead=9)

    def clean(self, **query):
        response = self.stream.clean(**query)
        assert response.ok, response.text
        return response.json()

    def expected(self, kept=(), cleaned=()):
        """The bucket's contents once the `cleaned` files, and only they, have gone."""
        archived = cleaned if self._mode == "move" else ()
        return {SOURCE + name: name.encode() for name in kept} | {ARCHIVE + name: name.encode() for name in archived}


@both_modes
def test_only_committed_files_go_and_only_when_due(bucket, serve, mode):
    cleaner = Cleaner(serve, bucket, mode)
    stream = cleaner.stream
    done, kept = ["done.csv", "day=1/a b+c%é.csv"], ["parked.csv", "leased.csv", "pending.csv", "_hidden.csv"]
    cleaner.land(*done, "parked.csv", "_hidden.csv")
    stream.commit(stream.lease(), failed=[{"url": bucket.url(SOURCE + "parked.csv"), "error": "bad row"}])
    cleaner.land("leased.csv")
    stream.lease()
    cleaner.land("pending.csv")
    files = stream.files()
    assert [files[SOURCE + name]["state"] for name in kept[:3]] == ["parked", "leased", "pending"]

    cleaner.clean()
    assert bucket.contents() == cleaner.expected(kept=done + kept)

    cleaner.fall_due()
    cleaner.clean()
    assert bucket.contents() == cleaner.expected(kept=kept, cleaned=done)
    files = stream.files()
    assert {key for key, file in files.items() if file.get("archive_time")} == {SOURCE + name for name in done}
    assert files[SOURCE + "done.csv"]["archive_mode"] == mode


@both_modes
@pytest.mark.parametrize("noticed", [True, False], ids=["noticed", "unnoticed"])
def test_a_file_rewritten_since_its_commit_stays(bucket, serve, mode, noticed):
    cleaner = Cleaner(serve, bucket, mode)
    cleaner.land("done.csv", "rewritten.csv")
    cleaner.stream.process(2)
    key = SOURCE + "rewritten.csv"

    if noticed:
        bucket.put(key, b"new rows")
        cleaner.service.wait_for(lambda: cleaner.service.files()[key] == 8, "the rewrite's notice")
    else:
        with bucket.losing_notices():
            bucket.put(key, b"new rows")
    cleaner.fall_due()
    cleaner.clean()

    assert bucket.contents() == cleaner.expected(cleaned=["done.csv"]) | {key: b"new rows"}


@both_modes
def test_a_file_stays_while_another_stream_needs_it(bucket, serve, mode):
    cleaner = Cleaner(serve, bucket, mode)
    audit = Stream(cleaner.service, "audit", bucket.url(SOURCE), lease_duration="30 days")
    names = ["done.csv", "parked.csv", "leased.csv", "pending.csv"]
    cleaner.land("done.csv", "parked.csv")
    audit.commit(audit.lease(), failed=[{"url": bucket.url(SOURCE + "parked.csv"), "error": "bad row"}])
    cleaner.land("leased.csv")
    held = audit.lease()
    cleaner.land("pending.csv")
    cleaner.stream.process(4)

    cleaner.fall_due()
    cleaner.clean()
    assert bucket.contents() == cleaner.expected(kept=names[1:], cleaned=["done.csv"])

    audit.commit(held)
    assert audit.process(1) == [SOURCE + "pending.csv"]
    cleaner.clean()
    assert bucket.contents() == cleaner.expected(kept=["parked.csv"], cleaned=["done.csv", *names[2:]])


@every_store
def test_a_move_is_no_arrival_but_the_next_file_of_that_name_is(bucket, serve):
    cleaner = Cleaner(serve, bucket)
    service = cleaner.service
    everything = Stream(service, "everything", service.path)
    cleaner.land("a.csv")
    cleaner.stream.process(1)
    everything.process(1)

    cleaner.fall_due()
    cleaner.clean()
    service.wait_for_acknowledgements()
    service.reconcile()
    assert bucket.contents() == cleaner.expected(cleaned=["a.csv"])
    assert cleaner.stream.files()[SOURCE + "a.csv"]["move_location"] == bucket.url(ARCHIVE + "a.csv")
    assert everything.next() is None

    bucket.put(SOURCE + "a.csv", b"new rows")
    assert cleaner.stream.process(1) == [SOURCE + "a.csv"]
    assert everything.process(1) == [SOURCE + "a.csv"]


@every_store
def test_a_move_never_overwrites(bucket, serve):
    cleaner = Cleaner(serve, bucket)
    with bucket.losing_notices():
        bucket.put(ARCHIVE + "a.csv", b"someone else's")
    cleaner.land("a.csv")
    cleaner.stream.process(1)

    cleaner.fall_due()
    cleaner.clean()

    moved_to = cleaner.stream.files()[SOURCE + "a.csv"]["move_location"].removeprefix(bucket.root)
    assert moved_to.startswith(ARCHIVE)
    assert bucket.contents() == {moved_to: b"a.csv", ARCHIVE + "a.csv": b"someone else's"}


@pytest.mark.on("ministack", "minio")
def test_a_file_that_was_uploaded_in_parts_moves_whole(bucket, serve):
    cleaner = Cleaner(serve, bucket)
    parts = [bytes(5 * 2**20), b"end"]
    bucket.put_in_parts(SOURCE + "a b.bin", parts)
    cleaner.stream.process(1)

    cleaner.fall_due()
    cleaner.clean()

    assert bucket.contents() == {ARCHIVE + "a b.bin": b"".join(parts)}


@pytest.mark.on("ministack")
def test_a_location_without_allow_cleanup_refuses(bucket, serve):
    service = serve()
    policy = {"mode": "move", "retention": "0s", "move_destination": bucket.url(ARCHIVE)}

    response = service.request("PUT", "streams/orders", {"path": bucket.url(SOURCE), "clean_source": policy})

    assert not response.ok
    assert "allow_cleanup" in response.text


@pytest.mark.on("minio")
def test_a_store_that_ignores_preconditions_needs_unconditional(bucket, serve):
    bucket.put("canary")
    bucket.s3.delete_object(Bucket=bucket.name, Key="canary", IfMatch='"not-its-etag"')
    assert bucket.contents() == {}, "this MinIO honours If-Match, so the test needs another store"
    cleaner = Cleaner(serve, bucket, allow_cleanup=True)
    cleaner.land("a.csv")
    cleaner.stream.process(1)

    cleaner.fall_due()
    assert "unconditional" in cleaner.stream.clean().text
    assert bucket.contents() == cleaner.expected(kept=["a.csv"])

    cleaner.service.stop()
    cleaner.service.settings["allow_cleanup"] = "unconditional"
    cleaner.service.start()
    cleaner.clean()
    assert bucket.contents() == cleaner.expected(cleaned=["a.csv"])
