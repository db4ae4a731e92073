"""Calls generated from the OpenAPI document, valid and not."""

import os
import subprocess
import sys
from pathlib import Path

from folder import FolderService

from harness.process import environment
from harness.service import TOKEN
from harness.stream import Stream

CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


def test_no_call_fails_the_service_or_strays_from_the_document(tmp_path):
    with FolderService(tmp_path, '[jobs.idle]\ncommand = ["true"]\n') as service:
        service.wait_for_first_listing()
        service.call("PUT", "triggers/hourly", {"path": service.path, "job": "idle"})
        for number in range(5):
            service.drop(f"{number}.csv")
        Stream(service, "sales", service.path, max_files_per_batch=1).process(2)
        service.wait_for(lambda: service.call("GET", "triggers/hourly/runs")["runs"], "a run")

        options = {
            "header": f"Authorization: Bearer {TOKEN}",
            "checks": CHECKS,
            "phases": "examples,coverage,fuzzing",
            "seed": os.environ.get("CONTRACT_SEED", "1"),
            "max-examples": os.environ.get("CONTRACT_EXAMPLES", "30"),
            "generation-database": "none",
            "suppress-health-check": "all",
            "request-timeout": "90",
        }
        hooks = {"SCHEMATHESIS_HOOKS": "schemathesis_hooks", "PYTHONPATH": str(Path(__file__).parent)}
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
        result = subprocess.run(
            command + [f"--{name}={value}" for name, value in options.items()],
            cwd=tmp_path,
            env=environment(tmp_path, {"CONTRACT_PATH": service.path, **hooks}),
        )

        assert result.returncode == 0
        assert service.call("GET", "streams/sales")["last_batch"] > 2, "no generated call reached the stream"
        service.drop("last.csv")
        assert "last.csv" in Stream(service, "afterwards", service.path).process(6)
