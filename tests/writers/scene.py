"""What one seed runs under, and where."""

import itertools
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

SETTLE_SECONDS = 0.3

Overwrites = bool | Literal["as_new"] | None
_OVERWRITES: tuple[Overwrites, ...] = (None, True, "as_new")


@dataclass(frozen=True)
class Setup:
    has_lease: bool
    """With `CAP_LEASE` the service can ask the kernel whether another user's file has a writer."""
    cleans_up: bool
    overwrites: Overwrites

    @staticmethod
    def of(seed: int) -> "Setup":
        combinations = list(itertools.product(_OVERWRITES, (False, True), (True, False)))
        overwrites, cleans_up, has_lease = combinations[seed % len(combinations)]
        return Setup(has_lease, cleans_up, overwrites)


class Folders:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.location = root / "store"
        self.inbox = self.location / "in"
        self.archive = self.location / "archive"
        self.job_inbox = self.location / "for-job"
        self.taken_by_job = root / "taken"
        self.outside = root / "outside"
        self.service = root / "service"
        self.table = root / "table"
        for folder in (self.inbox, self.archive, self.job_inbox, self.taken_by_job, self.outside, self.service):
            folder.mkdir(parents=True)


@dataclass
class Journal:
    """Prints each step, which pytest shows if the seed fails."""

    root: Path
    started: float = field(default_factory=time.monotonic)

    def note(self, text: str) -> None:
        clock = time.time() % 60
        print(f"{time.monotonic() - self.started:6.2f} (:{clock:06.3f}) {text.replace(f'{self.root}/', '')}\n", end="")
