"""The Delta loader, in a process of its own."""

import logging
import multiprocessing
import os
import signal
import sys
from multiprocessing.process import BaseProcess
from pathlib import Path

from filetide import Client
from filetide.delta import load
from scene import Folders
from service import TOKEN

STREAM = "rows"

# Forking spares each loader its imports.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["filetide.delta", "pyarrow.dataset", "pytest"])


class Loader:
    def __init__(self, server: str, folders: Folders) -> None:
        self._arguments = (server, folders.table, folders.root / "loader.log")
        self._process: BaseProcess | None = None

    def start(self, *, available_now: bool = False) -> None:
        self._process = _processes.Process(target=_load, args=(*self._arguments, available_now), daemon=True)
        self._process.start()

    @property
    def exit_status(self) -> int | None:
        return self._process.exitcode if self._process else None

    def kill(self) -> None:
        assert self.exit_status is None, "the loader has exited by itself"
        self._end()

    def send(self, number: signal.Signals) -> None:
        assert self._process is not None
        assert self._process.pid is not None
        os.kill(self._process.pid, number)

    def close(self) -> None:
        self._end()
        log = self._arguments[-1]
        print(f"--- loader\n{log.read_text()[-6000:] if log.exists() else ''}")

    def _end(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            process.join()


def _load(server: str, table: Path, log: Path, available_now: bool) -> None:
    sys.stderr = log.open("a", buffering=1)
    logging.basicConfig(format="%(asctime)s %(message)s")
    stream = Client(server, TOKEN).stream(STREAM)
    load(stream, table, format="text", available_now=available_now, progress=False)
