"""Searches against real servers. Accuracy is for the benchmarks; these bounds hold on a busy machine too."""

import pytest

from tests.support.capacity import capacity_server
from tests.support.runs import LOCUST, LOCUSTFILE, run, run_plan


def test_with_no_target_the_demo_finds_the_reference_servers_knee_over_tls(tmp_path):
    ended = run([*LOCUST, "-f", LOCUSTFILE, "--headless"], tmp_path)
    summary = ended.summary
    knee = summary["knee"]
    assert (ended.code, knee["outcome"]) == (0, "found"), ended.out
    assert 120 < knee["value"] < min(220, knee["failed_at"])
    assert summary["target"]["address"].startswith("https://127.0.0.1:")
    assert "known capacity is 200/s" in summary["verdict"]
    assert summary["verdict"] in ended.text
    assert len([line for line in ended.out.splitlines() if "  pass" in line or "  FAIL" in line]) >= len(
        summary["steps"]
    )


def test_a_search_over_concurrency_stops_at_its_limit_in_calls_a_second(tmp_path):
    with capacity_server("--slots", 200, "--ms", 20) as server:
        ended = run_plan(tmp_path, {"target": {"url": server.url}, "load": {"knee": "concurrency", "max": "60/s"}})
    knee = ended.summary["knee"]
    assert (ended.code, knee["outcome"], knee["value"]) == (0, "above_range", None), ended.out
    assert max(step["goodput"] for step in ended.summary["steps"]) == pytest.approx(60, rel=0.1)
