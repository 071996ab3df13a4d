"""The example workflow's own shell steps, against a real server that the pull request slows down."""

import os
import shutil
import socket
import sys
from pathlib import Path

import yaml

from tests.support.loading import free_port
from tests.support.outside import program
from tests.support.runs import ROOT, run

EXAMPLE = ROOT / "examples" / "ci"


def test_the_workflow_fails_a_pull_request_that_slows_the_server(tmp_path):
    program("curl")
    workflow = yaml.safe_load((EXAMPLE / "load-test.yaml").read_text())
    scripts = {step["name"]: step["run"] for step in workflow["jobs"]["compare"]["steps"] if "run" in step}
    port = free_port()
    for side, slots in (("base", 8), ("new", 2)):
        shutil.copytree(EXAMPLE, tmp_path / side / "examples" / "ci")
        (tmp_path / side / "server.sh").write_text(f"exec loadgen serve --port {port} --slots {slots}")
    env = {name: str(value) for name, value in workflow["env"].items()} | {
        "SERVER": "sh server.sh",
        "URL": f"http://127.0.0.1:{port}/mcp",
        "ROUNDS": "1",
        "DURATION": "2s",
        "GITHUB_STEP_SUMMARY": str(tmp_path / "step.md"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }

    def step(name):
        return run(["bash", "-eo", "pipefail", "-c", scripts[name]], tmp_path, env=env, name=name)

    measured = step("Measure")
    assert measured.code == 0, measured.text
    compared = step("Compare")
    assert compared.code == 1, compared.text
    assert "differ" not in compared.text.partition("Base:")[0]
    assert "| p50 | WORSE |" in (tmp_path / "step.md").read_text()
    assert {"summary.md", "junit.xml", "steps.csv"} <= {file.name for file in (tmp_path / "runs/new/1").iterdir()}
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", port)), "the server was left running"
