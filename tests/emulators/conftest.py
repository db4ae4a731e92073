"""Fixtures. An emulator starts when a test first needs it; every test gets its own bucket, queue and service."""

import os
from contextlib import ExitStack

import pytest

pytest.register_assert_rewrite("harness")

from harness import azurite, cloudbox, entra, minio, ministack, pstest, seaweedfs, unwired  # noqa: E402
from harness.process import OFFLINE  # noqa: E402
from harness.service import Service  # noqa: E402

os.environ.update(OFFLINE)


def emulator_fixture(name, module):
    @pytest.fixture(scope="session", name=name)
    def emulator(tmp_path_factory):
        with module.serve(tmp_path_factory.mktemp(name)) as running:
            yield running

    return emulator


_azurite = emulator_fixture("azurite", azurite)
_cloudbox = emulator_fixture("cloudbox", cloudbox)
_entra = emulator_fixture("entra", entra)
_ministack = emulator_fixture("ministack", ministack)
_pstest = emulator_fixture("pstest", pstest)
_seaweedfs = emulator_fixture("seaweedfs", seaweedfs)


@pytest.fixture(scope="session")
def azurite_with_entra(entra, tmp_path_factory):
    with azurite.serve(tmp_path_factory.mktemp("azurite"), entra) as running:
        yield running


@pytest.fixture
def own_servers():
    with ExitStack() as servers:
        yield servers


@pytest.fixture
def bucket(request, tmp_path, own_servers):
    """A bucket on the emulator that the test's `on` mark names, as EMULATOR or EMULATOR-VARIANT."""
    emulator = request.getfixturevalue
    match request.param.split("-"):
        case ["azurite"]:
            made = azurite.AzuriteBucket(emulator("azurite"))
        case ["azurite", "entra"]:
            made = azurite.AzuriteBucket(emulator("azurite_with_entra"))
        case ["azurite", "unwired"]:
            made = unwired.UnwiredAzure(emulator("azurite"), emulator("entra"))
        case ["cloudbox", "unwired"]:
            made = unwired.UnwiredGoogle(emulator("cloudbox"))
        case ["cloudbox", "published"]:
            made = unwired.UnwiredGoogle(emulator("cloudbox"), their_folder="")
        case ["cloudbox", *payload_format]:
            made = cloudbox.CloudboxBucket(emulator("cloudbox"), *payload_format)
        case ["minio"]:
            made = own_servers.enter_context(minio.serve_bucket(tmp_path))
        case ["ministack", "unwired"]:
            made = unwired.UnwiredS3(emulator("ministack"))
        case ["ministack", *route]:
            made = ministack.MinistackBucket(emulator("ministack"), *route)
        case ["pstest"]:
            made = pstest.PstestBucket(emulator("cloudbox"), emulator("pstest"))
        case ["seaweedfs"]:
            made = seaweedfs.SeaweedBucket(emulator("seaweedfs"))
        case _:
            pytest.fail(f"unknown emulator {request.param}")
    if front := getattr(made, "front", None):
        own_servers.enter_context(front)
    return made


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("on"):
        metafunc.parametrize("bucket", mark.args, indirect=True)


@pytest.fixture
def serve(bucket, tmp_path):
    """Starts filetide on the bucket. `tables` joins its file; other keywords are location keys, and None unsets."""
    services = []

    def start(wait_for_listing=True, tables="", **settings):
        service = Service(tmp_path, bucket, settings, tables)
        services.append(service)
        service.start()
        if wait_for_listing:
            service.wait_for_first_listing()
        return service

    yield start
    for service in services:
        service.close()
