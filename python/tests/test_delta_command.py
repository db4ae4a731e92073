"""`python -m filetide.delta`"""

import json
import os
import subprocess
import sys

import pytest
from deltalake import DeltaTable

from harness.process import Process
from support.tables import column

PYTHON = os.environ.get("FILETIDE_USER_PYTHON", sys.executable)
COMMAND = [PYTHON, "-m", "filetide.delta", "sales"]


def run(lake, table, *arguments: str, command: list = COMMAND) -> subprocess.CompletedProcess:
    line = [*command, lake.path, table, "--available-now", *arguments]
    return subprocess.run(line, cwd=lake.folder, capture_output=True, text=True)


def test_it_loads_and_names_its_own_flags(lake, table):
    lake.land({"a.csv": b"id,v\n1,a\n", "b.csv": b"id;v\n2;b\n", "c.txt": b"x"})
    result = run(lake, table, "--format", "csv", "--glob", "*.csv", "--json")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout).items() >= {"files": 1, "rows": 1, "parked": 1}.items()
    assert "set --delimiter to ';'" in result.stderr
    assert column(table) == [1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--delimiter", "||"], 2, "--delimiter must be one character"),
        (["--storage-option", "x"], 2, "KEY=VALUE"),
        (["--token", "wrong"], 1, "token"),
    ],
)
def test_mistakes_get_a_message_and_a_status(lake, table, arguments, status, message):
    result = run(lake, table, "--format", "csv", *arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_it_runs_until_terminated(lake, table, tmp_path):
    with Process("loader", [*COMMAND, lake.path, table, "--format", "json"], tmp_path, lake.worker_env) as loader:
        lake.land_ids(1)
        loader.wait_for(lambda: DeltaTable.is_deltatable(str(table)) and column(table) == [1], "the row")
        assert loader.terminate() == 143


def test_memory_does_not_grow_with_a_file(lake, table):
    def peak_mebibytes(mebibytes: int) -> int:
        lake.land({f"{mebibytes}.txt": b"".join(b"%01023d\n" % line for line in range(mebibytes << 10))})
        # The peak that `getrusage` reports would include that of this process.
        code = "import filetide.delta.__main__ as command; command.main(); print(open('/proc/self/status').read())"
        result = run(lake, table, "--format", "text", command=[PYTHON, "-c", code, "sales"])
        assert f"loaded {mebibytes << 10} rows" in result.stdout, result.stderr
        return int(result.stdout.partition("VmHWM:")[2].split()[0]) >> 10

    small = peak_mebibytes(200)
    assert peak_mebibytes(800) - small < 300


@pytest.mark.parametrize(
    ("words", "choice"), [([], True), (["true"], True), (["false"], False), (["as_new"], "as_new"), (["unset"], None)]
)
def test_the_choices_for_overwrites(lake, table, words, choice):
    lake.stream(allow_overwrites=not choice)
    command = [PYTHON, "-m", "filetide.delta", "--allow-overwrites", *words, "sales"]
    result = run(lake, table, "--format", "csv", command=command)
    assert result.returncode == 0, result.stderr
    assert lake.client.stream("sales").settings.get("allow_overwrites") == choice
