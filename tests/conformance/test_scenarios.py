"""The official conformance suite's client scenarios, on the fast client."""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.node import node_command
from tests.support.runs import ROOT

DRIVER = shlex.join([sys.executable, str(Path(__file__).with_name("driver.py"))])
SCENARIOS = {
    "initialize": ["2025-06-18", "2025-11-25"],
    "tools_call": ["2025-06-18", "2025-11-25", "2026-07-28"],
    "sse-retry": ["2025-11-25"],
    "elicitation-sep1034-client-defaults": ["2025-11-25"],
    "json-schema-2020-12-preservation": ["2025-11-25", "2026-07-28"],
    "request-metadata": ["2026-07-28"],
    "http-standard-headers": ["2026-07-28"],
    "http-custom-headers": ["2026-07-28"],
    "http-invalid-tool-headers": ["2026-07-28"],
    "sep-2322-client-request-state": ["2026-07-28"],
    "json-schema-ref-no-deref": ["2026-07-28"],
    "auth/client-credentials-basic": [None],
    "auth/client-credentials-jwt": [None],
}


@pytest.mark.parametrize(("scenario", "revision"), [(name, each) for name in SCENARIOS for each in SCENARIOS[name]])
def test_the_scenario_passes(scenario, revision, tmp_path):
    options = ["--command", DRIVER, "--scenario", scenario, "--timeout", "120000", "-o", tmp_path]
    options += ["--spec-version", revision] if revision else []
    ended = subprocess.run(
        [*node_command("conformance"), "client", *options],
        cwd=tmp_path,
        env={"PYTHONPATH": ROOT},
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stdout + ended.stderr
    (checks,) = tmp_path.rglob("checks.json")
    statuses = {check["status"] for check in json.loads(checks.read_text())}
    assert "SUCCESS" in statuses
    assert not statuses & {"FAILURE", "WARNING"}, checks.read_text()
