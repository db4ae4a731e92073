"""Reading the version that the service names, in every store."""

import pytest

from filetide.storage import Missing, Storage, Superseded
from harness.bucket import PREFIX

pytestmark = pytest.mark.on("folder", "s3", "azure", "gcs")


def test_odd_names_are_read_as_they_are(lake):
    contents = {key.removeprefix(PREFIX): key.encode() for key in lake.bucket.odd_keys} | {"empty": b""}
    lake.land(contents)
    storage, read = Storage(), {}
    for file in lake.client.files(lake.path):
        with storage.open(file) as copy:
            read[file.url.removeprefix(lake.path)] = copy.read()
    assert read == contents


def test_another_version_is_never_read_in_its_place(lake):
    lake.land({"a": b"first"})
    (file,) = lake.client.files(lake.path)
    lake.land({"a": b"second"})
    with pytest.raises(Superseded):
        Storage().open(file)
    lake.bucket.delete(PREFIX + "a")
    with pytest.raises(Missing):
        Storage().open(file)
