"""Real writers, the real service and the Delta loader, with mishaps drawn from a seed.

A seed fixes what each writer does and which mishaps follow each other. How they interleave is left to the machine.
"""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from pathlib import Path

from contents import Content, Fate
from filetide import Stream, StreamOptions
from loader import STREAM, Loader
from mishaps import Mishaps
from oracle import Oracle
from scene import Folders, Journal, Setup
from service import Service
from tools import Tools
from writers import Writer

_WRITERS = 3
_STEPS_PER_WRITER = 5
_MISHAPS = 7
_POLL_SECONDS = 0.05
_PATIENCE_SECONDS = 30


def test_each_finished_content_is_loaded_once(seed: int, binary: Path, root: Path) -> None:
    setup, folders = Setup.of(seed), Folders(root)
    print(setup)
    with closing(Service(binary, folders, setup)) as service, closing(Loader(service.server, folders)) as loader:
        run = Run(seed, setup, folders, service, loader)
        run.write_through_mishaps()
        run.finish()
        run.oracle.judge_table()
        run.oracle.judge_job()


class Run:
    def __init__(self, seed: int, setup: Setup, folders: Folders, service: Service, loader: Loader) -> None:
        self._seed = seed
        self._setup = setup
        self._folders = folders
        self._service = service
        self._loader = loader
        self._journal = Journal(folders.root)
        self._failed = threading.Event()
        self.oracle = Oracle(folders, setup)
        service.start()
        self._stream = self._make_stream()
        service.back_up()
        loader.start()

    def write_through_mishaps(self) -> None:
        mishaps = Mishaps(self._service, self._loader, self._setup, self._journal, self._rng("mishaps"), self._failed)
        tasks = [partial(mishaps.happen, _MISHAPS), partial(self._job_writer().feed_job, _STEPS_PER_WRITER)]
        tasks += [partial(self._writer(f"w{n}").feed_loader, _STEPS_PER_WRITER) for n in range(_WRITERS)]
        self._watch(tasks)

    def finish(self) -> None:
        """Waits for everything to be loaded, and then for whatever the service may still offer a second time."""
        self._watch([self._wait_for_all_contents])
        self._loader.kill()
        self._service.client.reconcile("store")
        self._stream.retry()
        self._loader.start(available_now=True)
        self._until(lambda: self._loader.exit_status is not None, lambda: f"the last run: {self._stream.status()}")
        assert self._loader.exit_status == 0
        if self._setup.cleans_up:
            self._stream.cleanup()
            assert any(self._folders.archive.iterdir()), "nothing was cleaned up"

    def _watch(self, tasks: Sequence[Callable[[], None]]) -> None:
        """Runs the tasks side by side under the oracle's eye, and raises the first failure."""
        with ThreadPoolExecutor(len(tasks)) as pool:
            running = {pool.submit(task) for task in tasks}
            try:
                while running:
                    self.oracle.look()
                    done, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
                    for task in done:
                        task.result()
            except BaseException:
                self._journal.note("!! failed")
                self._failed.set()
                raise

    def _wait_for_all_contents(self) -> None:
        for content in self.oracle.for_loader.all:
            if content.fate is Fate.KEPT:
                self._wait_until_loaded(content)
        for content in self.oracle.for_job.all:
            self._wait_until_taken(content)

    def _wait_until_loaded(self, content: Content) -> None:
        """An overwrite may be parked, but then it has to load when it is retried, as its operator would."""

        def loaded() -> bool:
            if self.oracle.is_loaded(content):
                return True
            if content.overwrote and self._setup.overwrites is None:
                self._stream.retry([f"file://{content.path}"])
            return False

        self._until(loaded, lambda: f"{content.name} to be loaded: {self._service.client.explain(content.path)}")

    def _wait_until_taken(self, content: Content) -> None:
        taken = partial(self.oracle.is_taken, content)
        self._until(taken, lambda: f"the job to take {content.name}: {self._service.client.explain(content.path)}")

    def _until(self, condition: Callable[[], bool], what: Callable[[], str]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not condition():
            assert not self._failed.wait(_POLL_SECONDS), "another task has failed"
            assert time.monotonic() < deadline, f"gave up waiting for {what()}"

    def _make_stream(self) -> Stream:
        options = StreamOptions(lease_duration="2 seconds", max_files_per_batch=self._rng("stream").choice([2, 1000]))
        if self._setup.overwrites is not None:
            options["allow_overwrites"] = self._setup.overwrites
        if self._setup.cleans_up:
            options["clean_source"] = {"mode": "move", "retention": "0s", "move_destination": self._folders.archive}
        return self._service.client.stream(STREAM, self._folders.inbox, **options)

    def _writer(self, name: str) -> Writer:
        tools = Tools(self._folders.outside / name, self._journal)
        folder, contents = self._folders.inbox / name, self.oracle.for_loader
        safety = self.oracle.is_loaded, self._wait_until_loaded
        return Writer(folder, tools, self._setup, contents, *safety, self._journal, self._rng(name))

    def _job_writer(self) -> Writer:
        tools = Tools(self._folders.outside / "job", self._journal)
        folder, contents = self._folders.job_inbox / "w", self.oracle.for_job
        safety = self.oracle.is_taken, self._wait_until_taken
        return Writer(folder, tools, self._setup, contents, *safety, self._journal, self._rng("job"))

    def _rng(self, purpose: str) -> random.Random:
        return random.Random(f"{self._seed} {purpose}")
