"""A seed for each test, and folders that the service's user can reach."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from harness.process import OFFLINE, REPOSITORY

# Every combination in `Setup` once.
_DEFAULT_SEEDS = "0..12"

os.environ.update(OFFLINE)
# The service's user has to move what the writers made.
os.umask(0)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "seed" in metafunc.fixturenames:
        first, end = os.environ.get("FILETIDE_SEEDS", _DEFAULT_SEEDS).split("..")
        metafunc.parametrize("seed", range(int(first), int(end)))


def _reachable_folder() -> Iterator[Path]:
    """pytest's own lie in a folder that only root may enter."""
    with TemporaryDirectory(prefix="filetide-writers-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


root = pytest.fixture(_reachable_folder, name="root")
programs = pytest.fixture(_reachable_folder, name="programs", scope="session")


@pytest.fixture(scope="session")
def binary(programs: Path) -> Path:
    built = os.environ.get("FILETIDE_BIN") or REPOSITORY / "target/debug/filetide"
    return Path(shutil.copy(built, programs / "filetide"))
