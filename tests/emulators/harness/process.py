"""Child processes that stay on loopback and never outlive their test."""

import os
import random
import re
import socket
import subprocess
from pathlib import Path

from harness.wait import until

REPOSITORY = Path(__file__).parents[3]
CACHE = Path(
    os.environ.get("FILETIDE_CI_CACHE")
    or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "filetide-ci")
)

# Keeps every SDK from looking for a cloud, a metadata address or an update.
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "CHECKPOINT_DISABLE": "1",
    "NO_GCE_CHECK": "true",
    "no_proxy": "127.0.0.1",
}

# Below the range of outgoing connections, so that a port stays free while its server restarts.
_ports = iter(random.sample(range(20_000, 32_000), 5_000))


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise AssertionError("no free port is left")


def installed(name: str) -> Path:
    path = CACHE / "bin" / name
    assert path.exists(), f"{path} is missing: .ci/emulators installs it"
    return path


def environment(home: Path, extra: dict[str, str]) -> dict[str, str]:
    """Inherits only PATH, so that a developer's own credentials stay out of reach."""
    return {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), **OFFLINE, **extra}


class Process:
    """A running command whose output goes to NAME.out and NAME.err in `folder`."""

    def __init__(self, name: str, command: list, folder: Path, env: dict[str, str] | None = None):
        self.name = name
        self.stdout = folder / f"{name}.out"
        self.stderr = folder / f"{name}.err"
        with self.stdout.open("wb") as stdout, self.stderr.open("wb") as stderr:
            self._child = subprocess.Popen(
                command,
                cwd=folder,
                env=environment(folder, env or {}),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    def wait_for(self, condition, what):
        """Like `until`, but fails at once if the process ends."""

        def alive_and_met():
            assert self._child.poll() is None, f"{self.name} exited with {self._child.returncode}:\n{self.log()}"
            return condition()

        return until(alive_and_met, what)

    def wait_for_output(self, pattern: str) -> re.Match:
        return self.wait_for(lambda: re.search(pattern, self.stdout.read_text()), f"{self.name} to print {pattern}")

    def wait_for_port(self, port: int) -> None:
        def accepts():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self.wait_for(accepts, f"{self.name} to listen on port {port}")

    def log(self) -> str:
        return self.stderr.read_text(errors="replace")[-4000:]

    def terminate(self) -> int:
        self._child.terminate()
        return self._child.wait(timeout=30)

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
