"""Locustfiles written against our API."""

import csv
import subprocess
import sys
import textwrap

import pytest

from tests.servers.scripted import fine, scripted
from tests.support.capacity import capacity_server
from tests.support.reference import reference_server
from tests.support.runs import LOCUST, ROOT, run


def locust(tmp_path, source, *options):
    header = "from locust import constant, events, task\nfrom loadgen import Failure, McpUser\n"
    (tmp_path / "tasks.py").write_text(header + textwrap.dedent(source))
    return run([*LOCUST, "-f", "tasks.py", "--headless", *options], tmp_path)


def figures(ended):
    return {(series["method"], series["name"]): series for series in ended.summary["steps"][0]["series"]}


def test_importing_the_package_loads_nothing_heavy():
    probe = "import sys, loadgen, loadgen.cli; print({'locust', 'gevent', 'mcp', 'pydantic', 'ssl'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "set()\n"


def test_the_agent_example_is_paced_like_a_plan(tmp_path):
    ended = run([*LOCUST, "-f", ROOT / "locustfiles/agent.py", "--headless", "--mcp-rate", 40, "-t", "2s"], tmp_path)
    found = figures(ended)
    assert ended.code == 0
    assert found["flow", "look_up"]["ok"] + found["flow", "research"]["ok"] == 80
    assert found["tools/call", "cpu_work"]["ok"] == found["flow", "research"]["ok"]


def test_it_lives_beside_an_http_user(tmp_path):
    with reference_server() as server:
        options = ["-H", server.url, "-u", 6, "-t", "2s", "--csv", "both"]
        ended = run([*LOCUST, "-f", ROOT / "locustfiles/beside_http.py", "--headless", *options], tmp_path)
    with (tmp_path / "both_stats.csv").open() as file:
        lines = {line["Name"]: line for line in csv.DictReader(file)}
    assert ended.code == 0
    assert ended.summary["steps"][0]["load"] == 4
    assert int(lines["delayed_result"]["Request Count"]) == ended.summary["totals"]["ok"]
    assert int(lines["/metrics"]["Request Count"]) > 4
    assert lines["Aggregated"]["Failure Count"] == "0"


def test_hooks_wait_times_expectations_and_exceptions_all_count(tmp_path):
    source = """
        class Mixed(McpUser):
            wait_time = constant(0.05)

            def on_start(self):
                self.mcp.call_tool("work", name="sign in")

            def on_stop(self):
                print("signed out", len(self.mcp.call_tool("work", name="sign out")) > 0)

            @task
            def picky(self):
                try:
                    self.mcp.call_tool("work", expect=lambda result: result["absent"])
                except Failure as failure:
                    assert failure.kind == "expectation"

            @task
            def broken(self):
                1 / 0
    """
    with capacity_server("--ms", 1) as server:
        ended = locust(tmp_path, source, "-H", server.url, "-u", 2, "-t", "2s")
    found = figures(ended)
    assert ended.code == 1
    assert found["tools/call", "work"]["errors"] == {"expectation": found["flow", "picky"]["ok"]}
    assert found["flow", "broken"]["errors"].keys() == {"task_exception"}
    assert found["flow", "broken"]["offered"] + found["flow", "picky"]["offered"] <= 84
    assert "ZeroDivisionError" in ended.text
    assert ended.out.count("signed out True") == 2
    assert ended.summary["totals"]["sent"] == server.calls()


def test_tasks_get_fresh_headers_and_the_default_checks_and_keep_secrets_out_of_locusts_reports(tmp_path):
    source = """
        class Agent(McpUser):
            @task
            def work(self):
                self.mcp.call_tool("sorry", name="expected", expect=lambda result: True)
                try:
                    self.mcp.call_tool("sorry", name="guessed")
                except Failure:
                    raise ValueError("marmalade")
    """
    headers = ["--mcp-header", "X-Trace: {{ uuid }}", "--mcp-header", "X-Api-Key: marmalade"]
    with scripted({"fine": fine, "sorry": lambda ask: ask.reply(ask.result("Error: no such table"))}) as server:
        ended = locust(tmp_path, source, "-H", server.url, *headers, "-u", 1, "-t", "1s", "--csv", "locust")
    found, exceptions = figures(ended), (tmp_path / "locust_exceptions.csv").read_text()
    traces = [each.headers["X-Trace"] for each in server.seen if each.tool]
    assert len(set(traces)) == len(traces) > 2
    assert not found["tools/call", "expected"]["errors"]
    assert found["tools/call", "guessed"]["errors"].keys() == {"error_text"}
    assert "raise ValueError" in exceptions
    assert "marmalade" not in exceptions + ended.text


def test_a_request_listener_hears_of_every_call_and_locust_counts_each_once(tmp_path):
    source = """
        from loadgen import PlanUser
        heard = []
        events.request.add_listener(lambda name, response_time, **_: heard.append(name))
        events.quit.add_listener(lambda **_: print("heard", heard.count("work")))
    """
    with capacity_server("--ms", 1) as server:
        ended = locust(tmp_path, source, "-H", server.url, "--mcp-rate", 50, "-t", "1s", "--csv", "locust")
    with (tmp_path / "locust_stats.csv").open() as file:
        assert int(next(csv.DictReader(file))["Request Count"]) == server.calls()
    assert f"heard {server.calls()}" in ended.out


@pytest.mark.parametrize(
    ("body", "said"),
    [("pass", "Idle has no @task method"), ("tasks = [print]\n    def on_start(self): 1 / 0", "on_start raised")],
)
def test_a_user_that_cannot_work_is_refused(tmp_path, body, said):
    with capacity_server() as server:
        ended = locust(tmp_path, f"class Idle(McpUser):\n    {body}", "-H", server.url, "-u", 1, "-t", "1s")
    assert ended.code == 2
    assert said in ended.err
