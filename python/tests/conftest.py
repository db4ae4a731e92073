"""Fixtures. Every test gets its own service, on a folder unless its `on` mark names other stores."""

import os
from contextlib import ExitStack
from functools import cache

import pytest

from filetide import Client
from harness import azurite, cloudbox, ministack, wait
from harness.process import OFFLINE, Process
from harness.service import BINARY
from support.folder import Folder
from support.lake import Lake

# A developer's own credentials and settings stay out of reach.
for variable in list(os.environ):
    if variable.startswith(("AWS_", "AZURE_", "GOOGLE_", "AIRFLOW", "DAGSTER", "FILETIDE_SERVER", "FILETIDE_TOKEN")):
        del os.environ[variable]
os.environ.update(OFFLINE, AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)

# Spark and Airflow take long to start on a busy machine.
wait.TIMEOUT_SECONDS = 200

EMULATED = {
    "s3": (ministack, ministack.MinistackBucket),
    "azure": (azurite, azurite.AzuriteBucket),
    "gcs": (cloudbox, cloudbox.CloudboxBucket),
}


def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("on"):
        metafunc.parametrize("bucket", mark.args, indirect=True)


@pytest.fixture(scope="session")
def emulator(tmp_path_factory):
    """Starts an emulator when a test first asks for it."""
    with ExitStack() as running:
        yield cache(lambda module: running.enter_context(module.serve(tmp_path_factory.mktemp("emulator"))))


@pytest.fixture
def bucket(request, emulator, tmp_path):
    store = getattr(request, "param", "folder")
    if store == "folder":
        return Folder(tmp_path / "bucket")
    module, make_bucket = EMULATED[store]
    return make_bucket(emulator(module))


@pytest.fixture
def lake(bucket, tmp_path, monkeypatch):
    """A running service, which the environment points to."""
    lake = Lake(tmp_path, bucket, {"allow_cleanup": True})
    try:
        lake.start()
        lake.wait_for_first_listing()
        for name, value in lake.worker_env.items():
            monkeypatch.setenv(name, value)
        yield lake
    finally:
        lake.close()


@pytest.fixture
def own_client(bucket, tmp_path, monkeypatch):
    """A client that finds the token of a service that made its own. The service has a job and a volume."""
    config = tmp_path / "filetide.toml"
    config.write_text(
        f"""
        locations.inbox = {{ url = "{bucket.url("in/")}", settle = "0s" }}
        jobs.load.command = ["cat"]
        volumes."main.sales.landing" = "{bucket.url("in/team=sales/")}"
        """
    )
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".local/state"))
    with Process("serve", [BINARY, "serve", "--config", config, "--listen", "127.0.0.1:0"], tmp_path) as service:
        yield Client(service.wait_for_output(r"listening on (\S+)\n")[1])


@pytest.fixture
def table(tmp_path):
    return tmp_path / "table"
