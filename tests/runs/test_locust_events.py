"""A locustfile's listeners hear and can do what Locust's manual says."""

import json
import textwrap
from xml.etree import ElementTree

import pytest

from tests.support.capacity import capacity_server
from tests.support.runs import LOADGEN, started, write_plan

HEAD = """
import json, logging, os
import gevent
from locust import HttpUser, constant, events, task
from locust.runners import WorkerRunner
from loadgen import PlanUser

@events.init.add_listener
def keep(environment, **_):
    global env
    env = environment
"""


def run_with(tmp_path, source, *options, server_flags=()):
    """Returns the exit code, what was said, and the summary. A listener's traceback is allowed."""
    (tmp_path / "listeners.py").write_text(HEAD + textwrap.dedent(source))
    plan = write_plan(tmp_path, {"load": {"warmup": "0s"}})
    with (
        capacity_server("--ms", 10, *server_flags) as server,
        started([*LOADGEN, "run", "listeners.py", plan, "-H", server.url, *options], tmp_path) as running,
    ):
        code = running.process.wait(60)
    summary = json.loads((running.folder / "summary.json").read_text())
    return code, (tmp_path / "results.err").read_text(), summary


@pytest.mark.parametrize("processes", [[], ["--processes", "1"]], ids=["alone", "forked"])
def test_events_come_once_and_in_order_and_log_lines_are_kept(tmp_path, processes):
    source = """
        def note(name):
            def listener(user_count="", **_):
                with open("worker" if isinstance(env.runner, WorkerRunner) else "master", "a") as file:
                    print(f"{name}{user_count}", file=file)
            getattr(events, name).add_listener(listener)

        for name in ("init", "test_start", "spawning_complete", "test_stopping", "test_stop", "quitting", "quit"):
            note(name)

        @events.test_start.add_listener
        def say(**_):
            logging.warning("CPU usage of my database is fine")
            logging.getLogger("locust").info("mine, through Locust's logger")
            logging.getLogger("locust.stats_logger").info("mine, among the statistics")

        @events.spawning_complete.add_listener
        def resize(**_):
            if not isinstance(env.runner, WorkerRunner):
                env.runner.start(9, 100)
    """
    code, said, summary = run_with(tmp_path, source, "-u", 3, "-t", "1s", *processes)
    assert code == 0
    assert summary["status"] == "complete"
    expected = ["init", "test_start", "spawning_complete3", "test_stopping", "test_stop", "quitting", "quit"]
    for node in ("master", "worker")[: 1 + bool(processes)]:
        assert (tmp_path / node).read_text().split() == expected
    for line in ("CPU usage of my database", "through Locust's logger", "among the statistics", "cannot be resized"):
        assert line in said
    assert "locust.runners" not in said


@pytest.mark.parametrize(
    ("event", "end", "processes"),
    [("request", "quit", []), ("spawning_complete", "stop", []), ("worker_report", "quit", ["--processes", "1"])],
)
def test_a_listener_can_end_a_run_that_has_no_duration(tmp_path, event, end, processes):
    source = f"""
        import locust.runners
        locust.runners.WORKER_REPORT_INTERVAL = 0.2

        @events.{event}.add_listener
        def end(**_):
            while "{event}" == "spawning_complete" and env.stats.total.num_requests < 20:
                gevent.sleep(0.05)
            if env.stats.total.num_requests >= 20:
                env.runner.{end}()
    """
    code, said, summary = run_with(tmp_path, source, "-u", 2, *processes)
    assert "Traceback" not in said
    assert code == 0
    assert (summary["status"], summary["exit_code"]) == ("complete", code)
    assert summary["totals"]["ok"] >= 20
    assert summary["steps"][0]["ok"] > 0


SETS = "events.quitting.add_listener(lambda environment: setattr(environment, 'process_exit_code', {}))"
OTHER_USER = """
    class Browser(HttpUser):
        wait_time = constant(0.1)

        @task
        def fail(self):
            events.request.fire(request_type="GET", name="/a", response_time=1, response_length=0, exception=OSError())
"""


@pytest.mark.parametrize(
    ("source", "options", "expected", "reason"),
    [
        (SETS.format(7), [], 7, "The locustfile set process_exit_code to 7"),
        (OTHER_USER, ["--exit-code-on-error", 9], 9, "failures besides MCP calls: GET /a"),
        ("events.test_stop.add_listener(lambda **_: 1 / 0)", [], 3, "A listener or a greenlet raised"),
    ],
    ids=["process_exit_code", "another-users-failure", "a-listener-raises"],
)
def test_a_locustfile_can_fail_a_run(tmp_path, source, options, expected, reason):
    code, said, summary = run_with(tmp_path, source, "-u", 2, "-t", "1s", *options)
    if summary["verdict"].startswith("No valid result"):
        # The machine was too busy for a valid run, and that verdict stands.
        assert code in (summary["exit_code"], expected)
        return
    assert code == expected
    assert reason in said
    assert reason in summary["verdict"]
    assert summary["exit_code"] == (3 if expected == 3 else 1)
    junit = ElementTree.parse(tmp_path / "results/junit.xml")
    assert junit.findall(".//failure") + junit.findall(".//error")


def test_a_locustfile_cannot_pass_a_run_that_fell_short(tmp_path):
    flags = ["--errors", 0.5, "--seed", 1]
    code, said, summary = run_with(tmp_path, SETS.format(0), "-u", 2, "-t", "1s", server_flags=flags)
    assert code == summary["exit_code"] == 1
    assert "process_exit_code = 0 cannot pass a run" in said
