"""A batch of files, and the lease under which a worker holds it."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress

from filetide.errors import LeaseLost, NotFound, ServiceError
from filetide.model import File, Json
from filetide.transport import Transport, log

_RENEWALS_PER_LEASE = 3


class Batch:
    """Files that the service offers, unchanged, until they are committed.

    `(history, id)` never names two different batches. A batch continues `(previous_history, id - 1)`; a sink that
    last saw anything else has met a restored or rebuilt service, and may be offered files that it has, under
    another `discovered_at`.
    """

    def __init__(self, transport: Transport, stream_route: str, body: Json) -> None:
        self.id: int = body["id"]
        self.history: str = body["history"]
        self.previous_history: str | None = body.get("previous_history")
        self.lease: str | None = body.get("lease")
        self.attempts: int = body["attempts"]
        self.committed: bool = body.get("committed", False)
        self.files = [File.from_json(file) for file in body["files"]]
        self._lease_seconds: float = body["lease_seconds"]
        self._transport = transport
        self._route = stream_route
        self._let_go = threading.Event()

    def __repr__(self) -> str:
        return f"<Batch {self.id} of {len(self.files)} files>"

    @property
    def held(self) -> bool:
        """False once this worker has committed, released, abandoned or lost the batch."""
        return not (self.committed or self._let_go.is_set())

    def commit(
        self,
        *,
        failed: Mapping[str, str] | None = None,
        missing: Iterable[str] = (),
        superseded: Iterable[str] = (),
    ) -> None:
        """Marks the files as done, except those named here by URL. Safe to repeat.

        `failed` files are parked with their error, `missing` ones are recorded as gone, and the current version of
        a `superseded` one is offered later. Raises `LeaseLost` if another worker has taken the batch.
        """
        report = {
            "failed": [{"url": url, "error": error} for url, error in (failed or {}).items()],
            "missing": list(missing),
            "superseded": list(superseded),
        }
        self._send("commit", report)
        self.committed = True
        self.abandon()

    def renew(self) -> None:
        """Extends the lease, or raises `LeaseLost`."""
        self._send("renew", {})

    def release(self) -> None:
        """Hands the batch back to be offered again at once. If the service is away, the lease lapses instead."""
        if self.held:
            self.abandon()
            with suppress(ServiceError):
                self._send("release", {}, retry=False)

    def abandon(self) -> None:
        """Stops renewing, so that the batch is offered again when its lease lapses."""
        self._let_go.set()

    def keep_alive(self) -> None:
        """Renews the lease in the background for as long as the batch is held."""
        threading.Thread(target=self._renew_while_held, name=f"filetide-lease-{self.id}", daemon=True).start()

    def _renew_while_held(self) -> None:
        while not self._let_go.wait(self._lease_seconds / _RENEWALS_PER_LEASE):
            try:
                self.renew()
            except NotFound:
                return
            except ServiceError as error:
                if not self.committed:
                    log.warning("cannot renew the lease of batch %d: %s", self.id, error)

    def _send(self, action: str, report: Json, *, retry: bool = True) -> None:
        body = {"batch": self.id, "lease": self.lease or "", **report}
        try:
            self._transport.call("POST", f"{self._route}/{action}", body=body, retry=retry)
        except LeaseLost:
            self.abandon()
            raise
