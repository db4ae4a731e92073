"""HTTP calls to the service: finding it, the token, and retries while it restarts."""

import ipaddress
import json
import logging
import os
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, SSLError

from filetide.errors import ServiceError, Unavailable, from_problem
from filetide.model import Json

DEFAULT_SERVER = "http://127.0.0.1:7480"
LONG_POLL_SECONDS = 20

_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
# A server that has never answered is more likely a wrong address than a restart.
_FIRST_CONTACT_SECONDS = 15
_LONGEST_PAUSE_SECONDS = 2
_PASSING_STATUSES = (502, 503, 504)

log = logging.getLogger("filetide")


class Transport:
    def __init__(self, server: str | None, token: str | None, retry_seconds: float) -> None:
        self.server = (server or os.environ.get("FILETIDE_SERVER") or DEFAULT_SERVER).rstrip("/")
        if not self.server.startswith(("http://", "https://")):
            raise ValueError(f"the server must be a URL such as {DEFAULT_SERVER}, not {self.server!r}")
        self._token = token or os.environ.get("FILETIDE_TOKEN")
        self._retry_seconds = retry_seconds
        self._has_answered = False
        self._pool = urllib3.PoolManager(maxsize=8, retries=False)

    def call(
        self,
        method: str,
        route: str,
        *,
        query: Json | None = None,
        body: Json | None = None,
        wait: float = 0,
        retry: bool = True,
        repeatable: bool = True,
    ) -> Json:
        """Makes one call. `wait` is how long the service may hold it.

        A call that is not `repeatable` is tried again only if it cannot have reached the service.
        """
        url = self.server + route + _query_string(query or {})
        payload = None if body is None else json.dumps(body, default=_to_wire)
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=_ANSWER_SECONDS + wait)
        pauses = self._pauses() if retry else iter(())
        while True:
            try:
                response = self._pool.request(method, url, body=payload, headers=self._headers(), timeout=timeout)
            except HTTPError as error:
                failure: ServiceError = Unavailable(
                    f"cannot reach filetide at {self.server}: {error.__cause__ or error}",
                    "start it with `filetide serve`, or set FILETIDE_SERVER",
                )
                may_pass = not isinstance(error, SSLError) and (repeatable or isinstance(error, ConnectTimeoutError))
            else:
                self._has_answered = True
                if response.status < 300:
                    return self._decode(response)
                failure = self._refusal(response)
                may_pass = repeatable and response.status in _PASSING_STATUSES
            pause = next(pauses, None) if may_pass else None
            if pause is None:
                raise failure
            time.sleep(pause)

    def pages(self, route: str, query: Json) -> Iterator[Json]:
        """Every row of a paged list of files."""
        while True:
            page = self.call("GET", route, query=query)
            yield from page["files"]
            if not page["more"]:
                return
            query = {**query, "cursor": page["cursor"]}

    def _pauses(self) -> Iterator[float]:
        seconds = self._retry_seconds if self._has_answered else min(self._retry_seconds, _FIRST_CONTACT_SECONDS)
        if seconds > 0:
            log.warning("filetide at %s is unavailable; trying again for %g seconds", self.server, seconds)
        deadline = time.monotonic() + seconds
        pause = 0.05
        while time.monotonic() < deadline:
            yield pause
            pause = min(pause * 2, _LONGEST_PAUSE_SECONDS)

    def _headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json"}
        # Read for each call, since a rebuilt service may have made a new token.
        if token := self._token or _local_token(self.server):
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def _decode(self, response: urllib3.BaseHTTPResponse) -> Json:
        try:
            return dict(response.json()) if response.data else {}
        except (ValueError, TypeError):
            raise self._stranger(response) from None

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> ServiceError:
        body = response.data and "json" in response.headers.get("Content-Type", "") and self._decode(response)
        return from_problem(body) if body and "code" in body else self._stranger(response)

    def _stranger(self, response: urllib3.BaseHTTPResponse) -> ServiceError:
        kind = Unavailable if response.status in _PASSING_STATUSES else ServiceError
        return kind(
            f"{self.server} answered {response.status} with {response.data[:200]!r}",
            "check that this is the address of filetide, and any proxy in between",
        )


def route(collection: str, name: str) -> str:
    return f"/v1/{collection}/{quote(name, safe='')}"


def wire_path(path: str | os.PathLike[str]) -> str:
    """A URL as it is; a folder made absolute, since the service has another working directory."""
    text = os.fspath(path)
    if not text:
        raise ValueError("the path is empty")
    return text if "://" in text else os.path.abspath(text)


def _query_string(query: Json) -> str:
    given = {
        name: str(value).lower() if isinstance(value, bool) else value
        for name, value in query.items()
        if value is not None
    }
    return "?" + urlencode(given, quote_via=quote) if given else ""


def _to_wire(value: Any) -> str:
    if isinstance(value, timedelta):
        milliseconds = value // timedelta(milliseconds=1)
        return f"{milliseconds}ms" if milliseconds % 1000 else f"{milliseconds // 1000}s"
    if isinstance(value, datetime):
        if value.tzinfo is None:
            raise ValueError(f"{value} needs a time zone")
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return wire_path(value)


def _local_token(server: str) -> str | None:
    """The token that `filetide serve` made for this user. It is never sent to another machine."""
    if not _is_loopback(urlsplit(server).hostname or ""):
        return None
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    try:
        return Path(state, "filetide", "token").read_text().strip()
    except FileNotFoundError:
        return None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
