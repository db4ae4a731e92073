"""The driver's place in a stream. An offset names a batch, whose files the service never changes."""

from collections.abc import Callable
from typing import TypedDict

from filetide.batch import Batch
from filetide.errors import FiletideError, LeaseLost, NotFound
from filetide.spark.state import Report
from filetide.stream import Stream
from filetide.transport import LONG_POLL_SECONDS

# Long enough to spare the service Spark's polling, short enough not to hold up a query's other sources or its stop.
_IDLE_WAIT_SECONDS = 0.25
_START_OVER = (
    "start a new checkpoint with a new filetide.stream; `filetide stream import` marks the files that you already have"
)


class Offset(TypedDict):
    stream: str
    """The stream's identity, which differs for one that was deleted and made again."""
    batch: int
    history: str


class Position:
    def __init__(self, stream: Stream, reports: Callable[[Batch], list[Report]]) -> None:
        self._stream = stream
        self._reports = reports
        self._identity: str = stream.settings["id"]
        self._until: int | None = None
        self._checked: Offset | None = None
        self._uncommitted = {batch["id"] for batch in stream.settings["in_flight"]}
        self._held: dict[int, Batch] = {}

    def initial(self) -> Offset:
        return Offset(stream=self._identity, batch=0, history="")

    def stop_at_head(self) -> None:
        self._until = self._stream.status()["head"]

    def advance(self, start: Offset, most_batches: int) -> Offset:
        """The offset up to `most_batches` beyond `start`, which Spark has finished with."""
        if start != self._checked:
            self._check(start)
        # Spark itself commits a batch only once there is a later one, which would leave the last files of every run
        # in the backlog. A committed batch stays readable, so Spark can still replay it.
        self.commit(start)
        end = start
        while end["batch"] - start["batch"] < most_batches and (batch := self._after(end, patient=end is start)):
            end = Offset(stream=self._identity, batch=batch.id, history=batch.history)
        self._checked = end
        return end

    def between(self, start: Offset, end: Offset) -> list[Batch]:
        self._require_same_stream(end)
        batches = [self._held.get(id) or self._fetch(id) for id in range(start["batch"] + 1, end["batch"] + 1)]
        if batches and batches[-1].history != end["history"]:
            raise self._forked(end["batch"])
        for batch in batches:
            self._hold(batch)
        return batches

    def commit(self, end: Offset) -> None:
        self._require_same_stream(end)
        due = sorted(id for id in self._uncommitted if id <= end["batch"])
        if due and end["batch"] not in self._held:
            self._check(end)
        for id in due:
            try:
                self._commit(self._held.get(id) or self._fetch(id))
            except (LeaseLost, NotFound):
                self._check(end)
                self._commit(self._fetch(id))
            self._uncommitted.remove(id)
            if held := self._held.pop(id, None):
                held.abandon()

    def close(self) -> None:
        for batch in self._held.values():
            batch.abandon()

    def _commit(self, batch: Batch) -> None:
        if batch.committed:
            return
        reports = self._reports(batch)
        batch.commit(
            failed={report.url: report.error for report in reports if report.outcome == "failed"},
            missing=[report.url for report in reports if report.outcome == "missing"],
            superseded=[report.url for report in reports if report.outcome == "superseded"],
        )

    def _after(self, offset: Offset, *, patient: bool) -> Batch | None:
        """The batch that follows. It is asked for by id first, since a driver that died may have planned it."""
        wanted = offset["batch"] + 1
        draining = patient and self._until is not None
        while (batch := self._stream.batch(wanted)) is None:
            wait = LONG_POLL_SECONDS if draining else _IDLE_WAIT_SECONDS
            offer = self._stream.next(wait=wait, until=self._until)
            if offer.batch is None:
                if not (draining and offer.pending):
                    return None
            elif offer.batch.id == wanted:
                batch = offer.batch
                break
            elif offer.batch.id < wanted:
                self._check(offset)
                if draining:
                    self._commit(offer.batch)
            else:
                batch = self._fetch(wanted)
                break
        if (batch.previous_history or "") != offset["history"]:
            raise self._forked(offset["batch"])
        self._hold(batch)
        return batch

    def _hold(self, batch: Batch) -> None:
        if not batch.committed and batch.id not in self._held:
            self._held[batch.id] = batch
            self._uncommitted.add(batch.id)
            batch.keep_alive()

    def _check(self, offset: Offset) -> None:
        self._require_same_stream(offset)
        if offset["batch"] > 0:
            if self._fetch(offset["batch"]).history != offset["history"]:
                raise self._forked(offset["batch"])
            return
        status = self._stream.status()
        if status["last_batch"] > len(status["in_flight"]):
            raise FiletideError(
                f"the checkpoint is new, but stream {self._stream.name} has already delivered files, which this query "
                "would never see",
                "go back to the stream's checkpoint, or set filetide.stream to a new name to read everything again",
            )

    def _require_same_stream(self, offset: Offset) -> None:
        if offset.get("stream") != self._identity:
            raise FiletideError(
                f"the checkpoint does not belong to stream {self._stream.name}: it was written for another one, or the "
                "stream was deleted or the service rebuilt since",
                _START_OVER,
            )

    def _fetch(self, id: int) -> Batch:
        if (batch := self._stream.batch(id)) is None:
            raise self._forked(id)
        return batch

    def _forked(self, id: int) -> FiletideError:
        return FiletideError(
            f"stream {self._stream.name} no longer has the batch {id} that the checkpoint needs: the service was "
            "restored from a backup, or the checkpoint is an old copy",
            _START_OVER,
        )
