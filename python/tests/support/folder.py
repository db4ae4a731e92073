"""A local folder in the role of a bucket."""

from contextlib import nullcontext
from pathlib import Path

from harness.bucket import ODD_KEYS, PREFIX, Bucket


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

    def contents(self):
        return {str(path.relative_to(self.path)): path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    def unacknowledged(self):
        return 0

    def losing_notices(self):
        return nullcontext()
