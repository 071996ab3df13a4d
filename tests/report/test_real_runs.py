"""The report that each command leaves behind, in a browser."""

import shlex
import signal

from tests.support.browser import chart_titles, opened
from tests.support.capacity import CAPACITY_STDIO, capacity_server
from tests.support.process import wait_for
from tests.support.runs import LOADGEN, loadgen, run_plan, started, write_plan


def test_a_steady_run_shows_its_tools_errors_and_missed_objective(browser, tmp_path):
    command = [*CAPACITY_STDIO, "--tool", "<b>one:1", "--tool", "two:5", "--errors", "0.2"]
    plan = {"target": {"command": command}, "load": {"rate": 100, "duration": "2s", "warmup": "0s"}}
    ended = run_plan(tmp_path, plan)
    with opened(browser, ended.folder / "report.html") as page:
        assert chart_titles(page)[:2] == ["Latency over time", "Goodput over time"]
        assert "fail" in page.inner_text("#objectives")
        assert f"tool_error\t{ended.summary['totals']['failed']}" in page.inner_text("#errors")
        assert "failed on purpose" in page.inner_text("#errors")
        assert "<b>one\ttools/call" in page.inner_text("#tools-and-flows")
        assert page.locator("#server svg.chart").count() == 3


def test_a_staged_run_that_is_interrupted_reports_what_ran(browser, tmp_path):
    stages = [{"rate": 50, "duration": "1s", "name": "calm"}, {"rate": 100, "duration": "100s", "name": "peak"}]
    with capacity_server() as server:
        plan = write_plan(tmp_path, {"target": {"url": server.url}, "load": {"stages": stages, "warmup": "0s"}})
        with started([*LOADGEN, "run", plan], tmp_path) as running:
            wait_for(lambda: server.calls() > 200)
            running.process.send_signal(signal.SIGINT)
            ended = running.wait()
    assert ended.code == 3
    with opened(browser, ended.folder / "report.html") as page:
        assert (page.inner_text("h1"), page.inner_text("header .badge")) == (
            "Interrupted run",
            "Not a valid measurement",
        )
        assert page.locator("#method tbody td:first-child").all_inner_texts() == ["calm", "peak"]
        assert "calm" in page.locator(".mark text").all_text_contents()


def test_a_matrix_shows_its_setups_side_by_side_and_cold_apart_from_warm(browser, tmp_path):
    with capacity_server() as server:
        manifest = {
            "targets": {"piped": {"command": CAPACITY_STDIO}, "served": {"url": server.url}},
            "workload": [{"tool": "work"}],
            "concurrency": [1, 4],
            "calls_per_case": 40,
            "warmup_calls": 2,
            "rounds": 2,
            "cold_trials": 1,
            "probes": False,
        }
        ended = loadgen(tmp_path, "matrix", write_plan(tmp_path, manifest))
    assert ended.summary["status"] == "complete", ended.text
    whiskers = sum(low < high for low, high in (case["p50_interval_ms"] for case in ended.summary["cases"]))
    with opened(browser, ended.folder / "report.html") as page:
        assert page.inner_text("h1") == "piped against served"
        assert page.locator(".legend").first.inner_text().split() == ["piped", "served"]
        assert page.locator("svg.chart").first.locator(".whisker .line").count() == whiskers
        for section in ("#warm-calls", "#concurrent-calls"):
            assert page.locator(f"{section} tbody td:nth-child(3)").all_inner_texts() == ["piped", "served"]
        for section in ("#cold-set-up", "#cold-initialization", "#recovery", "#shutdown"):
            assert page.locator(f"{section} th").all_inner_texts()[1:3] == ["piped", "served"]
        assert page.locator("#differences tbody tr").count() == 2


def test_a_probe_run_lists_each_finding(browser, tmp_path):
    ended = loadgen(
        tmp_path, "probe", "--mcp-stdio", shlex.join(CAPACITY_STDIO), "--only", "stdout,origin", "--mcp-out", "results"
    )
    with opened(browser, ended.folder / "report.html") as page:
        assert page.inner_text("h1") == "No probe failed"
        rows = [row.split()[:2] for row in page.locator("#probes tbody tr").all_inner_texts()]
        assert rows == [["stdout", "pass"], ["origin", "not"]]
