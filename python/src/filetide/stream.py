"""Streams: named, durable consumers that hand out each file once."""

import os
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal, TypedDict

from filetide.batch import Batch
from filetide.errors import FiletideError, NotFound
from filetide.model import File, Json
from filetide.transport import LONG_POLL_SECONDS, Transport, log, route

_LONGEST_CLEANUP_SECONDS = 24 * 3600


class CleanSource(TypedDict, total=False):
    mode: Literal["off", "move", "delete"]
    retention: str | timedelta
    move_destination: str | os.PathLike[str] | None


class StreamOptions(TypedDict, total=False):
    include_existing_files: bool
    allow_overwrites: bool | Literal["as_new"] | None
    """An overwritten file is parked (None), passed over (False), replaces the earlier one (True) or is a new one."""
    glob: str | None
    include_hidden: bool
    modified_after: str | datetime | None
    modified_before: str | datetime | None
    max_files_per_batch: int
    max_bytes_per_batch: int | None
    max_in_flight: int
    lease_duration: str | timedelta
    clean_source: CleanSource


@dataclass(frozen=True, slots=True)
class Offer:
    batch: Batch | None
    pending: bool
    """Work remains, such as a running listing or a batch leased to another worker."""
    waiting_for: str | None


class Stream:
    """Made by `Client.stream`. `settings` is the service's description of the stream at that moment."""

    def __init__(self, transport: Transport, name: str, settings: Json) -> None:
        self.name = name
        self.settings = settings
        self._transport = transport
        self._route = route("streams", name)

    def __repr__(self) -> str:
        return f"<Stream {self.name} on {self.settings['path']}>"

    @property
    def url(self) -> str:
        """The folder that the stream reads, with a volume path resolved."""
        return str(self.settings.get("url") or self.settings["path"])

    def batches(self, *, available_now: bool = False) -> Generator[Batch, None, None]:
        """Yields batches for ever, or with `available_now` until the files that are there now are done.

        Each lease is renewed in the background until you commit or release its batch. Leaving the loop releases the
        batch in hand.
        """
        until = self.status()["head"] if available_now else None
        waiting_for = None
        while True:
            offer = self.next(wait=LONG_POLL_SECONDS, until=until)
            if offer.batch is not None:
                yield from self.lend(offer.batch)
            elif available_now and not offer.pending:
                return
            elif offer.waiting_for and offer.waiting_for != waiting_for:
                log.info("stream %s is waiting for %s", self.name, offer.waiting_for)
            waiting_for = offer.waiting_for

    def lend(self, batch: Batch) -> Iterator[Batch]:
        """Yields one batch on the terms of `batches`."""
        batch.keep_alive()
        try:
            yield batch
            if batch.held and self.settings["max_in_flight"] == 1:
                # Its renewed lease would keep the loop waiting for ever.
                raise FiletideError(
                    f"batch {batch.id} of stream {self.name} is still open",
                    "call batch.commit() or batch.release() before taking the next one, or raise max_in_flight",
                )
        except BaseException:
            batch.release()
            raise

    def next(self, *, wait: float = 0, until: int | None = None) -> Offer:
        """Asks once for a batch, of files up to the earlier head `until`. Renewing its lease is up to the caller."""
        body: Json = {"wait": f"{round(wait * 1000)}ms"} if wait else {}
        if until is not None:
            body["until"] = until
        answer = self._transport.call("POST", f"{self._route}/next", body=body, wait=wait)
        batch = Batch(self._transport, self._route, answer["batch"]) if answer["batch"] else None
        return Offer(batch, answer["pending"], answer.get("waiting_for"))

    def batch(self, id: int) -> Batch | None:
        """A batch again, under its current lease; None if the service has no such batch."""
        try:
            return Batch(self._transport, self._route, self._transport.call("GET", f"{self._route}/batches/{id}"))
        except NotFound:
            return None

    def status(self) -> Json:
        """The options, `head`, `last_batch`, `in_flight`, `counts` and `backlog`."""
        return self._transport.call("GET", self._route)

    def files(self, state: str | None = None) -> Iterator[Json]:
        """The stream's record of each file, or of those in one `state`, such as `parked`."""
        return self._transport.pages(f"{self._route}/files", {"state": state})

    def is_current(self, file: File) -> bool:
        """The service knows of no later file under that name, and of no delete."""
        current = self._transport.call("GET", "/v1/explain", query={"url": file.url}).get("file")
        return current is not None and File.from_json(current).discovered_at <= file.discovered_at

    def retry(self, urls: Iterable[str] | None = None) -> Json:
        """Offers parked files again: those named, or all."""
        return self._transport.call("POST", f"{self._route}/retry", body={} if urls is None else {"urls": list(urls)})

    def cleanup(self, *, dry_run: bool = False) -> Json:
        """Moves or deletes the processed files that `clean_source` says are due."""
        query = {"wait": True, "dry_run": dry_run}
        return self._transport.call("POST", f"{self._route}/cleanup", query=query, wait=_LONGEST_CLEANUP_SECONDS)

    def delete(self) -> None:
        self._transport.call("DELETE", self._route)
