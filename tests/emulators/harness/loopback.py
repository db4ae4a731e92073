"""HTTP servers inside the test process, for the calls that no emulator has."""

import json
import re
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Call:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes

    @property
    def path(self) -> str:
        return urlsplit(self.target).path

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query))


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict[str, str]


def reply(status: int, value: dict) -> Reply:
    body = json.dumps(value).encode()
    return Reply(status, body, {"Content-Type": "application/json", "Content-Length": str(len(body))})


def error(status: int, message: str) -> Reply:
    """In the form that Azure and Google share."""
    return reply(status, {"error": {"code": status, "message": message}})


def forward(call: Call, address: str) -> Reply:
    """Uses http.client, since requests would normalise the keys in the path."""
    connection = HTTPConnection(address)
    try:
        connection.request(call.method, call.target, call.body, call.headers)
        response = connection.getresponse()
        headers = {name: value for name, value in response.getheaders() if name.lower() != "transfer-encoding"}
        return Reply(response.status, response.read(), headers)
    finally:
        connection.close()


class Loopback:
    """Serves `answer` on a port of its own."""

    # Calls whose "METHOD TARGET" matches this are denied, as for want of a permission.
    denied: str | None = None

    def __init__(self, tls: ssl.SSLContext | None = None):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, call: Call) -> Reply:
        raise NotImplementedError


class _Handler(BaseHTTPRequestHandler):
    def handle_call(self):
        owner = self.server.owner
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        denied = owner.denied and re.search(owner.denied, f"{call.method} {call.target}")
        # Either end may have been killed in the middle of the call.
        with suppress(ConnectionError):
            answer = error(403, "Denied by the test") if denied else owner.answer(call)
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(answer.body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = handle_call
