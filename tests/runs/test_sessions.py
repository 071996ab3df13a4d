"""Sessions, agents, flows and stages as load."""

import pytest

from tests.support.capacity import CAPACITY_STDIO, capacity_server
from tests.support.loading import rows, steady
from tests.support.reference import reference_server
from tests.support.runs import ROOT, loadgen, run_plan


def by_label(step):
    return {series["name"]: series for series in step["series"]}


def test_agents_offer_what_their_think_time_allows(tmp_path):
    with capacity_server("--slots", 100, "--ms", 100) as server:
        ended = run_plan(tmp_path, steady(server.url, agents=100, think="900ms", duration="2s", warmup="0.5s"))
    (step,) = ended.summary["steps"]
    assert step["offered"] == pytest.approx(200, rel=0.15)
    # They start at different points of their pause, so that they do not come as one.
    assert step["latency_ms"]["count"] == step["ok"]
    assert max(point["in_flight"] for point in step["slices"]) < 60


def test_sessions_are_renewed_after_so_many_calls_and_a_share_is_abandoned(tmp_path):
    with reference_server() as server:
        plan = steady(server.url, "echo_bytes", rate=40, sessions=2, duration="2s", session_life=5, abandon="25%")
        plan["target"]["protocol"] = "2025-11-25"
        summary = run_plan(tmp_path, plan).summary
    counters = summary["counters"]
    assert summary["steps"][0]["ok"] == 80
    assert (counters["sessions_opened"], counters["sessions_abandoned"], counters["sessions_closed"]) == (17, 4, 13)
    assert summary["phases_ms"]["session_open"]["count"] == 16


def test_a_session_for_each_flow_is_set_up_outside_the_calls_time(tmp_path):
    slow_to_start = "import time; time.sleep(1); import runpy; runpy.run_path(%r, run_name='__main__')"
    python, script, *flags = CAPACITY_STDIO
    plan = {
        "target": {"command": [python, "-c", slow_to_start % script, *flags, "--ms", "1"], "pool": "per-session"},
        "workload": [{"flow": "twice", "steps": [{"tool": "work", "args": {}}] * 2}],
        "load": {"rate": 2, "duration": "1s", "warmup": "0s", "session_life": "per-flow"},
    }
    summary = run_plan(tmp_path, plan).summary
    series = by_label(summary["steps"][0])
    assert (series["twice"]["ok"], series["work"]["ok"], summary["steps"][0]["ok"]) == (2, 4, 4)
    assert summary["counters"]["child_starts"] == 3
    assert summary["phases_ms"]["session_open"]["p50"] > 1000 > series["twice"]["latency_ms"]["max"]


def test_stages_ramp_a_closed_loop_up_and_down_with_no_call_lost(tmp_path):
    stages = [
        {"concurrency": 8, "duration": "2s", "ramp": True},
        {"concurrency": 8, "duration": "1s"},
        {"concurrency": 2, "duration": "1s"},
    ]
    with capacity_server("--slots", 100, "--ms", 50) as server:
        ended = run_plan(tmp_path, steady(server.url, stages=stages))
    summary = ended.summary
    busy = [step["ok"] * step["latency_ms"]["mean"] / 1000 / step["seconds"] for step in summary["steps"]]
    assert busy == pytest.approx([4, 8, 2], rel=0.25)
    assert summary["totals"]["ok"] == summary["totals"]["offered"] == server.calls()
    assert ended.code == 0


def test_a_run_ends_when_its_once_rows_are_used_and_uses_each_once(tmp_path):
    (tmp_path / "sizes.csv").write_text("size\n" + "".join(f"{size}\n" for size in range(1, 31)))
    with capacity_server("--ms", 1) as server:
        plan = steady(server.url, concurrency=3, duration="60s") | {
            "data": {"rows": {"file": "sizes.csv", "order": "once"}}
        }
        plan["workload"][0]["args"] = {"size": "{{ rows.size }}"}
        ended = run_plan(tmp_path, plan)
    assert ended.summary["totals"]["ok"] == server.calls() == 30
    assert "ended early" in ended.text


def test_the_mix_example_keeps_its_weights(tmp_path):
    ended = loadgen(tmp_path, "run", ROOT / "examples/mix.yaml", "-t", "1s")
    series = by_label(ended.summary["steps"][0])
    assert ended.code == 0
    assert {name: each["ok"] for name, each in series.items()} == {
        "echo_bytes": 80,
        "greet": 10,
        "reference://about": 10,
    }
    assert {(each["scope"], each["metric"]) for each in ended.summary["objectives"]} >= {
        ("echo_bytes", "p95"),
        ("all", "p99"),
    }


def test_the_agents_example_times_flows_call_by_call_and_as_a_whole(tmp_path):
    ended = loadgen(tmp_path, "run", ROOT / "examples/agents.yaml", "-t", "2s", "--mcp-raw")
    (step,) = ended.summary["steps"]
    series = by_label(step)
    assert ended.code == 0
    assert series["research"]["ok"] == series["greet"]["ok"] == series["delayed_result"]["ok"] == step["ok"] / 3 > 5
    assert min(row["latency_ms"] for row in rows(ended) if row["method"] == "flow") >= 39


def test_the_spike_example_carries_its_backlog_into_the_next_stage(tmp_path):
    summary = loadgen(tmp_path, "run", ROOT / "examples/spike.yaml").summary
    calm, spike, after = summary["steps"]
    assert (calm["offered"], spike["offered"], after["offered"]) == (150, 350, 200)
    assert spike["goodput"] < 230
    assert after["latency_ms"]["max"] > 300
    assert [recovery["stage"] for recovery in summary["recoveries"]] == ["spike"]
