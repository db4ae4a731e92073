"""What an operator relies on: backups in a bucket, and the metrics behind the alert rules."""

import re

import pytest

from harness.process import REPOSITORY
from harness.stream import Stream


@pytest.mark.on("ministack", "minio", "azurite", "cloudbox")
def test_a_lost_disk_is_restored_from_the_bucket_and_no_file_is_lost(bucket, serve, tmp_path):
    service = serve()
    stream = Stream(service, "orders", service.path)
    bucket.put("in/before.csv")
    assert stream.process(1) == ["in/before.csv"]
    service.stop()
    service.tables = f'[backup]\nto = "{bucket.url("backups/")}"\n'
    service.start()
    (backup,) = service.wait_for(lambda: [key for key in bucket.contents() if key.startswith("backups/")], "a backup")
    bucket.put("in/after.csv")
    assert stream.process(1) == ["in/after.csv"]
    service.wait_for_acknowledgements()

    service.kill()
    service.data_dir = tmp_path / "new-disk"
    service.run_on_file("restore", bucket.url(backup), "--data-dir", str(service.data_dir))
    service.start()

    assert stream.process(1) == ["in/after.csv"]
    assert stream.next() is None


@pytest.mark.on("ministack")
def test_every_metric_in_the_alert_rules_is_exported(bucket, serve, tmp_path):
    tables = f"""
        [backup]
        to = "{tmp_path}/backups"
        [jobs.nothing]
        command = ["true"]
        [triggers.all]
        path = "{bucket.url("in/")}"
        job = "nothing"
    """
    service = serve(tables=tables)
    Stream(service, "orders", service.path)
    wanted = set(re.findall(r"filetide_\w+", (REPOSITORY / "infra/prometheus/alerts.yml").read_text()))
    assert wanted

    def missing():
        return wanted - set(re.findall(r"^filetide_\w+", service.request("GET", "/metrics").text, re.MULTILINE))

    service.wait_for(lambda: not missing(), missing)
