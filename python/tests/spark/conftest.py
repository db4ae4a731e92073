"""One Spark for all tests, and a query for each."""

import pyspark
import pytest

from harness import ministack
from support import cluster
from support.job import Job


def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        if not cluster.FEATURES[mark.args[0]]:
            pytest.skip(f"Spark {pyspark.__version__} is tested without {mark.args[0]}")


@pytest.fixture(scope="session")
def spark(emulator, tmp_path_factory):
    session = cluster.start(tmp_path_factory.mktemp("spark"), emulator(ministack))
    yield session
    session.stop()


@pytest.fixture
def job(spark, lake, tmp_path):
    yield Job(spark, lake, tmp_path)
    for query in spark.streams.active:
        query.stop()


@pytest.fixture
def small_splits(spark):
    """Makes Spark split files of a few kilobytes."""
    spark.conf.set("spark.sql.files.maxPartitionBytes", 4096)
    yield
    spark.conf.unset("spark.sql.files.maxPartitionBytes")
