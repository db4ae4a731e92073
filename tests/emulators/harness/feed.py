"""Readers of a location's events."""

import json

from harness.service import Service


def changes(events: list[dict]) -> list[tuple[str, str]]:
    """Each event's kind and key. Sorted, since queues promise no order among keys."""
    return sorted((event["kind"], event["key"]) for event in events)


def created(keys) -> list[tuple[str, str]]:
    return sorted(("created", key) for key in keys)


class Feed:
    """Follows one cursor over HTTP, from the location's existing files on."""

    def __init__(self, service: Service):
        self._service = service
        self._position = {"start": "existing"}
        self._unread: list[dict] = []
        self._fetch()

    def take(self, count: int = 0) -> list[dict]:
        """Waits for at least `count` events, then returns all that no earlier call did."""
        self._service.wait_for(
            lambda: len(self._fetch()) >= count,
            lambda: f"{count} events, having {changes(self._unread)}",
        )
        events, self._unread = self._unread, []
        return events

    def _fetch(self) -> list[dict]:
        while True:
            page = self._service.call("GET", "events", path=self._service.path, **self._position)
            self._position = {"cursor": page["cursor"]}
            self._unread += page["events"]
            if not page["more"]:
                return self._unread


class Tail:
    """A running `filetide tail`."""

    def __init__(self, service: Service):
        self._process = service.spawn("tail", service.path, "--json")

    def events(self, count: int) -> list[dict]:
        """Waits for at least `count` events, then returns all that it has printed."""
        self._process.wait_for(
            lambda: len(self._printed()) >= count,
            lambda: f"{count} events, having {changes(self._printed())}",
        )
        return self._printed()

    def _printed(self) -> list[dict]:
        *whole_lines, _ = self._process.stdout.read_bytes().split(b"\n")
        return [json.loads(line) for line in whole_lines]
