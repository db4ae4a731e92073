"""Files and events as the service describes them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Delivery:
    """The identity of a file as it was delivered. One name can hold many files in turn, even with equal versions."""

    url: str
    version: str
    discovered_at: datetime

    @staticmethod
    def from_json(body: Json) -> "Delivery":
        return Delivery(body["url"], body["version"], datetime.fromisoformat(body["discovered_at"]))


@dataclass(frozen=True, slots=True, kw_only=True)
class File:
    """One version of one file. `url` is never percent-encoded."""

    url: str
    key: str
    size: int
    version: str
    modified_at: datetime
    discovered_at: datetime
    replaces: bool = False
    """The file was delivered before, and this delivery stands in for that one."""
    replaced: Delivery | None = None
    """That one delivery. It has another URL after a rename, and is this very delivery in a replay."""

    @property
    def delivery(self) -> Delivery:
        return Delivery(self.url, self.version, self.discovered_at)

    @staticmethod
    def from_json(body: Json) -> "File":
        return File(**_file_fields(body))


@dataclass(frozen=True, slots=True, kw_only=True)
class Event(File):
    kind: Literal["created", "modified", "deleted"]
    found_by: Literal["notification", "listing", "probe"]

    @staticmethod
    def from_json(body: Json) -> "Event":
        return Event(**_file_fields(body), kind=body["kind"], found_by=body["found_by"])


@dataclass(frozen=True, slots=True)
class EventPage:
    events: list[Event]
    cursor: str
    """Save it once the events are handled, and pass it to the next call."""
    more: bool


def _file_fields(body: Json) -> Json:
    return {
        "url": body["url"],
        "key": body["key"],
        "size": body["size"],
        "version": body["version"],
        "modified_at": datetime.fromisoformat(body["modified_at"]),
        "discovered_at": datetime.fromisoformat(body["discovered_at"]),
        "replaces": body.get("replaces", False),
        "replaced": Delivery.from_json(body["replaced"]) if body.get("replaced") else None,
    }
