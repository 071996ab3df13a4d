"""What Locust documents about a user keeps its meaning here, or is refused by name."""

import json
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from tests.support.capacity import capacity_server
from tests.support.runs import LOCUST, Ended, started, write_plan

HEADER = """
import gevent, json, sys, time
from collections import defaultdict
from locust import *
from locust.exception import *
from loadgen import Failure, McpUser
seen = defaultdict(list)
events.quit.add_listener(lambda **_: print("\\nseen", json.dumps(seen)))
"""

KEPT = {
    "attributes": "abstract context environment fixed_count fullname greenlet group host json on_start on_stop start "
    "stop tasks wait wait_time weight",
    "wait_functions": "between constant constant_pacing constant_throughput poisson",
    # Those after the first five are errors like any other, in Locust and here.
    "exceptions": "InterruptTaskSet RescheduleTask RescheduleTaskImmediately StopTest StopUser CatchResponseError "
    "LocustError MissingWaitTimeError ResponseError RPCError RPCReceiveError RPCSendError RunnerAlreadyExistsError",
    "user_events": "request user_error",
    "task_sets": "",
}
REFUSED = {"attributes": "max_wait min_wait run wait_function", "task_sets": "MarkovTaskSet SequentialTaskSet TaskSet"}


@pytest.fixture(scope="module")
def server():
    with capacity_server("--slots", 100, "--ms", 1) as server:
        yield server


def locust(folder, server, source, *options, warm_up=False):
    """Unlike most runs, these may print the traceback of an exception that nothing caught."""
    (folder / "tasks.py").write_text(HEADER + textwrap.dedent(source))
    plan = write_plan(folder, {"target": {"url": server.url}, "load": {} if warm_up else {"warmup": 0}})
    with started([*LOCUST, "-f", "tasks.py", "--headless", "--mcp-plan", plan, *options], folder) as running:
        code = running.process.wait(60)
    return Ended(code, running.out, (folder / "results.err").read_text(), running.folder)


def seen(ended):
    return [json.loads(line[5:]) for line in ended.out.splitlines() if line.startswith("seen ")]


def test_all_that_locust_lists_is_kept_or_refused_by_name():
    script = Path(__file__).with_name("locust_user_api.py")
    found = json.loads(subprocess.run([sys.executable, script], capture_output=True, check=True).stdout)
    for kind, names in found["lists"].items():
        assert set(names) == {*KEPT[kind].split(), *REFUSED.get(kind, "").split()}
    assert found["refusals"].keys() > set(REFUSED["attributes"].split())
    for name, refusal in found["refusals"].items():
        assert name in refusal
    assert found["sound"] is None


@pytest.fixture(scope="module")
def controls(tmp_path_factory, server):
    source = """
        @events.request.add_listener
        def on_request(name, context, response_length, exception, **_):
            gevent.sleep(0.001)
            if name == "Heard":
                seen["context"].append([context, response_length > 0])
                raise StopUser

        @events.user_error.add_listener
        def on_user_error(user_instance, exception, **_):
            seen["errors"].append([type(user_instance).__name__, type(exception).__name__])

        class Base(McpUser):
            abstract = True
            fixed_count = 1
            runs = 0

            def on_stop(self):
                seen["stopped"].append(type(self).__name__)

            @task
            def work(self):
                self.runs += 1
                seen[type(self).__name__].append(time.perf_counter())
                self.mcp.call_tool("work", name=type(self).__name__)
                self.then()

            def then(self):
                pass

        class Paced(Base):
            fixed_count = 5
            wait_time = constant_pacing(0.5)

        class Throughput(Base):
            wait_time = constant_throughput(2)

        class Between(Base):
            wait_time = between(0.5, 0.6)

        class Poisson(Base):
            wait_time = poisson(50)

        class Listed(Base):
            waits = [0.01, 0.01, 60]
            def wait_time(self):
                return self.waits.pop(0)

        class Stopping(Base):
            fixed_count = 2
            wait_time = constant(0.05)
            def then(self):
                if self.runs == 3:
                    raise StopUser

        class Graceful(Base):
            def then(self):
                self.stop()
                seen["went on"].append("Graceful")

        class Forced(Base):
            def then(self):
                self.stop(force=True)
                seen["went on"].append("Forced")

        class Waiting(Base):
            wait_time = constant(0.3)
            def then(self):
                self.wait()
                seen["Waiting"].append(time.perf_counter())
                raise StopUser

        class Rescheduled(Base):
            wait_time = constant(60)
            def then(self):
                raise RescheduleTaskImmediately if self.runs < 3 else RescheduleTask

        class Interrupted(Base):
            def then(self):
                raise InterruptTaskSet

        class Erring(Base):
            wait_time = constant(60)
            def then(self):
                raise ResponseError("wrong")

        class TimedOut(Base):
            wait_time = constant(60)
            def then(self):
                with gevent.Timeout(0.001):
                    gevent.sleep(1)

        class Heard(Base):
            def context(self):
                return {"runs": self.runs}

        spawned = gevent.event.Event()
        events.spawning_complete.add_listener(lambda **_: spawned.set())

        class Patient(Base):
            wait_time = constant(60)
            def on_start(self):
                spawned.wait()

        class Unwelcome(Base):
            def on_start(self):
                self.mcp.call_tool("work", expect=lambda _: False)
    """
    ended = locust(tmp_path_factory.mktemp("controls"), server, source, "-u", 21, "-r", 1000, "-t", "2s")
    return ended, seen(ended)[0]


