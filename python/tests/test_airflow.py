"""tests/dags in a real Airflow: API server, scheduler and triggerer."""

import json
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from harness.process import environment, free_port
from harness.service import TOKEN
from support.group import Group

AIRFLOW = Path(sys.executable).with_name("airflow")


class Airflow:
    def __init__(self, lake, home: Path, processes: ExitStack):
        self._home, self._processes, self._port = home, processes, free_port()
        self._env = {
            "AIRFLOW_HOME": str(home),
            "AIRFLOW_CONN_FILETIDE": json.dumps({"conn_type": "generic", "host": lake.server, "password": TOKEN}),
            "AIRFLOW__API__BASE_URL": f"http://127.0.0.1:{self._port}",
            "AIRFLOW__API_AUTH__JWT_SECRET": "dummy-secret-" * 6,
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__DAGS_FOLDER": str(Path(__file__).with_name("dags")),
            "AIRFLOW__CORE__HOSTNAME_CALLABLE": "socket.gethostname",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "1",
            "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "120",
            "INBOX": lake.path,
            "NOTES": str(home),
        }

    def start(self) -> None:
        for command in (["db", "migrate"], ["dags", "reserialize"]):
            subprocess.run([AIRFLOW, *command], env=environment(self._home, self._env), check=True)
        self._spawn("api-server", "--host", "127.0.0.1", "--port", str(self._port)).wait_for_port(self._port)
        self.scheduler = self._spawn("scheduler", "--skip-serve-logs")
        self.start_triggerer()

    def start_triggerer(self) -> None:
        self.triggerer = self._spawn("triggerer", "--skip-serve-logs")

    def wait_for_tasks(self, dag: str, *expected: str) -> None:
        """`expected` is the state of each task instance so far, oldest run first."""

        def states():
            query = "SELECT state FROM task_instance WHERE dag_id = ? ORDER BY run_id, task_id DESC"
            with closing(sqlite3.connect(self._home / "airflow.db", timeout=60)) as database:
                return tuple(state or "none" for (state,) in database.execute(query, [dag]))

        self.scheduler.wait_for(lambda: states() == expected, lambda: f"{dag} to be {expected}, not {states()}")

    def loaded(self, dag: str) -> list[str]:
        return (self._home / dag).read_text().split()

    def _spawn(self, *command: str) -> Group:
        return self._processes.enter_context(Group(command[0], [AIRFLOW, *command], self._home, self._env))


@pytest.fixture
def airflow(lake, tmp_path):
    with ExitStack() as processes:
        airflow = Airflow(lake, tmp_path, processes)
        airflow.start()
        yield airflow


def test_the_sensor_and_the_asset_watcher(airflow, lake, tmp_path):
    airflow.wait_for_tasks("sensed", "deferred", "none")
    lake.land_ids(1, folder="sensed/")
    airflow.wait_for_tasks("sensed", "success", "success")
    assert airflow.loaded("sensed") == ["sensed/1.json"]
    assert lake.states("sensed") == {"sensed/1.json": "committed"}

    # A failed run loses nothing.
    (tmp_path / "fail-watched").touch()
    lake.land_ids(2, folder="watched/")
    airflow.wait_for_tasks("watched", "failed")
    assert lake.states("watched") == {"watched/2.json": "leased"}
    # Stands in for the lease's lapse: one short enough to wait for could also lapse under a run that is queued.
    lake.client.stream("watched").batch(1).release()
    airflow.wait_for_tasks("watched", "failed", "success")

    # A new triggerer does not fire again for a committed file.
    airflow.triggerer.terminate()
    airflow.start_triggerer()
    lake.land_ids(3, folder="watched/")
    airflow.wait_for_tasks("watched", "failed", "success", "success")
    assert airflow.loaded("watched") == ["watched/2.json", "watched/3.json"]
    assert set(lake.states("watched").values()) == {"committed"}
