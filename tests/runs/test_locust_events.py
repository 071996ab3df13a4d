"""A locustfile's listeners hear and can do what Locust's manual says."""

import textwrap
from xml.etree import ElementTree

import pytest

from tests.support.capacity import capacity_server
from tests.support.runs import loadgen, write_plan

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


def run_with(tmp_path, source, *options):
    (tmp_path / "listeners.py").write_text(HEAD + textwrap.dedent(source))
    plan = write_plan(tmp_path, {"load": {"warmup": "0s"}})
    with capacity_server("--ms", 10) as server:
        return loadgen(tmp_path, "run", "listeners.py", plan, "-H", server.url, *options)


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

        @events.quitting.add_listener
        def fail(**_):
            if not isinstance(env.runner, WorkerRunner):
                env.process_exit_code = 7
    """
    ended = run_with(tmp_path, source, "-u", 3, "-t", "1s", *processes)
    assert (ended.code, ended.summary["status"], ended.summary["exit_code"]) == (7, "complete", 1)
    expected = ["init", "test_start", "spawning_complete3", "test_stopping", "test_stop", "quitting", "quit"]
    for node in ("master", "worker")[: 1 + bool(processes)]:
        assert (tmp_path / node).read_text().split() == expected
    for line in ("CPU usage of my database", "through Locust's logger", "among the statistics", "cannot be resized"):
        assert line in ended.err
    assert "locust.runners" not in ended.err


@pytest.mark.parametrize(
    ("event", "end", "processes"),
    [("spawning_complete", "stop", []), ("worker_report", "quit", ["--processes", "1"])],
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
    ended = run_with(tmp_path, source, "-u", 2, *processes)
    assert (ended.code, ended.summary["status"]) == (0, "complete")
    assert ended.summary["steps"][0]["ok"] >= 15


def test_another_users_failure_fails_the_run_and_its_reports(tmp_path):
    source = """
        class Browser(HttpUser):
            wait_time = constant(0.1)

            @task
            def fail(self):
                events.request.fire(request_type="GET", name="/a", response_time=1, response_length=0, exception="no")
    """
    ended = run_with(tmp_path, source, "-u", 2, "-t", "1s", "--exit-code-on-error", 9)
    assert (ended.code, ended.summary["exit_code"]) == (9, 1)
    assert "failures besides MCP calls: GET /a" in ended.summary["verdict"]
    assert ElementTree.parse(ended.folder / "junit.xml").findall(".//failure")
