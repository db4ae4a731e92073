"""Fixtures. An emulator starts when a test first needs it; every test gets its own bucket, queue and service."""

import os

import pytest

pytest.register_assert_rewrite("harness")

from harness import azurite, cloudbox, minio, ministack, pstest, seaweedfs  # noqa: E402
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
_ministack = emulator_fixture("ministack", ministack)
_pstest = emulator_fixture("pstest", pstest)
_seaweedfs = emulator_fixture("seaweedfs", seaweedfs)


@pytest.fixture
def bucket(request, tmp_path):
    """A bucket on the emulator that the test's `on` mark names, as EMULATOR or EMULATOR-VARIANT."""
    emulator = request.getfixturevalue
    name, *variant = request.param.split("-")
    match name:
        case "azurite":
            yield azurite.AzuriteBucket(emulator("azurite"))
        case "cloudbox":
            yield cloudbox.CloudboxBucket(emulator("cloudbox"), *variant)
        case "minio":
            with minio.serve_bucket(tmp_path) as served:
                yield served
        case "ministack":
            yield ministack.MinistackBucket(emulator("ministack"), *variant)
        case "pstest":
            yield pstest.PstestBucket(emulator("cloudbox"), emulator("pstest"))
        case "seaweedfs":
            yield seaweedfs.SeaweedBucket(emulator("seaweedfs"))
        case _:
            pytest.fail(f"unknown emulator {name}")


def pytest_generate_tests(metafunc):
    if mark := metafunc.definition.get_closest_marker("on"):
        metafunc.parametrize("bucket", mark.args, indirect=True)


@pytest.fixture
def serve(bucket, tmp_path):
    """Starts filetide on the bucket. Keywords override the location's settings, and None removes one."""
    services = []

    def start(wait_for_listing=True, **settings):
        service = Service(tmp_path, bucket, settings)
        services.append(service)
        service.start()
        if wait_for_listing:
            service.wait_for_first_listing()
        return service

    yield start
    for service in services:
        service.close()
