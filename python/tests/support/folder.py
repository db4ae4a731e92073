"""A local folder in the role of a bucket."""

import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from harness.bucket import ODD_KEYS, PREFIX, Bucket

_MOST_DRAFTS = 20_000


def version(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size}-{stat.st_mtime_ns}-{stat.st_ino}"


class Folder(Bucket):
    odd_keys = tuple(key for key in ODD_KEYS if "//" not in key and "./" not in key)

    def __init__(self, path: Path):
        super().__init__()
        self.path = path
        self.root = f"file://{path}/"
        self.settings = {"settle": "0s"}
        self.env = {}
        (path / PREFIX).mkdir(parents=True)

    def put(self, key, body=b"data"):
        draft, target = self.path / "draft", self.path / key
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists():
            target.write_bytes(body)
        else:
            # A file that appears whole is never seen half written, even in a folder that is not watched yet.
            draft.write_bytes(body)
            draft.rename(target)

    def delete(self, key):
        (self.path / key).unlink()

    def append(self, key, body):
        with (self.path / key).open("ab") as file:
            file.write(body)

    def rename(self, key, new_key):
        (self.path / key).rename(self.path / new_key)

    def put_lookalike(self, key, body):
        """Deletes a file and writes one with the same version, as `tar x` can."""
        target = self.path / key
        old = target.stat()
        assert len(body) == old.st_size
        target.unlink()
        drafts = []
        while not drafts or drafts[-1].stat().st_ino != old.st_ino:
            if len(drafts) == _MOST_DRAFTS:
                pytest.skip("this file system does not reuse inodes")
            drafts.append(self.path / f"draft-{len(drafts)}")
            drafts[-1].touch()
        drafts[-1].write_bytes(body)
        os.utime(drafts[-1], ns=(old.st_mtime_ns, old.st_mtime_ns))
        drafts.pop().rename(target)
        for draft in drafts:
            draft.unlink()

    def contents(self):
        return {str(path.relative_to(self.path)): path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def unacknowledged(self):
        return 0

    def losing_notices(self):
        return nullcontext()
