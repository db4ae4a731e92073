"""The real binary, as a user of its own."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

from filetide import Client
from harness.process import Process, environment, free_port
from scene import SETTLE_SECONDS, Folders, Setup

TOKEN = "dummy-admin-token-for-the-writers-tests"
_USER_ID = 61234
_CAP_LEASE = 1 << 28


class Service:
    """Keeps its address across restarts."""

    def __init__(self, binary: Path, folders: Folders, setup: Setup) -> None:
        self._folders = folders
        self._data = folders.service / "data"
        self._config = folders.service / "filetide.toml"
        # An address for each test process, so that none takes the port of a service that is down.
        self._listen = f"127.1.{os.getpid() // 254 % 256}.{os.getpid() % 254 + 1}:{free_port()}"
        self.server = f"http://{self._listen}"
        self.client = Client(self.server, TOKEN, retry_seconds=30)
        self._env = {"FILETIDE_SERVER": self.server, "FILETIDE_TOKEN": TOKEN}
        lease = ["--inh-caps=+lease", "--ambient-caps=+lease"] if setup.has_lease else []
        self._command = ["setpriv", f"--reuid={_USER_ID}", f"--regid={_USER_ID}", "--clear-groups", *lease, str(binary)]
        self._capabilities = _CAP_LEASE if setup.has_lease else 0
        self._job = shutil.copy(Path(__file__).with_name("job.py"), folders.service)
        self._processes: list[_Server] = []
        self._reloads = 0
        self.backups: list[Path] = []

    def start(self) -> None:
        self._write_config()
        arguments = ["serve", "--config", self._config, "--data-dir", self._data, "--listen", self._listen]
        name = f"serve-{len(self._processes)}"
        self._processes.append(_Server(name, [*self._command, *arguments], self._folders.service, self._env))
        self._processes[-1].wait_for_output("filetide is listening on")
        status = self._processes[-1].status()
        assert status["Uid"].split() == [str(_USER_ID)] * 4
        assert int(status["CapEff"], 16) == self._capabilities

    def kill(self) -> None:
        assert self._processes[-1].is_running(), "the service has exited by itself"
        self._processes[-1].kill()

    def send(self, number: signal.Signals) -> None:
        self._processes[-1].send(number)

    def reload(self) -> None:
        self._reloads += 1
        self._write_config()
        self.run("reload")

    def back_up(self) -> None:
        self.backups.append(self._folders.service / f"backup-{len(self.backups)}")
        self.run("backup", self.backups[-1])

    def restore(self, backup: Path) -> None:
        shutil.rmtree(self._data)
        self.run("restore", backup, "--data-dir", self._data)

    def run(self, *arguments: str | Path) -> None:
        env = environment(self._folders.service, self._env)
        result = subprocess.run([*self._command, *arguments], env=env, capture_output=True, text=True, timeout=60)
        assert result.returncode == 0, f"filetide {arguments[0]} failed: {result.stdout}{result.stderr}"

    def close(self) -> None:
        for process in self._processes:
            process.kill()
            print(f"--- {process.name}\n{process.log()}")

    def _write_config(self) -> None:
        # The Python that runs the tests may lie where only root can go.
        job = ["/usr/bin/python3", "-IS", str(self._job), str(self._folders.taken_by_job)]
        # Only a location whose keys have changed restarts.
        settle_ms = round(SETTLE_SECONDS * 1000) + self._reloads
        self._config.write_text(
            f"""
            locations.store = {{ url = "{self._folders.location}", settle = "{settle_ms}ms", allow_cleanup = true }}
            jobs.take.command = {json.dumps(job)}
            triggers.take = {{ path = "{self._folders.job_inbox}/", job = "take" }}
            """
        )


class _Server(Process):
    def status(self) -> dict[str, str]:
        lines = Path(f"/proc/{self._child.pid}/status").read_text().splitlines()
        return {name: value for name, _, value in (line.partition(":") for line in lines)}

    def is_running(self) -> bool:
        return self._child.poll() is None

    def send(self, number: signal.Signals) -> None:
        self._child.send_signal(number)
