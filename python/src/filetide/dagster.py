"""Dagster: a sensor that starts a run for each batch, and `claim` for the op or asset that loads it."""

import json
from contextlib import AbstractContextManager
from typing import Any

from dagster import AssetExecutionContext, OpExecutionContext, RunRequest, SensorDefinition, SkipReason, sensor

from filetide.client import Client
from filetide.errors import FiletideError
from filetide.handoff import DEFAULT_OPTIONS, Claim, issue_ticket, redeem
from filetide.stream import StreamOptions

__all__ = ["claim", "files_sensor"]

_TICKET_TAG = "filetide/ticket"
# Dagster gives a tick one minute, and the next tick tries again anyway.
_RETRY_SECONDS = 10
_RUNS_PER_TICK = 25


def files_sensor(
    stream: str,
    path: str,
    *,
    options: StreamOptions | None = None,
    client: Client | None = None,
    **sensor_arguments: Any,
) -> SensorDefinition:
    """A sensor that leases batches of `stream` and requests a run for each. It never commits.

    `sensor_arguments` go to `dagster.sensor`: `job` or `target`, `name`, `minimum_interval_seconds` and so on.
    """

    def request_runs() -> list[RunRequest] | SkipReason:
        service = client or Client(retry_seconds=_RETRY_SECONDS)
        opened = service.stream(stream, path, **(DEFAULT_OPTIONS | (options or {})))
        requests: list[RunRequest] = []
        while len(requests) < _RUNS_PER_TICK and (ticket := issue_ticket(opened)):
            # A batch that is offered again has a new lease, and so gets a new run.
            run_key = f"{ticket['history']}/{ticket['batch']}/{ticket['lease']}"
            requests.append(RunRequest(run_key=run_key, tags={_TICKET_TAG: json.dumps(ticket)}))
        return requests or SkipReason(f"stream {stream} has no batch to offer")

    name = "filetide_" + "".join(character if character.isalnum() else "_" for character in stream)
    arguments: dict[str, Any] = {"name": name, **sensor_arguments}
    return sensor(**arguments)(request_runs)


def claim(
    context: OpExecutionContext | AssetExecutionContext, *, client: Client | None = None
) -> AbstractContextManager[Claim]:
    """Gives a run its files, and commits them if the block ends without an error.

    There are none if they have been committed already, or have gone to a newer run.
    """
    ticket = context.run.tags.get(_TICKET_TAG)
    if ticket is None:
        raise FiletideError("this run has no batch of files", "let filetide.dagster.files_sensor start it")
    return redeem(client or Client(), [json.loads(ticket)])
