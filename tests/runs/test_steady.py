import csv
import statistics

import pytest

from tests.support.capacity import CAPACITY_STDIO, capacity_server, counted_calls
from tests.support.loading import rows, steady
from tests.support.runs import LOCUST, LOCUSTFILE, loadgen, run, run_plan


@pytest.mark.parametrize("processes", [[], ["--processes", "2"]], ids=["alone", "forked"])
def test_an_open_loop_offers_exactly_its_rate_and_counts_what_the_server_counts(tmp_path, processes):
    with capacity_server("--slots", 50, "--ms", 5, "--errors", 0.1) as server:
        plan = steady(server.url, rate=200, duration="2s", warmup="0.5s") | {"slo": {"errors": "50%"}, "raw": True}
        ended = run_plan(tmp_path, plan, "--csv", "locust", *processes)
    summary = ended.summary
    (step,) = summary["steps"]
    assert ended.code == 0
    assert (summary["format"], summary["status"], summary["exit_code"]) == (1, "complete", ended.code)
    assert (step["load"], step["offered"]) == (200, 400)
    assert summary["totals"]["sent"] == server.calls()
    assert step["errors"].keys() == {"tool_error"}
    assert step["latency_ms"]["count"] == step["ok"]
    assert step["latency_ms"]["p50"] >= step["service_ms"]["p50"] >= 4.9
    assert len(summary["workers"]) == (2 if processes else 1)

    observed = rows(ended)
    assert len(observed) == summary["totals"]["offered"]
    scored = [row["latency_ms"] for row in observed if row["scored"] and row["outcome"] == "ok"]
    assert step["latency_ms"]["p50"] == pytest.approx(statistics.median_low(scored), rel=0.01)

    with (tmp_path / "locust_stats.csv").open() as file:
        line = next(line for line in csv.DictReader(file) if line["Name"] == "work")
    assert int(line["Request Count"]) == summary["totals"]["offered"]
    assert int(line["Failure Count"]) == summary["totals"]["offered"] - summary["totals"]["ok"]


def test_locusts_users_and_time_make_a_closed_loop_over_a_stdio_pool(tmp_path):
    counts = tmp_path / "counts"
    command = [*CAPACITY_STDIO, "--slots", "100", "--ms", "50", "--count-file", str(counts)]
    (tmp_path / "pool.yaml").write_text(f"target: {{command: {command}, pool: 3}}")
    options = ["--mcp-plan", "pool.yaml", "--mcp-tool", "work", "-u", "6", "-t", "2s"]
    ended = run([*LOCUST, "-f", LOCUSTFILE, "--headless", *options], tmp_path)
    summary = ended.summary
    (step,) = summary["steps"]
    assert ended.code == 0
    assert step["seconds"] == pytest.approx(2, abs=0.5)
    # Little's law: six users were in a call all of the time.
    assert step["goodput"] * step["latency_ms"]["mean"] / 1000 == pytest.approx(6, rel=0.15)
    assert summary["totals"]["sent"] == counted_calls(counts)
    assert summary["counters"]["child_starts"] == len(counts.read_text().split()) == 3
    assert summary["server"]["peak_rss_bytes"] > 3_000_000
    assert "shares this machine" in ended.text
    assert "Aggregated" not in ended.text
    assert ended.out.splitlines()[-1].endswith(str(ended.folder))


def test_a_generator_that_cannot_keep_its_schedule_gives_no_valid_result(tmp_path):
    with capacity_server("--slots", 5000, "--ms", 0.01) as server:
        ended = run_plan(tmp_path, steady(server.url, rate=500_000, duration="1s", max_in_flight=200))
    assert ended.code == 3
    assert ended.summary["steps"][0]["offered"] == 500_000
    assert ended.summary["totals"]["sent"] == server.calls()


def test_options_come_from_variables_and_locusts_own_file_too(tmp_path):
    with capacity_server("--tool", "one:1", "--tool", "two:1") as server:
        (tmp_path / "locust.conf").write_text(f"host = {server.url}\nmcp-tool = two\nrun-time = 1s\n")
        ended = loadgen(tmp_path, "run", "--mcp-label", "region=here", env={"LOCUST_MCP_RATE": "30"})
    (step,) = ended.summary["steps"]
    assert [(series["name"], series["offered"]) for series in step["series"]] == [("two", 30)]
    environment = ended.summary["environment"]
    assert (environment["labels"], environment["network"]) == ({"region": "here"}, "loopback")
    assert environment["tcp_connect_ms"] > 0
    assert environment["dependencies"].keys() >= {"locust", "mcp"}


def test_results_already_in_the_folder_are_kept(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "summary.json").write_text("yesterday's")
    with capacity_server() as server:
        ended = run_plan(tmp_path, steady(server.url, concurrency=1, duration="0.2s"))
    assert ended.summary["status"] == "complete"
    assert [file.read_text() for file in ended.folder.glob("earlier/*/summary.json")] == ["yesterday's"]
