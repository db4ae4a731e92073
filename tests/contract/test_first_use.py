"""A new user's first commands, with no configuration and no token. .ci/install runs this on installed binaries."""

import json
import subprocess

import requests

from harness.process import Process, environment
from harness.service import BINARY
from harness.wait import TIMEOUT_SECONDS


def test_serve_a_folder_and_load_its_file_once(tmp_path):
    (tmp_path / "inbox").mkdir()
    with Process("serve", [BINARY, "serve", "inbox", "--listen", "127.0.0.1:0"], tmp_path) as server:
        url = server.wait_for_output(r"listening on (\S+)\s")[1]
        # Its output is a file, so the link must not sign anybody in.
        assert server.wait_for_output(r"Console.*: (\S+)\s")[1].endswith("/sign-in")

        def filetide(*arguments: str) -> str:
            env = environment(tmp_path, {"FILETIDE_SERVER": url})
            return subprocess.check_output(
                [BINARY, *arguments], cwd=tmp_path, env=env, text=True, timeout=TIMEOUT_SECONDS
            )

        filetide("reconcile", "inbox")
        (tmp_path / "inbox/a.csv").write_text("data")
        server.wait_for_output("a.csv")
        load = ["load", "demo", "inbox", "--available-now", "--", "cat"]

        assert [json.loads(line)["key"] for line in filetide(*load).splitlines()] == ["a.csv"]
        assert filetide(*load) == ""
        assert "Sign in" in requests.get(url, timeout=TIMEOUT_SECONDS).text
