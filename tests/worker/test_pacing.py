"""When calls are sent and how they are timed, on a fake clock."""

import statistics
from itertools import pairwise

import gevent
import pytest
from gevent.lock import Semaphore

from loadgen.protocol.failure import Failure, Kind
from loadgen.worker import worker
from loadgen.worker.users.workload import Schedule
from tests.support.loading import rows

WORK = {"tool": "work", "args": {}}
RAW = {"raw": True}


@pytest.mark.parametrize("workers", [1, 3])
def test_an_open_loop_offers_exactly_its_rate(simulation, workers):
    ended = simulation.run(workers, rate=50, duration="4s", warmup="1s")
    (step,) = ended.summary["steps"]
    assert (ended.code, step["offered"], step["ok"]) == (0, 200, 200)
    assert step["latency_ms"]["max"] == pytest.approx(10, rel=0.02)
    assert ended.summary["totals"]["sent"] == len(simulation.server.received)


def test_a_server_that_stalls_for_two_seconds_shows_a_p99_near_two_seconds(simulation):
    def stall():
        with simulation.server.slots:
            gevent.sleep(2)

    simulation.server.slots, simulation.server.service_s = Semaphore(1), 0.001
    simulation.at(1.5, stall)
    ended = simulation.run(rate=100, duration="6s", sections={"slo": {"p99": "500ms"}})
    assert ended.summary["steps"][0]["latency_ms"]["p99"] == pytest.approx(1945, rel=0.02)
    assert ended.code == 1


def test_a_generator_that_freezes_counts_latency_from_when_calls_were_due(simulation):
    simulation.at(1, lambda: setattr(simulation.clock, "time_s", simulation.clock.time_s + 0.5))
    (step,) = simulation.run(rate=100, duration="2s").summary["steps"]
    assert step["offered"] == 200
    assert step["latency_ms"]["max"] == pytest.approx(505, rel=0.03)


def test_calls_due_at_the_cap_are_dropped_and_those_past_the_deadline_time_out(simulation):
    simulation.at(0.02, lambda: setattr(simulation.server, "service_s", 60))
    ended = simulation.run(rate=10, duration="3s", max_in_flight=5, deadline="10s")
    (step,) = ended.summary["steps"]
    assert [step[key] for key in ("offered", "ok", "timed_out", "dropped")] == [30, 1, 5, 24]
    assert ended.code == 1


def test_poisson_arrivals_are_irregular_and_repeat_with_their_seed(simulation):
    def gaps_s():
        ended = simulation.run(rate=300, duration="1s", arrivals="poisson", seed=7, sections=RAW)
        return [b - a for a, b in pairwise(sorted(row["due_s"] for row in rows(ended) if row["scored"]))]

    first, second = gaps_s(), gaps_s()
    assert first == pytest.approx(second, abs=3e-6)
    assert statistics.stdev(first) / statistics.fmean(first) == pytest.approx(1, abs=0.25)


def test_agents_offer_what_their_think_time_allows_and_do_not_start_together(simulation):
    simulation.server.service_s = 0.1
    (step,) = simulation.run(agents=100, think="900ms", duration="4s", warmup="0.5s").summary["steps"]
    assert step["offered"] == pytest.approx(400, rel=0.1)
    assert max(point["in_flight"] for point in step["slices"]) < 30


@pytest.mark.parametrize("workers", [1, 3])
def test_stages_ramp_a_closed_loop_up_and_down_with_no_call_lost(simulation, workers):
    simulation.server.service_s = 0.05
    stages = [
        {"concurrency": 8, "duration": "2s", "ramp": True},
        *({"concurrency": n, "duration": "2s"} for n in (8, 2)),
    ]
    ended = simulation.run(workers, stages=stages)
    summary = ended.summary
    assert [step["ok"] * 0.05 / step["seconds"] for step in summary["steps"]] == pytest.approx([4, 8, 2], rel=0.1)
    assert summary["totals"]["ok"] == summary["totals"]["offered"] == len(simulation.server.received)
    assert ended.code == 0


@pytest.mark.parametrize("calls", [1, 5])
def test_a_search_over_sessions_is_held_to_its_cap_on_calls(simulation, calls):
    workload = [WORK if calls == 1 else {"flow": "many", "steps": [WORK] * calls}]
    simulation.server.service_s = 0.1
    steps = simulation.run(2, workload, knee="concurrency", max_rate=40).summary["steps"]
    assert 36 <= max(step["goodput"] for step in steps) <= 44


def test_a_retried_call_counts_once_and_is_timed_from_its_first_attempt(simulation):
    def refuse_two():
        failures = iter([Failure("http_503")] * 2)
        simulation.server.failure_of = lambda _: next(failures, None)

    simulation.at(0.5, refuse_two)
    entry = WORK | {"retry": {"attempts": 3, "backoff": "100ms"}, "idempotency_key": "key"}
    summary = simulation.run(1, [entry], rate=1, duration="3s").summary
    assert (summary["steps"][0]["ok"], summary["counters"]["retries"]) == (3, 2)
    assert summary["steps"][0]["latency_ms"]["max"] == pytest.approx(330, rel=0.02)


def test_sessions_are_renewed_after_so_many_calls_and_a_share_is_abandoned(simulation):
    summary = simulation.run(rate=40, sessions=2, duration="2s", session_life=5, abandon="25%").summary
    assert [summary["counters"][f"sessions_{what}"] for what in ("opened", "abandoned", "closed")] == [17, 4, 13]
    assert simulation.server.closed == {"abandoned": 4, "politely": 13}


def test_a_session_for_each_flow_is_set_up_outside_the_calls_time(simulation):
    simulation.server.open_s = 1
    summary = simulation.run(
        1, [{"flow": "twice", "steps": [WORK] * 2}], rate=2, duration="1s", session_life="per-flow"
    ).summary
    series = {each["name"]: each for each in summary["steps"][0]["series"]}
    assert (series["twice"]["ok"], series["work"]["ok"]) == (2, 4)
    assert series["twice"]["latency_ms"]["max"] == pytest.approx(20, rel=0.02)
    assert summary["phases_ms"]["session_open"]["p50"] == pytest.approx(1000, rel=0.02)


def test_another_workload_can_bring_its_own_times_and_sessions(simulation, monkeypatch):
    class Recorded(worker.MixWorkload):
        def schedule(self, step, shard, users, seed):
            return Schedule(iter([0.25, 0.3, 1.5]), iter([users[1], users[1], users[0]]))

    monkeypatch.setattr(worker, "MixWorkload", Recorded)
    dues_s = [row["due_s"] for row in rows(simulation.run(rate=1, duration="2s", sections=RAW)) if row["scored"]]
    assert [due_s - dues_s[0] for due_s in dues_s] == pytest.approx([0, 0.05, 1.25], abs=1e-5)


def test_secrets_that_only_one_call_holds_stay_out_of_its_error(simulation):
    def echo(request):
        return Failure(Kind.TOOL_ERROR, f"{request.params['arguments']['password']} and {request.headers['X-Key']}")

    simulation.at(0.5, lambda: setattr(simulation.server, "failure_of", echo))
    target = {"target": {"url": "http://127.0.0.1/mcp", "headers": {"X-Key": "{{ uuid }}"}}}
    ended = simulation.run(1, [{"tool": "work", "args": {"password": "{{ uuid }}"}}], target, rate=1, duration="4s")
    assert [(each["detail"], each["count"]) for each in ended.summary["error_samples"]] == [("*** and ***", 3)]
