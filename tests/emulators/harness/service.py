"""The filetide binary, serving one bucket."""

import json
import os
import subprocess
from pathlib import Path
from urllib.parse import urljoin

import requests

from harness.bucket import PREFIX, Bucket
from harness.process import REPOSITORY, Process, environment, free_port, installed
from harness.wait import TIMEOUT_SECONDS

BINARY = Path(os.environ.get("FILETIDE_BIN") or REPOSITORY / "target/debug/filetide").resolve()
LOCATION = "lake"
TOKEN = "dummy-admin-token-for-the-emulator-tests"


class Service:
    """Keeps its port and its data across restarts."""

    def __init__(self, folder: Path, bucket: Bucket, settings: dict, tables: str = ""):
        assert BINARY.exists(), f"{BINARY} is missing: run cargo build, or set FILETIDE_BIN"
        self.folder = folder
        self.bucket = bucket
        self.path = bucket.url(PREFIX)
        self.settings = {"url": self.path, **bucket.settings, **settings}
        self.tables = tables
        self.data_dir = folder / "data"
        self._listen = f"127.0.0.1:{bucket.service_port or free_port()}"
        self._client_env = {"FILETIDE_SERVER": f"http://{self._listen}", "FILETIDE_TOKEN": TOKEN}
        self._processes: list[Process] = []

    def start(self, days_ahead: int = 0) -> None:
        env = self.bucket.env | {"FILETIDE_TOKEN": TOKEN}
        if days_ahead:
            env |= {
                "LD_PRELOAD": str(installed("libfaketime.so")),
                "FAKETIME": f"+{days_ahead}d",
                "FAKETIME_DONT_FAKE_MONOTONIC": "1",
                "NO_FAKE_STAT": "1",
            }
        arguments = ["--config", self._write_config(), "--data-dir", self.data_dir, "--listen", self._listen]
        self._server = self.spawn("serve", *arguments, env=env)
        self._server.wait_for_output("filetide is listening on")

    def _write_config(self) -> Path:
        config = self.folder / "filetide.toml"
        table = "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.settings.items() if value is not None)
        config.write_text(f"[locations.{LOCATION}]\n{table}{self.tables}")
        return config

    def stop(self) -> None:
        assert self._server.terminate() == 0

    def kill(self) -> None:
        self._server.kill()

    def log(self) -> str:
        return self._server.log()

    def close(self) -> None:
        """Ends every process and prints its log, which pytest shows if the test failed."""
        for process in self._processes:
            process.kill()
            print(f"--- {process.stderr}\n{process.log()}")

    def spawn(self, command: str, *arguments, env: dict[str, str] | None = None) -> Process:
        name = f"{command}-{len(self._processes)}"
        process = Process(name, [BINARY, command, *arguments], self.folder, env or self._client_env)
        self._processes.append(process)
        return process

    def run(self, *arguments: str, status: int = 0, env: dict[str, str] | None = None) -> list[dict]:
        """Runs a client command with --json and returns the values that it printed."""
        result = subprocess.run(
            [BINARY, *arguments, "--json"],
            env=environment(self.folder, env or self._client_env),
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert result.returncode == status, (result.stdout + result.stderr).decode()
        return [json.loads(line) for line in result.stdout.splitlines()]

    def run_on_file(self, *arguments: str) -> list[dict]:
        """Runs a command that needs no service, with the service's configuration and credentials."""
        return self.run(*arguments, "--config", str(self._write_config()), env=self.bucket.env | self._client_env)

    def request(self, method: str, route: str, body: dict | None = None, **query) -> requests.Response:
        return requests.request(
            method,
            urljoin(f"http://{self._listen}/v1/", route),
            params=query,
            json=body,
            headers={"Authorization": f"Bearer {TOKEN}"},
            timeout=TIMEOUT_SECONDS,
        )

    def call(self, method: str, route: str, body: dict | None = None, **query) -> dict:
        response = self.request(method, route, body, **query)
        assert response.ok, f"{method} {route}: {response.status_code} {response.text}"
        return response.json() if response.content else {}

    def location(self) -> dict:
        return self.call("GET", f"locations/{LOCATION}")

    def files(self) -> dict[str, int]:
        """The inventory: each key with its size."""
        page = self.call("GET", "files", path=self.path, limit=10_000)
        assert not page["more"]
        return {file["key"]: file["size"] for file in page["files"]}

    def reconcile(self) -> dict:
        (result,) = self.run("reconcile", LOCATION)
        return {count: result[count] for count in ("listed", "found", "vanished")}

    def check(self, *options: str, status: int = 0) -> dict[str, dict[str, str]]:
        """Runs `filetide check`. For each status, gives the names of its checks with their details."""
        (report,) = self.run("check", LOCATION, *options, status=status)
        by_status = {"ok": {}, "failed": {}, "skipped": {}}
        for check in report["checks"]:
            by_status[check["status"]][check["name"]] = check["detail"]
        return by_status

    def wait_for(self, condition, what):
        return self._server.wait_for(condition, what)

    def wait_for_trouble(self) -> str:
        """Waits for bad health, and returns its cause."""
        return self.wait_for(lambda: self.location()["health"].get("cause"), "bad health")

    def wait_for_good_health(self) -> None:
        self.wait_for(lambda: self.location()["health"]["status"] == "ok", lambda: f"health: {self.location()}")

    def wait_for_first_listing(self) -> None:
        self.wait_for(
            lambda: self.location()["listing"].get("last_finished_at"),
            lambda: f"the first listing: {self.location()}",
        )

    def wait_for_acknowledgements(self) -> None:
        """Acknowledging follows the commit, so afterwards every notice sent so far has had its effect."""
        self.wait_for(
            lambda: self.bucket.unacknowledged() == 0,
            lambda: f"{self.bucket.unacknowledged()} acknowledgements: {self.location()}",
        )