def test_wait_functions_keep_their_pace(controls):
    _, saw = controls
    # Each user has time for four tasks. The lower bounds leave room for a machine that stalls.
    assert 12 <= len(saw["Paced"]) <= 25
    assert 2 <= len(saw["Throughput"]) <= 5
    assert 2 <= len(saw["Between"]) <= 5
    assert 10 <= len(saw["Poisson"]) <= 170
    assert len(saw["Listed"]) == 3
    assert saw["Waiting"][1] - saw["Waiting"][0] >= 0.29


def test_a_user_stops_as_in_locust(controls):
    ended, saw = controls
    assert [len(saw[name]) for name in ("Stopping", "Graceful", "Forced", "Interrupted")] == [6, 1, 1, 1]
    assert saw["went on"] == ["Graceful"]
    assert Counter(saw["stopped"]).items() >= {"Stopping": 2, "Graceful": 1, "Forced": 1, "Paced": 5}.items()
    assert "7 of 21 users stopped themselves" in ended.text


def test_a_rescheduled_task_waits_or_not_as_in_locust(controls):
    assert len(controls[1]["Rescheduled"]) == 3


def test_on_start_may_wait_until_all_users_are_spawned(controls):
    assert len(controls[1]["Patient"]) == 1


def test_a_request_listener_gets_the_context_and_may_block_and_stop_the_user(controls):
    assert controls[1]["context"] == [[{"runs": 1}, True]]


def test_exceptions_reach_user_error_and_the_run_does_not_pass(controls):
    ended, saw = controls
    assert {tuple(each) for each in saw["errors"]} == {
        ("Erring", "ResponseError"),
        ("Interrupted", "InterruptTaskSet"),
        ("TimedOut", "Timeout"),
        ("Unwelcome", "Failure"),
    }
    assert "Unwelcome" not in saw
    assert ended.code == 1


def test_fixed_counts_and_weights_hold_across_workers_and_the_last_user_to_stop_ends_the_run(tmp_path, server):
    source = """
        class Once(McpUser):
            abstract = True
            @task
            def work(self):
                self.mcp.call_tool("work", name=type(self).__name__)
                raise StopUser
        class Admin(Once):
            fixed_count = 1
        class Reader(Once):
            weight = 3
        class Writer(Once):
            pass
    """
    ended = locust(tmp_path, server, source, "-u", 5, "-t", "10m", "--processes", 2)
    calls = {each["name"]: each["ok"] for each in ended.summary["steps"][0]["series"] if each["method"] != "flow"}
    assert calls == {"Admin": 1, "Reader": 3, "Writer": 1}
    assert "Every user stopped itself" in ended.text


def one_task(body, more=""):
    return f"""
class Agent(McpUser):
    runs = 0
    @task
    def work(self):
        self.mcp.call_tool("work")
        self.runs += 1
        if self.runs == 10:
            {body}
    {more}
"""


@pytest.mark.parametrize("body", ["self.environment.runner.quit()", "raise StopTest"])
def test_a_task_can_end_the_run_and_what_ran_is_judged(tmp_path, server, body):
    ended = locust(tmp_path, server, one_task(body), "-u", 1, "-t", "10m", warm_up=True)
    assert (ended.code, ended.summary["totals"]["ok"]) == (0, 10)
    assert "The run ended early" in ended.text


@pytest.mark.parametrize(
    ("body", "more", "said"),
    [
        ("pass", "wait_time = lambda self: None", "Agent.wait_time raised"),
        ("gevent.get_hub().loop.run_callback(lambda: 1 / 0)", "", "Nothing caught ZeroDivisionError"),
        ("events.request.fire()", "", "An event listener"),
        ("sys.exit(0)", "", "called sys.exit"),
        ("raise StopUser", "on_stop = lambda self: 1 / 0", "Agent.on_stop raised"),
    ],
    ids=["wait_time", "callback", "listener", "exit", "on_stop"],
)
def test_an_exception_in_the_worker_ends_the_run_with_no_result(tmp_path, server, body, more, said):
    ended = locust(tmp_path, server, one_task(body, more), "-u", 1, "-t", "10m")
    assert ended.code == 3
    assert said in ended.summary["verdict"]


def test_a_wait_time_is_refused_at_a_rate(tmp_path, server):
    before = server.calls()
    ended = locust(tmp_path, server, one_task("pass", "wait_time = constant(1)"), "--mcp-rate", 5)
    assert (ended.code, server.calls()) == (2, before)
    assert "Agent has a wait_time" in ended.err


def test_a_call_that_cannot_be_sent_is_our_error_and_tasks_are_chosen_by_the_seed(tmp_path, server):
    source = """
        import itertools
        values = itertools.cycle([object(), "\\ud800", float("nan")])
        class Agent(McpUser):
            @task
            def unsendable(self):
                seen["order"].append(0)
                self.mcp.call_tool("work", {"p": next(values)})
            @task
            def sendable(self):
                seen["order"].append(1)
                self.mcp.call_tool("work", name="sendable")
                self.mcp.think(0.3)
    """
    runs = [locust(tmp_path, server, source, "--mcp-rate", 40, "-t", "1s", "-u", 1) for _ in range(2)]
    first, second = (seen(each)[0]["order"] for each in runs)
    assert first[:20] == second[:20]
    # The one user does not wait for its slow tasks.
    assert len(second) == 40
    assert runs[1].code == 3
    assert runs[1].summary["totals"]["errors"] == {"generator_error": second.count(0)}
    assert sum(each["count"] for each in runs[1].summary["error_samples"]) == second.count(0)


def test_stop_timeout_lets_a_task_end_when_the_run_is_interrupted(tmp_path, server):
    body = "__import__('os').kill(__import__('os').getpid(), 15); gevent.sleep(0.5); seen['ended'].append(True)"
    ended = locust(tmp_path, server, one_task(body), "-u", 1, "-t", "10m", "--stop-timeout", 30)
    assert seen(ended) == [{"ended": [True]}]
