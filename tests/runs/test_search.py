"""Searches against real servers. Accuracy is for the benchmarks; these bounds hold on a busy machine too."""

import pytest

from tests.support.capacity import capacity_server
from tests.support.runs import LOCUST, LOCUSTFILE, run, run_plan, write_plan

# One pause of a busy machine would break the default promise in so short a hold.
GENEROUS = {"p99": "2s"}


def test_with_no_target_the_demo_finds_the_reference_servers_three_numbers_over_tls(tmp_path):
    plan = write_plan(tmp_path, {"load": {"hold": "2s"}, "slo": GENEROUS})
    ended = run([*LOCUST, "-f", LOCUSTFILE, "--headless", "--mcp-plan", plan], tmp_path)
    summary = ended.summary
    knee, capacity = summary["knee"], summary["capacity"]
    assert (ended.code, knee["outcome"]) == (0, "found"), ended.out
    assert 120 < knee["value"] < min(220, knee["failed_at"])
    assert 60 < capacity["safe"]["load"] < knee["value"] < 1.1 * capacity["peak"]
    assert summary["target"]["address"].startswith("https://127.0.0.1:")
    assert "known capacity is 200/s" in summary["verdict"]
    assert summary["verdict"] in ended.text
    assert "knee hold: knee " in ended.out
    assert "The holds were short" in summary["verdict"]
    for step in summary["steps"]:
        assert any(line.startswith(step["purpose"]) for line in ended.out.splitlines())


def test_a_search_over_concurrency_stops_at_its_limit_in_calls_a_second(tmp_path):
    with capacity_server("--slots", 200, "--ms", 20) as server:
        load = {"knee": "concurrency", "max": "60/s", "hold": "2s"}
        ended = run_plan(tmp_path, {"target": {"url": server.url}, "load": load, "slo": GENEROUS})
    knee = ended.summary["knee"]
    assert (ended.code, knee["outcome"], knee["value"]) == (0, "above_range", None), ended.out
    assert max(step["goodput"] for step in ended.summary["steps"]) == pytest.approx(60, rel=0.1)
