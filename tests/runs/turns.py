"""A worker's turns, against a session that answers after a set time."""

from contextlib import closing
from time import perf_counter

import gevent
import pytest

from loadgen.worker import floor as floors
from loadgen.worker.session_rotation import SessionRotation
from loadgen.worker.pacer import pacer_for
from loadgen.worker.virtual_user import VirtualUser
from loadgen.worker.context import WorkerContext
from loadgen.strategy.step import Step
from loadgen.plan.model import Load
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Request
from loadgen.workload.flow import Flow


class Session:
    has_opened = True

    def __init__(self):
        self.sent, self.answered = [], []

    def start(self, call):
        self.sent.append(call.request.name)
        gevent.spawn_later(call.request.params["s"], self._answer, call)

    def _answer(self, call):
        self.answered.append(call.request.name)
        call.done(call, {})


@pytest.fixture
def station():
    with closing(WorkerContext()) as station:
        yield station


def seat_for(station, session, next_iteration, rank=0):
    seat = VirtualUser(station.floor, SessionRotation(lambda: session, Load(), bool), rank)
    seat.next_iteration = next_iteration
    seat.on_error = lambda error: error
    return seat


def call(name, seconds=0.0):
    return lambda caller, _: caller.call(Request("tools/call", {"s": seconds}, name))


def think(caller, _):
    caller.think(60)


def cancelled(station, steps, final_steps):
    session = Session()
    seat_for(station, session, lambda: Flow("order", steps, final_steps, {})).begin(None, station.floor.unscored)
    gevent.sleep(0)
    assert station.floor.cancel()
    assert station.floor.iterations == 0
    return session


def test_a_cancelled_flow_hears_its_last_answer_and_then_cleans_up(station):
    session = cancelled(station, [call("create", 0.02), call("pay")], [call("delete", 0.02), call("sign out")])
    assert session.sent == session.answered == ["create", "delete", "sign out"]
    assert station.floor.unscored.take()["flow", "order"].cancelled == 1


def test_a_flow_that_is_thinking_cleans_up_at_once(station):
    assert cancelled(station, [think, call("pay")], [call("delete")]).answered == ["delete"]


def test_a_flow_that_is_cleaning_up_is_left_to_finish(station):
    assert cancelled(station, [], [call("delete", 0.02), call("sign out")]).answered == ["delete", "sign out"]


def test_a_flow_whose_call_hangs_still_cleans_up(station, monkeypatch):
    monkeypatch.setattr(floors, "LAST_ANSWER_S", 0.01)
    assert cancelled(station, [call("create", 600)], [call("delete")]).answered == ["delete"]


def test_a_clean_up_that_hangs_is_cut_short_with_a_warning(station, monkeypatch):
    monkeypatch.setattr(floors, "CLEAN_UP_S", 0.02)
    assert cancelled(station, [think], [call("delete", 600), call("sign out")]).sent == ["delete"]
    assert "cut short" in station.meter.take().notices["clean-up"]


def test_a_task_that_swallows_its_cancellation_is_reported_and_sends_no_more(station, monkeypatch):
    monkeypatch.setattr(floors, "CLEAN_UP_S", 0.02)

    def stubborn(caller, scope):
        while True:
            try:
                call("again", 600)(caller, scope)
            except BaseException:
                continue

    session = Session()
    seat_for(station, session, lambda: Flow("task", [stubborn], [], {})).begin(None, station.floor.unscored)
    assert not station.floor.cancel()
    sent = len(session.sent)
    gevent.sleep(0.02)
    assert len(session.sent) == sent


@pytest.mark.parametrize("calls_a_turn", [1, 5])
def test_a_capped_closed_loop_is_held_to_so_many_calls_a_second(station, calls_per_iteration):
    session, window = Session(), station.floor.unscored
    request = Request("tools/call", {"s": 0}, "work")
    turn = request if calls_per_iteration == 1 else Flow("flow", [call("work")] * calls_per_iteration, [], {})
    seats = [seat_for(station, session, lambda: turn, rank) for rank in range(10)]
    step = Step("concurrency", 20, 1, "hold", max_calls_per_s=1000)
    pacer = pacer_for(step)(station.floor, seats, step, Load(), (0, 2), 1)
    pacer.start(started := perf_counter(), window, window)
    assert floors.wait_until(lambda: len(session.sent) >= 120, 30)
    pacer.stop()
    # This worker has half of the sessions, and so half of the cap.
    assert len(session.sent) <= 500 * (perf_counter() - started) + 3 * calls_per_iteration


def test_an_exception_while_sending_ends_the_call_at_once_as_ours(station):
    ended = []
    station.dispatcher.begin(
        Session(), Request("tools/call", {}, "work"), None, station.floor.unscored, lambda _, got: ended.append(got)
    )
    assert [failure.kind for failure in ended] == [Kind.GENERATOR_ERROR]


def test_secrets_that_only_one_call_holds_stay_out_of_its_error(station):
    request = Request("tools/call", {"arguments": {"password": "swordfish"}}, "login", headers={"X-Key": "marmalade"})
    failure = Failure(Kind.TOOL_ERROR, "swordfish and marmalade are wrong")
    station.dispatcher.record(station.floor.unscored, ("tools/call", "login"), 1, 1, 2, failure, request)
    [sample] = station.dispatcher.errors.take()
    assert (sample.detail, sample.pattern) == ("*** and *** are wrong", "# and # are wrong")
