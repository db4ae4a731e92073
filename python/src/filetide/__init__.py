"""Client for the filetide file-events service."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from filetide.batch import Batch
from filetide.client import Client
from filetide.errors import (
    BadRequest,
    Conflict,
    CursorExpired,
    CursorInvalid,
    FiletideError,
    Forbidden,
    LeaseLost,
    NotFound,
    ServiceError,
    Unauthorized,
    Unavailable,
)
from filetide.model import Delivery, Event, EventPage, File
from filetide.stream import Offer, Stream, StreamOptions
from filetide.trigger import Trigger

if TYPE_CHECKING:
    from filetide import airflow as airflow
    from filetide import dagster as dagster
    from filetide import delta as delta
    from filetide import spark as spark
    from filetide import storage as storage

__all__ = [
    "BadRequest",
    "Batch",
    "Client",
    "Conflict",
    "CursorExpired",
    "CursorInvalid",
    "Delivery",
    "Event",
    "EventPage",
    "File",
    "FiletideError",
    "Forbidden",
    "LeaseLost",
    "NotFound",
    "Offer",
    "ServiceError",
    "Stream",
    "StreamOptions",
    "Trigger",
    "Unauthorized",
    "Unavailable",
]

_EXTRAS = ("airflow", "dagster", "delta", "spark", "storage")


def __getattr__(name: str) -> ModuleType:
    """Imports an extra on first use, so that `import filetide` needs none of their libraries."""
    if name not in _EXTRAS:
        raise AttributeError(f"module 'filetide' has no attribute {name!r}")
    try:
        return import_module(f"filetide.{name}")
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"filetide.{name} needs {error.name}: pip install 'filetide[{name}]'", name=error.name
        ) from error
