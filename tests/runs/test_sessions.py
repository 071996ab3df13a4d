"""Sessions, agents, flows and stages as load."""

from tests.support.loading import rows, steady
from tests.support.reference import reference_server
from tests.support.runs import ROOT, loadgen, run_plan


def by_label(step):
    return {series["name"]: series for series in step["series"]}


def test_sessions_are_renewed_after_so_many_calls_and_a_share_is_abandoned(tmp_path):
    with reference_server() as server:
        plan = steady(server.url, "echo_bytes", rate=80, sessions=2, duration="1s", session_life=5, abandon="25%")
        plan["target"]["protocol"] = "2025-11-25"
        summary = run_plan(tmp_path, plan).summary
    counters = summary["counters"]
    assert summary["steps"][0]["ok"] == 80
    assert (counters["sessions_opened"], counters["sessions_abandoned"], counters["sessions_closed"]) == (17, 4, 13)
    assert summary["phases_ms"]["session_open"]["count"] == 16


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
