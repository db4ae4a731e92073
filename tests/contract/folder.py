"""The emulator suite's service, on a local folder. The browser tests use it too."""

import contextlib
import os
import threading
from pathlib import Path

from harness.bucket import PREFIX
from harness.process import Process
from harness.service import BINARY, Service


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


class TerminalProcess(Process):
    """Its standard output is a terminal, which is copied to NAME.out."""

    def __init__(self, name: str, command: list, folder: Path, env: dict[str, str] | None = None):
        screen, self._terminal = os.openpty()
        super().__init__(name, ["sh", "-c", 'exec "$@" >"$0"', os.ttyname(self._terminal), *command], folder, env)
        threading.Thread(target=self._copy, args=[screen], daemon=True).start()

    def _copy(self, screen: int) -> None:
        # Reading fails once nobody has the terminal open.
        with open(screen, "rb", 0) as shown, self.stdout.open("ab", 0) as copy, contextlib.suppress(OSError):
            while chunk := shown.read(4096):
                copy.write(chunk)

    def kill(self) -> None:
        super().kill()
        if self._terminal is not None:
            os.close(self._terminal)
            self._terminal = None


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

    def spawn(self, command: str, *arguments, env: dict[str, str] | None = None) -> Process:
        """`serve` gets a terminal, since only there does it print the link that signs in."""
        if command != "serve":
            return super().spawn(command, *arguments, env=env)
        process = TerminalProcess(f"serve-{len(self._processes)}", [BINARY, command, *arguments], self.folder, env)
        self._processes.append(process)
        return process

    def drop(self, name: str, body: str = "data") -> str:
        """Writes a file in the location, and returns its URL."""
        file = self.bucket.root / PREFIX / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(body)
        return self.path + name

    def sign_in_link(self) -> str:
        return self._server.wait_for_output(r"(http\S+/sign-in\?code=\w+)\s")[1]
