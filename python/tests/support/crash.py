"""A Delta loader in a process of its own, which kills itself at a chosen step."""

import itertools
import multiprocessing
import os
import signal

from filetide import Client
from filetide.delta.table import Table
from filetide.reading import Reader
from filetide.storage import Storage
from filetide.transport import Transport
from support.tables import drain

# Everything that the loader does to the service, the files and the table. `rows` runs in the middle of a write.
_STEPS = [(Transport, "call"), (Storage, "download"), (Table, "create"), (Table, "write"), (Reader, "rows")]

# Forking spares each of some hundred loaders its imports.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["filetide.delta", "filetide.storage.s3", "filetide.storage.azure"])


def killed_at(step: int, env: dict[str, str], stream: str, table: str) -> bool:
    """False if the loader finished in fewer steps."""
    process = _processes.Process(target=_load, args=(step, env, stream, table), daemon=True)
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


def _load(fatal_step: int, env: dict[str, str], name: str, table: str) -> None:
    os.environ.update(env)
    stream = Client().stream(name)
    steps = itertools.count()

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    def watched(method):
        def call(*arguments, **keywords):
            step()
            result = method(*arguments, **keywords)
            step()
            return result

        return call

    for owner, method in _STEPS:
        setattr(owner, method, watched(getattr(owner, method)))
    drain(stream, table)
