"""The emulator suite's service, on a local folder. The browser tests use it too."""

from pathlib import Path

from harness.bucket import PREFIX
from harness.service import Service


class Folder:
    """As much of a bucket as a service needs."""

    service_port = None

    def __init__(self, root: Path, env: dict[str, str]):
        self.root = root
        self.env = env
        self.settings = {}
        (root / PREFIX).mkdir(parents=True)

    def url(self, key: str) -> str:
        return f"file://{self.root}/{key}"


class FolderService(Service):
    def __init__(self, folder: Path, tables: str = "", env: dict[str, str] | None = None, **settings):
        # A file in a folder that is not yet watched is found by a scan, and waits for `settle`.
        super().__init__(folder, Folder(folder / "store", env or {}), {"settle": "1 second", **settings}, tables)
        self.address = self._listen
        self.url = f"http://{self.address}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.close()

    def drop(self, name: str, body: str = "data") -> str:
        """Writes a file in the location, and returns its URL."""
        file = self.bucket.root / PREFIX / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(body)
        return self.path + name

    def sign_in_link(self) -> str:
        return self._server.wait_for_output(r"(http\S+/sign-in\?code=\w+)\s")[1]
