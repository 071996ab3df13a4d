"""Whole runs against the reference server, and against children that misbehave."""

import os
import signal
import sys

import psutil
import pytest

from tests.sdk.plans import sdk_plan
from tests.servers.scripted import scripted
from tests.support.process import is_alive, wait_for
from tests.support.reference import reference_server
from tests.support.runs import LOADGEN, ROOT, run_plan, started, write_plan
from tests.support.steady import all_ok, in_turn, steady
from tests.transport.plans import outcomes

CHILD = [sys.executable, str(ROOT / "tests" / "sdk" / "child.py")]
CALLS = [
    {"tool": "stream_progress", "args": {"count": 2, "interval_ms": 20}, "progress": True},
    {"tool": "ask", "expect": {"contains": "blue"}},
    {"resource": "reference://about", "expect": {"contains": "mcp-loadgen-reference"}},
    {"prompt": "greet", "args": {"name": "Ada"}, "expect": {"contains": "Ada"}},
    {"method": "tools/list"},
]


@pytest.fixture(scope="module")
def targets():
    with reference_server("--extras", "--tls") as http, reference_server("--extras", "--transport", "sse") as sse:
        yield {
            "http": {"url": http.url, "ca_file": str(http.ca_file)},
            "sse": {"url": sse.url},
        }


@pytest.mark.parametrize(
    ("transport", "revision"),
    [("http", "2026-07-28"), ("sse", "2025-06-18")],
)
def test_every_kind_of_call_works_and_has_its_figures(targets, transport, revision, tmp_path):
    target = targets[transport] | {
        "client": "sdk",
        "protocol": revision,
        "answers": {"elicitation": {"answer": "blue"}},
    }
    summary = all_ok(steady(tmp_path, target, in_turn(CALLS), subscribe=["reference://clock"]))
    counters, phases = summary["counters"], summary["phases_ms"]
    flows = phases["first_progress"]["count"]
    assert (summary["target"]["transport"], summary["totals"]["ok"]) == (transport, len(CALLS) * flows)
    assert counters["progress_notifications"] == 2 * flows
    assert counters["input_rounds" if revision == "2026-07-28" else "server_requests"] == flows
    assert counters["resource_updates"] > 0
    assert counters["streams_opened"] == counters["streams_closed"]
    assert ("tls" in phases) == (transport == "http")


def test_a_child_that_babbles_stalls_or_dies_has_the_right_outcomes(tmp_path):
    target = {"command": [*CHILD, str(tmp_path)], "protocol": "2025-11-25"}
    plan = sdk_plan(target, ["noisy", "unreadable", "silent"], rate=12, duration="500ms", deadline="1s")
    ended = run_plan(tmp_path, plan)
    summary = ended.summary
    assert outcomes(summary) == {"noisy": {"ok"}, "unreadable": {"malformed"}, "silent": {"timeout"}}
    assert len(list(tmp_path.glob("cancelled-*"))) == summary["totals"]["timed_out"]
    assert "DEBUG: about to answer" in ended.text

    summary = run_plan(tmp_path, sdk_plan(target, ["crash"], rate=2)).summary
    assert outcomes(summary) == {"crash": {"child_exit"}}
    assert "Its stderr ends: out of cheese" in summary["error_samples"][0]["detail"]
    assert summary["counters"]["child_crashes"] >= summary["phases_ms"]["recovery"]["count"] >= 1


def test_a_server_that_only_the_official_client_rejects_is_refused_before_any_call(tmp_path):
    nameless = {"protocolVersion": "2025-11-25", "capabilities": {}, "serverInfo": {}}

    def gate(ask):
        return ask.seen.method == "initialize" and ask.reply(ask.envelope(result=nameless))

    with scripted(gate=gate, mode="stateless") as server:
        ended = run_plan(tmp_path, sdk_plan({"url": server.url, "protocol": "2025-11-25"}))
    assert ended.code == 2
    assert "The official client cannot use" in ended.text
    assert "serverInfo.name: Field required" in ended.text
    assert not server.calls()


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_ctrl_c_under_full_load_is_quiet_and_leaves_nothing_behind(tmp_path, transport):
    with scripted() as server:
        target = {"url": server.url} if transport == "http" else {"command": [*CHILD, str(tmp_path)]}
        plan = write_plan(tmp_path, sdk_plan(target | {"protocol": "2025-11-25"}, concurrency=8, duration="100s"))
        with started([*LOADGEN, "run", plan], tmp_path) as running:
            wait_for(lambda: server.calls().total() > 100 or (tmp_path / "busy").exists())
            children = psutil.Process(running.process.pid).children(recursive=True)
            os.killpg(running.process.pid, signal.SIGINT)
            ended = running.wait()
    assert (ended.code, ended.summary["status"], ended.summary["totals"]["errors"]) == (3, "interrupted", {})
    assert ended.err.split() in ([], ["KeyboardInterrupt"])
    assert not server.sessions
    assert not any(map(is_alive, children))
