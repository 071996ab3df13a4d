"""Iterations that are under way when a run is stopped, on a fake clock."""

from contextlib import suppress

import pytest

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
