"""The real programs that write files."""

import itertools
import os
import signal
import subprocess
import tarfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from harness.process import environment
from scene import Journal

_SFTP_SERVER = "/usr/lib/openssh/sftp-server"
_SLOW_KIB_PER_SECOND = 2000
_TIMEOUT_SECONDS = 60
# The same for every archive, so that a file that gets an earlier one's inode also gets its version.
_TIME_IN_ARCHIVES = 1_700_000_000

Command = list[str | Path]


class Tools:
    """For one writer. `scratch` holds its originals."""

    def __init__(self, scratch: Path, journal: Journal) -> None:
        scratch.mkdir()
        self._scratch = scratch
        self._journal = journal
        self._numbers = itertools.count()

    def original(self, body: bytes) -> Path:
        path = self._unused_path()
        path.write_bytes(body)
        return path

    def original_tree(self, files: Mapping[str, bytes]) -> Path:
        tree = self._unused_path()
        for name, body in files.items():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            (tree / name).write_bytes(body)
        return tree

    def archive(self, files: Mapping[str, bytes]) -> Path:
        def dated(member: tarfile.TarInfo) -> tarfile.TarInfo:
            member.mtime = _TIME_IN_ARCHIVES
            return member

        path = self._unused_path()
        with tarfile.open(path, "w") as archive:
            archive.add(self.original_tree(files), ".", filter=dated)
        return path

    def sftp(self, line: str, *, slowly: bool = False) -> Command:
        limit = ["-l", str(8 * _SLOW_KIB_PER_SECOND)] if slowly else []
        return ["sftp", "-q", *limit, "-b", self.original(f"{line}\n".encode()), "-D", _SFTP_SERVER]

    def rsync(self, *arguments: str | Path, slowly: bool = False) -> Command:
        limit = [f"--bwlimit={_SLOW_KIB_PER_SECOND}"] if slowly else []
        # Otherwise rsync passes over a file with the size and the second of the one that is there.
        return ["rsync", "--ignore-times", *limit, *arguments]

    def shell(self, script: str, *arguments: str | Path) -> Command:
        return ["sh", "-ec", script, "sh", *arguments]

    def run(self, command: Command) -> None:
        with self._start(command) as process:
            output, _ = process.communicate(timeout=_TIMEOUT_SECONDS)
        assert process.returncode == 0, f"{command} failed: {output.decode()}"

    def interrupt(self, command: Command, when: Callable[[], bool], how: signal.Signals) -> None:
        """Returns once all of its processes have ended, which closes their output."""
        with self._start(command) as process:
            while process.poll() is None and not when():
                time.sleep(0.01)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, how)
            process.communicate(timeout=_TIMEOUT_SECONDS)
        self._journal.note(f"{command[0]} got {how.name}")

    def _start(self, command: Command) -> "subprocess.Popen[bytes]":
        self._journal.note(" ".join(map(str, command)))
        return subprocess.Popen(
            command,
            env=environment(self._scratch, {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

    def _unused_path(self) -> Path:
        return self._scratch / str(next(self._numbers))
