"""Triggers: the service runs a job when files arrive."""

from filetide.model import Json
from filetide.transport import Transport, route


class Trigger:
    """Made by `Client.trigger`."""

    def __init__(self, transport: Transport, name: str) -> None:
        self.name = name
        self._transport = transport
        self._route = route("triggers", name)

    def status(self) -> Json:
        return self._transport.call("GET", self._route)

    def runs(self) -> list[Json]:
        return list(self._transport.call("GET", f"{self._route}/runs")["runs"])

    def pause(self) -> None:
        self._transport.call("POST", f"{self._route}/pause")

    def resume(self) -> None:
        self._transport.call("POST", f"{self._route}/resume")

    def run(self) -> Json:
        """Starts a run now, whatever the timers say."""
        return self._transport.call("POST", f"{self._route}/run", repeatable=False)

    def delete(self) -> None:
        self._transport.call("DELETE", self._route)
