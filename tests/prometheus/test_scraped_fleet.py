"""One real two-worker search, scraped by a real Prometheus."""

import json
import math
import re
import time
from dataclasses import dataclass

import pytest
import yaml

from tests.prometheus.prometheus import GRAFANA, Prometheus, get, prometheus, promtool
from tests.support.capacity import capacity_server
from tests.support.loading import free_port
from tests.support.process import wait_for
from tests.support.runs import LOCUST, LOCUSTFILE, started, write_plan

OUTCOMES = ("ok", "failed", "timed_out", "dropped", "cancelled")


@dataclass
class Watched:
    prometheus: Prometheus
    summary: dict
    began: float
    ended: float

    def answers(self, target):
        """The rows that Grafana would get for one of a panel's queries, less any with no number in them."""
        expr = target["expr"]
        for variable, value in {"__rate_interval": "4s", "__range": "15m", "job": ".*", "instance": ".*"}.items():
            expr = expr.replace(f"${variable}", value)
        if target.get("instant"):
            # Long after the master has gone.
            rows = self.prometheus.ask("query", query=expr, time=self.ended + 600)["result"]
            return [row for row in rows if math.isfinite(float(row["value"][1]))]
        rows = self.prometheus.ask("query_range", query=expr, start=self.began, end=self.ended, step=1)["result"]
        return [row for row in rows if any(math.isfinite(float(value)) for _, value in row["values"])]


def test_prometheus_and_the_dashboards_tell_the_same_story_as_the_summary(tmp_path):
    """The claims are functions of one test, so that the search runs once however the suite is split."""
    port, rpc_port = free_port(), free_port()
    with (
        prometheus(tmp_path, port) as server,
        capacity_server("--slots", 8, "--ms", 40, "--errors", 0.02) as target,
    ):
        plan = {
            "target": {"url": target.url, "pid": target.process.pid},
            "workload": [{"tool": "work"}],
            "load": {"knee": "rate", "max": 400, "sessions": 4, "warmup": "0s", "hold": "2s"},
            "slo": {"p95": "1s", "errors": "20%"},
        }
        locust = [*LOCUST, "-f", LOCUSTFILE]
        master = [*locust, "--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", rpc_port, "--headless"]
        master += ["--expect-workers", 2, "--mcp-plan", write_plan(tmp_path, plan), "--mcp-metrics", port]
        worker = [*locust, "--worker", "--master-port", rpc_port]
        began = time.time()
        with (
            started(master, tmp_path) as running,
            started(worker, tmp_path, name="one"),
            started(worker, tmp_path, name="two"),
        ):
            wait_for(lambda: server.last("step_goodput"))
            page = get(f"http://127.0.0.1:{port}/metrics").text
            ended = running.wait()
        assert ended.summary["knee"]["outcome"] == "found", ended.text
        wait_for(lambda: server.last("knee"))
        run = Watched(server, ended.summary, began, time.time())

        assert promtool("check", "metrics", text=page) == ""
        totals_equal_the_summarys(run)
        every_query_of_every_panel_returns_data(run)
        the_dashboard_shows_the_summarys_knee_and_steps(run)
        every_metric_in_the_alert_rules_exists(run)


def totals_equal_the_summarys(run):
    last, summary, totals = run.prometheus.last, run.summary, run.summary["totals"]
    assert totals["ok"] > totals["failed"] > 0
    assert last("calls_total", by="outcome") == {outcome: totals[outcome] for outcome in OUTCOMES}
    assert {kind: count for kind, count in last("errors_total", by="class").items() if count} == totals["errors"]
    assert last("call_duration_seconds_count") == {None: totals["ok"]}
    assert last("worker_sent_calls_total", by="worker") == {each["name"]: each["sent"] for each in summary["workers"]}
    assert list(last("worker_up", by="worker").values()) == [1, 1]
    assert last("sent_bytes_total") == {None: summary["counters"]["bytes_sent"]}
    assert last("running") == last("in_flight") == last("offered_rate") == {None: 0}


def panels():
    return [
        panel for path in sorted(GRAFANA.glob("dashboards/*.json")) for panel in json.loads(path.read_text())["panels"]
    ]


def every_query_of_every_panel_returns_data(run):
    queries = [(panel["title"], target) for panel in panels() for target in panel["targets"]]
    assert len(queries) > 50
    assert [(title, target["refId"]) for title, target in queries if not run.answers(target)] == []


def the_dashboard_shows_the_summarys_knee_and_steps(run):
    def by_step(target):
        return {int(row["metric"]["step"]): float(row["value"][1]) for row in run.answers(target)}

    targets = {panel["title"]: panel["targets"] for panel in panels()}
    knee, steps = run.summary["knee"], run.summary["steps"]
    safe, peak = run.summary["capacity"]["safe"], run.summary["capacity"]["peak"]
    shown = {"Safe load": safe["load"], "Knee": knee["value"], "Knee above": knee["low"], "Peak": peak}
    for title, value in shown.items():
        assert [float(row["value"][1]) for row in run.answers(targets[title][0])] == [value], title
    loads, _, _, p99s, marker, safe_marker = map(by_step, targets["Load-latency curve"])
    assert loads == {index: step["load"] for index, step in enumerate(steps)}
    assert p99s == pytest.approx({index: step["latency_ms"]["p99"] / 1000 for index, step in enumerate(steps)})
    assert marker == {knee["step"]: p99s[knee["step"]]}
    assert safe_marker == {safe["step"]: p99s[safe["step"]]}


def every_metric_in_the_alert_rules_exists(run):
    (group,) = yaml.safe_load((GRAFANA / "prometheus" / "alerts.yaml").read_text())["groups"]
    used = {name for rule in group["rules"] for name in re.findall(r"mcp_loadgen_\w+", rule["expr"])}
    assert used
    assert used <= set(run.prometheus.ask("label/__name__/values"))
