"""Airflow 3: an event trigger for asset watchers, a deferrable sensor, and `claim` for the task that loads."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from airflow.sdk import BaseHook, BaseSensorOperator, Connection, Context, PokeReturnValue, get_current_context
from airflow.sdk.exceptions import AirflowSkipException
from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from filetide.client import Client
from filetide.errors import Unavailable
from filetide.handoff import DEFAULT_OPTIONS, Claim, Ticket, issue_ticket, redeem
from filetide.stream import Stream, StreamOptions

__all__ = ["FilesSensor", "FilesTrigger", "claim"]


class FilesTrigger(BaseEventTrigger):
    """Fires with a ticket for each batch of `stream`, which it leases but never commits.

    `conn_id` names a connection whose host is the server's URL and whose password is the token. Without it the
    client's defaults apply.
    """

    def __init__(
        self,
        stream: str,
        path: str,
        options: StreamOptions | None = None,
        conn_id: str | None = None,
        poll_seconds: float = 2,
    ) -> None:
        super().__init__()
        self.stream = stream
        self.path = path
        self.options = options or {}
        self.conn_id = conn_id
        self.poll_seconds = poll_seconds

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("stream", "path", "options", "conn_id", "poll_seconds")
        return "filetide.airflow.FilesTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        connection = await BaseHook.aget_connection(self.conn_id) if self.conn_id else None
        # The triggerer's few threads serve all triggers, so none is held for a long poll or a retry.
        client = _client(connection, retry_seconds=0)
        stream: Stream | None = None
        away = False
        while True:
            try:
                if stream is None:
                    stream = await asyncio.to_thread(_open, client, self.stream, self.path, self.options)
                if ticket := await asyncio.to_thread(issue_ticket, stream):
                    yield TriggerEvent({"filetide": ticket})
                    return
                away = False
            except Unavailable as error:
                if not away:
                    self.log.warning("%s", error)
                away = True
            await asyncio.sleep(self.poll_seconds)


class FilesSensor(BaseSensorOperator):
    """Waits for a batch of `stream`, and returns its ticket for a later task to `claim`."""

    template_fields: Sequence[str] = ("stream", "path")

    def __init__(
        self,
        *,
        stream: str,
        path: str,
        options: StreamOptions | None = None,
        conn_id: str | None = None,
        deferrable: bool = True,
        poke_interval: timedelta | float = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(poke_interval=poke_interval, **kwargs)
        self.stream = stream
        self.path = path
        self.options = options or {}
        self.conn_id = conn_id
        self.deferrable = deferrable

    def poke(self, context: Context) -> PokeReturnValue:
        try:
            ticket = issue_ticket(_open(_connect(self.conn_id), self.stream, self.path, self.options))
        except Unavailable as error:
            self.log.warning("%s", error)
            ticket = None
        return PokeReturnValue(is_done=ticket is not None, xcom_value=ticket)

    def execute(self, context: Context) -> Any:
        if not self.deferrable:
            return super().execute(context)
        if found := self.poke(context):
            return found.xcom_value
        trigger = FilesTrigger(self.stream, self.path, self.options, self.conn_id, self.poke_interval)
        self.defer(trigger=trigger, method_name="execute_complete", timeout=timedelta(seconds=self.timeout))

    def execute_complete(self, context: Context, event: Mapping[str, Ticket]) -> Ticket:
        return event["filetide"]


@contextmanager
def claim(ticket: Ticket | None = None, *, conn_id: str | None = None) -> Iterator[Claim]:
    """Gives a task its files, and commits them if the block ends without an error.

    They are those of a sensor's `ticket`, or else of the asset events that started this run. The task is skipped if
    they have been committed already, or have gone to a newer run.
    """
    with redeem(_connect(conn_id), [ticket] if ticket else _triggering_tickets()) as claimed:
        if not claimed.files:
            raise AirflowSkipException("no files: this run has no batch that is still leased to it")
        yield claimed


def _triggering_tickets() -> list[Ticket]:
    events = get_current_context()["triggering_asset_events"]
    payloads = [event.extra.get("payload") for of_one_asset in events.values() for event in of_one_asset]
    return [payload["filetide"] for payload in payloads if isinstance(payload, dict) and "filetide" in payload]


def _open(client: Client, name: str, path: str, options: StreamOptions) -> Stream:
    return client.stream(name, path, **(DEFAULT_OPTIONS | options))


def _connect(conn_id: str | None) -> Client:
    return _client(BaseHook.get_connection(conn_id) if conn_id else None)


def _client(connection: Connection | None, retry_seconds: float = 300) -> Client:
    if connection is None:
        return Client(retry_seconds=retry_seconds)
    if not connection.host:
        raise ValueError(f"connection {connection.conn_id} needs a host: the URL of filetide")
    host = connection.host if "://" in connection.host else f"{connection.schema or 'http'}://{connection.host}"
    server = f"{host}:{connection.port}" if connection.port else host
    return Client(server, connection.password, retry_seconds=retry_seconds)
