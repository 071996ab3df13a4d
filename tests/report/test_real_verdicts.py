"""Real servers whose fault is known, from the workers' samples to the exit code and JUnit."""

import sys
from xml.etree import ElementTree

from tests.support.capacity import CAPACITY_COMMAND, CAPACITY_STDIO
from tests.support.runs import run_plan

LEAKS_120_MIB_A_MINUTE = """
import runpy, sys, threading, time

def leak(kept=[], started=time.monotonic()):
    while True:
        time.sleep(0.05)
        while len(kept) < (time.monotonic() - started) * 16:
            kept.append(b"x" * 2**17)

threading.Thread(target=leak, daemon=True).start()
sys.argv = sys.argv[1:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def failures(ended):
    cases = ElementTree.parse(ended.folder / "junit.xml").iter("testcase")
    return {case.get("name") for case in cases if case.find("failure") is not None}


def test_an_overloaded_server_fails_with_no_slo(tmp_path):
    command = [*CAPACITY_STDIO, "--slots", "2", "--ms", "40"]
    ended = run_plan(tmp_path, {"target": {"command": command}, "load": {"rate": 75, "duration": "5s"}})
    assert (ended.code, failures(ended)) == (1, {"verdict", "backlog"}), ended.text
    assert ended.summary["steps"][0]["rule"] == "backlog"


def test_a_leaking_server_fails_its_limit(tmp_path):
    (tmp_path / "leaky.py").write_text(LEAKS_120_MIB_A_MINUTE)
    plan = {
        "target": {"command": [sys.executable, "leaky.py", CAPACITY_COMMAND[1], "--stdio"]},
        "load": {"agents": 2, "duration": "10s", "warmup": "0s"},
        "slo": {"memory_growth": "5MiB/min"},
    }
    ended = run_plan(tmp_path, plan)
    assert (ended.code, failures(ended)) == (1, {"verdict", "memory_growth"}), ended.text
    memory = ended.summary["growth"][0]
    assert 80 < memory["per_min"] / 2**20 < 160
    assert "memory_growth" in (ended.folder / "summary.md").read_text()
