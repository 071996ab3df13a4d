"""Iterations that are under way when a run is stopped, on a fake clock."""

from contextlib import suppress
from functools import partial

import gevent
import pytest

from loadgen.protocol.request import Request
from loadgen.workload.flow import Flow


def call(tool):
    return {"tool": tool, "args": {}}


def interrupted(simulation, at_s, *, slow_from_s=None):
    """A flow whose calls take 1 s, with a pause of 5 s. Also returns the calls that were made under load."""
    server, started_s = simulation.server, []
    flow = {
        "flow": "order",
        "steps": [call("create"), {"think": {"mean": "5s", "distribution": "fixed"}}, call("pay")],
        "finally": [call("delete")],
    }

    def after_preflight(users):
        server.service_s = 1
        started_s.append(simulation.clock.now())
        server.received.clear()
        server.answered.clear()
        simulation.at(at_s, lambda: simulation.coordinator.fleet.interrupt("Interrupted"))
        if slow_from_s:
            simulation.at(slow_from_s, lambda: setattr(server, "service_s", 600))

    simulation.on_users_ready = after_preflight
    ended = simulation.run(1, [flow], concurrency=1, duration="1h", deadline="60s")
    simulation.seconds = simulation.clock.now() - started_s[0]
    return ended, [request.name for request in server.received]


@pytest.mark.parametrize(
    ("at_s", "calls"),
    [(0.5, ["create", "delete"]), (2, ["create", "delete"]), (7.5, ["create", "pay", "delete"])],
    ids=["in a call", "in a pause", "cleaning up"],
)
def test_an_interrupted_flow_gets_its_last_answer_and_cleans_up(simulation, at_s, calls):
    _, received = interrupted(simulation, at_s)
    assert received == calls
    assert list(simulation.server.answered) == calls
    assert simulation.seconds < at_s + 1.6


def test_a_flow_whose_calls_hang_still_tries_to_clean_up_for_a_bounded_time(simulation):
    ended, received = interrupted(simulation, 6.5, slow_from_s=2)
    assert received == ["create", "pay", "delete"]
    assert ended.summary["totals"]["cancelled"] == 2
    assert "cut short after 7 s" in ended.text
    assert simulation.seconds == pytest.approx(6.5 + 3 + 7, abs=0.2)


def test_a_task_that_swallows_its_cancellation_leaves_no_result(simulation, monkeypatch):
    def stubborn(flow, caller):
        while True:
            with suppress(BaseException):
                caller.think(1)

    simulation.at(0.5, lambda: monkeypatch.setattr(Flow, "run", stubborn))
    ended = simulation.run(1, [{"flow": "once", "steps": [call("work")]}], concurrency=1, duration="1s")
    assert ended.code == 3
    assert "A task went on after it was cancelled" in ended.text


def run_as_task(simulation, monkeypatch, body, **load):
    def run(flow, caller):
        caller.is_task = True
        body(partial(caller.call, Request("tools/call", {"arguments": {}}, "work")))

    simulation.on_users_ready = lambda _: monkeypatch.setattr(Flow, "run", run)
    return simulation.run(1, [{"flow": "task", "steps": [call("work")]}], **load)


def test_a_call_that_its_task_stopped_waiting_for_is_still_counted(simulation, monkeypatch):
    def impatient(call_work):
        with gevent.Timeout(0.3, False):
            call_work()

    simulation.at(1, lambda: setattr(simulation.server, "service_s", 600))
    ended = run_as_task(simulation, monkeypatch, impatient, rate=10, duration="2s")
    assert (ended.code, ended.summary["steps"][0]["timed_out"]) == (1, 10)
    assert ended.summary["totals"]["sent"] == len(simulation.server.received)


def test_a_task_that_never_returns_is_scored_by_the_calls_that_it_makes_in_the_window(simulation, monkeypatch):
    def endless(call_work):
        while True:
            call_work()

    ended = run_as_task(simulation, monkeypatch, endless, concurrency=2, duration="3s", warmup="1s", deadline="1s")
    assert ended.summary["steps"][0]["ok"] == pytest.approx(600, abs=2)
    assert ended.summary["totals"]["sent"] == len(simulation.server.received)
