"""Passing a batch from the scheduler that leased it to the run that loads and commits it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypedDict

from filetide.batch import Batch
from filetide.client import Client
from filetide.errors import LeaseLost
from filetide.model import File
from filetide.stream import Stream, StreamOptions

# Nobody renews a lease while its run is queued, so it has to outlast the queue.
DEFAULT_OPTIONS: StreamOptions = {"lease_duration": "15 minutes"}


class Ticket(TypedDict):
    """Names one lease of one batch. It is small, and useless without a token."""

    stream: str
    history: str
    batch: int
    lease: str
    file_count: int


class Claim:
    """The files that one run has to handle."""

    def __init__(self, files: list[File]) -> None:
        self.files = files
        self.parked: dict[str, str] = {}
        self.superseded: set[str] = set()

    def park(self, file: File, error: str) -> None:
        """Sets one bad file aside, so that the others can be committed."""
        self.parked[file.url] = error

    def supersede(self, file: File) -> None:
        """Reports that a file was rewritten before it was read. Its current version comes in a later run."""
        self.superseded.add(file.url)


def issue_ticket(stream: Stream) -> Ticket | None:
    """Leases the next batch, if there is one."""
    batch = stream.next().batch
    if batch is None:
        return None
    return Ticket(
        stream=stream.name, history=batch.history, batch=batch.id, lease=batch.lease or "", file_count=len(batch.files)
    )


@contextmanager
def redeem(client: Client, tickets: Iterable[Ticket]) -> Iterator[Claim]:
    """Holds the tickets' batches, and commits them if the block ends without an error.

    A ticket whose batch is committed, or has gone to a newer run, gives no files. After an error the lease is left
    to lapse: a retry of this run can still use its ticket, and a run that always fails is not started in a tight loop.
    """
    with ExitStack() as leases:
        batches = []
        for ticket in {(ticket["stream"], ticket["lease"]): ticket for ticket in tickets}.values():
            if batch := _still_leased(client, ticket):
                batch.keep_alive()
                leases.callback(batch.abandon)
                batches.append(batch)
        claim = Claim([file for batch in batches for file in batch.files])
        yield claim
        for batch in batches:
            urls = {file.url for file in batch.files}
            failed = {url: error for url, error in claim.parked.items() if url in urls}
            batch.commit(failed=failed, superseded=claim.superseded & urls)


def _still_leased(client: Client, ticket: Ticket) -> Batch | None:
    batch = client.stream(ticket["stream"]).batch(ticket["batch"])
    if batch is None or batch.committed or (batch.history, batch.lease) != (ticket["history"], ticket["lease"]):
        return None
    try:
        batch.renew()
    except LeaseLost:
        return None
    return batch
