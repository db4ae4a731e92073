"""Files and events as the service describes them."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

Json = dict[str, Any]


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
    }
