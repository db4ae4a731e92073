"""Waiting for conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Long enough for a queue to offer again the messages that a killed service was holding.
TIMEOUT_SECONDS = 90


def until(condition: Callable[[], T], what: str | Callable[[], str]) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what() if callable(what) else what}")
        time.sleep(0.05)
    return value
