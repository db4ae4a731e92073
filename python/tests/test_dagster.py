"""The sensor and its runs, in a real Dagster instance."""

import dagster
import pytest

import filetide
from filetide.dagster import claim, files_sensor
from harness.wait import until


class Deployment:
    def __init__(self, lake, instance, **options):
        self.instance = instance
        self.loaded = []
        self.failing = False

        @dagster.asset
        def sales(context: dagster.AssetExecutionContext):
            with claim(context) as claimed:
                if self.failing:
                    raise RuntimeError("the warehouse is down")
                for file in claimed.files:
                    if "bad" in file.key:
                        claimed.park(file, "unreadable")
                    else:
                        self.loaded.append(file.key)

        self.sensor = files_sensor("sales", lake.path, options=options, job=dagster.define_asset_job("load"))
        self.definitions = dagster.Definitions(assets=[sales], sensors=[self.sensor])

    def tick(self) -> list[dagster.RunRequest]:
        with dagster.build_sensor_context(self.instance, definitions=self.definitions) as context:
            return self.sensor.evaluate_tick(context).run_requests

    def succeeds(self, request: dagster.RunRequest) -> bool:
        job = self.definitions.resolve_job_def("load")
        return job.execute_in_process(instance=self.instance, tags=request.tags, raise_on_error=False).success


@pytest.fixture
def instance():
    with dagster.instance_for_test(overrides={"telemetry": {"enabled": False}}) as instance:
        yield instance


def test_the_run_commits_the_batch(lake, instance):
    deployment = Deployment(lake, instance)
    assert deployment.tick() == []
    lake.land({"a": b"1", "bad": b"2"})
    (request,) = deployment.tick()
    assert deployment.tick() == []
    assert lake.states() == {"a": "leased", "bad": "leased"}

    for _ in range(2):
        assert deployment.succeeds(request)
        assert deployment.loaded == ["a"]
    assert lake.states() == {"a": "committed", "bad": "parked"}


def test_a_failed_run_can_be_retried(lake, instance):
    deployment = Deployment(lake, instance)
    lake.land({"a": b"1"})
    (request,) = deployment.tick()
    deployment.failing = True
    assert not deployment.succeeds(request)
    deployment.failing = False
    assert deployment.succeeds(request)
    assert deployment.loaded == ["a"]


def test_a_run_that_never_comes_is_requested_again(lake, instance):
    lake.land({"a": b"1"})
    (lost,) = Deployment(lake, instance, lease_duration="1s").tick()
    deployment = Deployment(lake, instance)
    (again,) = until(deployment.tick, "the lease to lapse")
    assert again.run_key != lost.run_key
    assert deployment.succeeds(lost)
    assert deployment.loaded == []
    assert deployment.succeeds(again)
    assert deployment.loaded == ["a"]


def test_batches_in_flight_get_a_run_each(lake, instance):
    lake.land_ids(1, 2, 3)
    assert len(Deployment(lake, instance, max_files_per_batch=1, max_in_flight=2).tick()) == 2


def test_a_run_that_the_sensor_did_not_start_has_no_files(instance):
    @dagster.asset
    def load(context):
        claim(context)

    with pytest.raises(filetide.FiletideError, match="files_sensor"):
        dagster.materialize([load], instance=instance)
