"""A module of infra/terraform, applied by OpenTofu."""

import json
import shutil
import subprocess
from pathlib import Path

from harness.process import REPOSITORY, environment, installed
from harness.s3 import ACCESS_KEY, REGION, SECRET_KEY


class AwsModule:
    def __init__(self, folder: Path, endpoint: str, **variables):
        self._folder = shutil.copytree(REPOSITORY / "infra/terraform/aws", folder / "module")
        provider = {
            "region": REGION,
            "access_key": ACCESS_KEY,
            "secret_key": SECRET_KEY,
            "s3_use_path_style": True,
            "endpoints": dict.fromkeys(["iam", "s3", "sns", "sqs", "sts"], endpoint),
        }
        (self._folder / "provider.tf.json").write_text(json.dumps({"provider": {"aws": provider}}))
        (self._folder / "terraform.tfvars.json").write_text(json.dumps(variables))
        # Should the module come to use another service, its calls stay on the emulator too.
        self._env = environment(folder, {"AWS_ENDPOINT_URL": endpoint})
        self._tofu("init")

    def apply(self) -> dict:
        """Returns the outputs."""
        self._tofu("apply", "-auto-approve")
        return {name: output["value"] for name, output in json.loads(self._tofu("output", "-json")).items()}

    def _tofu(self, command: str, *arguments: str) -> str:
        result = subprocess.run(
            [installed("tofu"), command, "-no-color", *arguments],
            cwd=self._folder,
            env=self._env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout
