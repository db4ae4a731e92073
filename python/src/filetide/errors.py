"""What the client raises. The service's errors have a class for each stable `code`."""

from collections.abc import Mapping
from typing import Any


class FiletideError(Exception):
    """Something went wrong; `hint` says what to do about it."""

    def __init__(self, detail: str, hint: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.detail} (hint: {self.hint})" if self.hint else self.detail


class ServiceError(FiletideError):
    """The service refused a call. `problem` is its whole answer."""

    def __init__(self, detail: str, hint: str | None = None, problem: Mapping[str, Any] | None = None) -> None:
        super().__init__(detail, hint)
        self.problem = dict(problem or {})

    @property
    def code(self) -> str | None:
        return self.problem.get("code")


class BadRequest(ServiceError):
    """An argument is wrong."""


class Unauthorized(ServiceError):
    """The token is missing or unknown."""


class Forbidden(ServiceError):
    """The token's role or paths do not allow this."""


class NotFound(ServiceError):
    """There is no such stream, batch, trigger or location."""


class Conflict(ServiceError):
    """The call contradicts what already exists."""


class CursorInvalid(ServiceError):
    """The cursor belongs to another cache, or to a history that a restore undid."""


class CursorExpired(ServiceError):
    """The cursor is older than the log."""

    @property
    def catch_up_cursor(self) -> str:
        """Continues the feed with the missed files that still exist."""
        return str(self.problem["catch_up_cursor"])


class LeaseLost(ServiceError):
    """Another worker has the batch now."""


class Unavailable(ServiceError):
    """The service stayed away for longer than the client retries."""


_BY_CODE: dict[str, type[ServiceError]] = {
    "bad_request": BadRequest,
    "unauthorized": Unauthorized,
    "forbidden": Forbidden,
    "not_found": NotFound,
    "conflict": Conflict,
    "cursor_invalid": CursorInvalid,
    "cursor_expired": CursorExpired,
    "lease_lost": LeaseLost,
    "unavailable": Unavailable,
}


def from_problem(problem: Mapping[str, Any]) -> ServiceError:
    kind = _BY_CODE.get(problem["code"], ServiceError)
    return kind(problem.get("detail") or problem["code"], problem.get("hint"), problem)
