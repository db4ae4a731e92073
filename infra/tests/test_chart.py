"""What the Helm chart renders."""

import json
import re
import subprocess
from pathlib import Path

import kubernetes_validate
import pytest
import tomllib
import yaml

INFRA = Path(__file__).parents[1]
CONFIG = '[locations.lake]\nurl = "s3://lake/raw {{ x }}/"\n'
REQUIRED = {"image": {"repository": "filetide"}, "config": CONFIG}
EVERYTHING = REQUIRED | {
    "secrets": ["tokens"],
    "env": [{"name": "AWS_REGION", "value": "eu-west-1"}],
    "tlsSecret": "certificate",
    "serviceAccount": {"annotations": {"azure.workload.identity/client-id": "id"}},
    "podLabels": {"azure.workload.identity/use": True},
    "podAnnotations": {"team": "data"},
    "storage": {"className": "ssd"},
    "volumes": [{"name": "inbox", "persistentVolumeClaim": {"claimName": "inbox"}}],
    "volumeMounts": [{"name": "inbox", "mountPath": "/srv/inbox"}],
    "tolerations": [{"key": "data", "operator": "Exists"}],
    "monitoring": {
        "tokenSecret": "reader",
        "rules": (INFRA / "prometheus/alerts.yml").read_text(),
        "labels": {"release": "prometheus"},
    },
}


def helm_template(values: dict, release: str = "lake") -> subprocess.CompletedProcess:
    command = ["helm", "template", release, INFRA / "helm/filetide", "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(values: dict, release: str = "lake") -> dict[str, dict]:
    result = helm_template(values, release)
    assert result.returncode == 0, result.stderr
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(result.stdout) if manifest}


def pod(manifests: dict) -> dict:
    return manifests["StatefulSet"]["spec"]["template"]


@pytest.mark.parametrize("values", [REQUIRED, EVERYTHING], ids=["required", "everything"])
def test_the_manifests_fit_the_kubernetes_schemas_and_each_other(values):
    manifests = render(values)

    for kind in ("ConfigMap", "Service", "ServiceAccount", "StatefulSet"):
        kubernetes_validate.validate(manifests[kind], "1.37", strict=True)
    spec = pod(manifests)["spec"]
    volumes = {volume["name"] for volume in spec["volumes"]} | {"data"}
    assert {mount["name"] for mount in spec["containers"][0]["volumeMounts"]} == volumes
    assert manifests["Service"]["spec"]["selector"].items() <= pod(manifests)["metadata"]["labels"].items()


@pytest.mark.parametrize("missing", REQUIRED)
def test_a_missing_value_is_named(missing):
    result = helm_template({key: value for key, value in REQUIRED.items() if key != missing})

    assert result.returncode == 1
    assert re.search(rf"{missing}\S* is required", result.stderr)


def test_the_pod_fits_the_image():
    dockerfile = (INFRA / "Dockerfile").read_text()
    command = json.loads(re.search(r"^CMD (.*)", dockerfile, re.MULTILINE)[1])
    options = dict(zip(command[1::2], command[2::2], strict=True))
    manifests = render(REQUIRED)
    spec = pod(manifests)["spec"]
    (container,) = spec["containers"]
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}

    assert [Path(options["--config"])] == [mounts["config"] / name for name in manifests["ConfigMap"]["data"]]
    assert Path(options["--data-dir"]).parent == mounts["data"]
    assert options["--listen"] == f"0.0.0.0:{container['ports'][0]['containerPort']}"
    assert spec["securityContext"]["runAsNonRoot"]
    assert f"\nUSER {spec['securityContext']['runAsUser']}:{spec['securityContext']['runAsGroup']}\n" in dockerfile


def test_the_image_and_the_chart_have_the_versions_of_the_crate():
    crate = tomllib.loads((INFRA.parent / "Cargo.toml").read_text())["package"]

    assert f"FROM rust:{crate['rust-version']}-" in (INFRA / "Dockerfile").read_text()
    assert pod(render(REQUIRED))["spec"]["containers"][0]["image"] == f"filetide:{crate['version']}"


def test_the_configuration_is_passed_on_as_it_is_and_a_change_restarts_the_pod():
    before, after = render(REQUIRED), render(REQUIRED | {"config": CONFIG + 'queue = "auto"\n'})

    assert before["ConfigMap"]["data"]["filetide.toml"] == CONFIG
    assert pod(before)["metadata"]["annotations"] != pod(after)["metadata"]["annotations"]


def test_tls_reaches_the_configuration_the_probes_and_the_scraper():
    manifests = render(EVERYTHING)
    (container,) = pod(manifests)["spec"]["containers"]
    (folder,) = (mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "tls")

    config = tomllib.loads(manifests["ConfigMap"]["data"]["filetide.toml"])
    assert config["tls"] == {"certificate": f"{folder}/tls.crt", "key": f"{folder}/tls.key"}
    assert {value["httpGet"]["scheme"] for key, value in container.items() if key.endswith("Probe")} == {"HTTPS"}
    assert manifests["ServiceMonitor"]["spec"]["endpoints"][0]["scheme"] == "https"


def test_monitoring_carries_the_alert_rules_and_the_job_name_that_they_expect():
    manifests = render(EVERYTHING)

    assert manifests["PrometheusRule"]["spec"] == yaml.safe_load(EVERYTHING["monitoring"]["rules"])
    assert manifests["PrometheusRule"]["metadata"]["labels"]["release"] == "prometheus"
    assert manifests["Service"]["metadata"]["labels"][manifests["ServiceMonitor"]["spec"]["jobLabel"]] == "filetide"


def test_two_releases_share_no_name_and_no_pod():
    lake, logs = render(EVERYTHING), render(EVERYTHING, "logs")

    assert all(lake[kind]["metadata"]["name"] != logs[kind]["metadata"]["name"] for kind in lake)
    assert not lake["Service"]["spec"]["selector"].items() <= pod(logs)["metadata"]["labels"].items()
