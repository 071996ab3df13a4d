"""The tests in `turns.py` import the engine, which patches its process for gevent, so they get one of their own."""

import subprocess
import sys

from tests.support.runs import ROOT

# The patch must come before pytest's plugins start their threads.
PYTEST = "import locust, pytest; raise SystemExit(pytest.main())"


def test_turns():
    command = [
        sys.executable,
        "-c",
        PYTEST,
        "-q",
        "--disable-plugin-autoload",
        "-p",
        "timeout",
        "tests/runs/turns.py",
    ]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert ended.returncode == 0, ended.stdout + ended.stderr
