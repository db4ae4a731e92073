"""The entry point: events, files, streams and triggers of one service."""

import os
from collections.abc import Iterator
from typing import Any, Literal, Unpack

from filetide.model import Event, EventPage, File, Json
from filetide.stream import Stream, StreamOptions
from filetide.transport import Transport, route, wire_path
from filetide.trigger import Trigger

_LONGEST_LISTING_SECONDS = 24 * 3600


class Client:
    """A connection to filetide, safe to share between threads.

    `server` and `token` default to `FILETIDE_SERVER` and `FILETIDE_TOKEN`, and then to the service that this user
    runs on this machine. Calls are tried again for `retry_seconds` while the service is away.
    """

    def __init__(self, server: str | None = None, token: str | None = None, *, retry_seconds: float = 300) -> None:
        self._transport = Transport(server, token, retry_seconds)

    def stream(self, name: str, path: str | os.PathLike[str] | None = None, **options: Unpack[StreamOptions]) -> Stream:
        """Creates or updates a stream; options left out take their defaults. Without a path, opens it as it is."""
        return Stream(self._transport, name, self._open(route("streams", name), path, dict(options)))

    def trigger(self, name: str, path: str | os.PathLike[str] | None = None, **options: Any) -> Trigger:
        """Creates or updates a trigger, from the keys of `[triggers.*]`. Without a path, opens it as it is."""
        self._open(route("triggers", name), path, options)
        return Trigger(self._transport, name)

    def events(
        self,
        path: str | os.PathLike[str],
        *,
        cursor: str | None = None,
        start: Literal["existing", "now"] = "existing",
        glob: str | None = None,
        limit: int | None = None,
        wait: float = 0,
    ) -> EventPage:
        """One page of the raw feed, from `cursor` or else from `start`. Waits up to `wait` seconds for an event."""
        position = {"cursor": cursor} if cursor else {"start": start}
        query = {"path": wire_path(path), **position, "glob": glob, "limit": limit}
        if wait:
            query["wait"] = f"{round(wait * 1000)}ms"
        page = self._transport.call("GET", "/v1/events", query=query, wait=wait)
        return EventPage([Event.from_json(event) for event in page["events"]], page["cursor"], page["more"])

    def files(self, path: str | os.PathLike[str]) -> Iterator[File]:
        """The files that are under `path` now."""
        return map(File.from_json, self._transport.pages("/v1/files", {"path": wire_path(path)}))

    def explain(self, url: str | os.PathLike[str]) -> Json:
        """What is known of one file, and why each consumer took or skipped it."""
        return self._transport.call("GET", "/v1/explain", query={"url": wire_path(url)})

    def locations(self) -> list[Json]:
        return list(self._transport.call("GET", "/v1/locations")["locations"])

    def reconcile(self, location: str) -> Json:
        """Lists a location, and returns when that listing has finished."""
        call = route("locations", location) + "/reconcile"
        return self._transport.call("POST", call, query={"wait": True}, wait=_LONGEST_LISTING_SECONDS)

    def _open(self, call: str, path: str | os.PathLike[str] | None, options: Json) -> Json:
        if path is not None:
            return self._transport.call("PUT", call, body={"path": wire_path(path), **options})
        if options:
            raise ValueError(f"give the path as well to set {', '.join(options)}")
        return self._transport.call("GET", call)
