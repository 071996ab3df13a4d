"""A backlog fails a run if it is still growing, or has not drained, at the end."""

import random

import pytest

from loadgen.errors import ExitCode
from loadgen.metrics.tally import Tally
from loadgen.plan.model import Load, Plan, Slo, Stage
from loadgen.strategy.step import Trends
from tests.strategy.results import WORK, conclusion, measured, tally
from tests.strategy.simulator import Freezes, Server, simulate


def ended(server, seed=0, slo=None, **load):
    return simulate(Plan(load=Load(**load), slo=slo or Slo()), server, seed).conclusion


def failed(run):
    return [objective.metric for objective in run.objectives if objective.verdict == "fail"]


@pytest.mark.parametrize(("rate", "seconds"), [(58, 25), (58, 4), (51, 60), (100, 5), (400, 10)])
def test_a_backlog_that_grows_throughout_fails_with_no_slo(rate, seconds):
    run = ended(Server(slots=2), rate=rate, duration=seconds, deadline=120, max_in_flight=10_000)
    assert (run.exit_code, failed(run)) == (ExitCode.FELL_SHORT, ["backlog"])
    assert "did not keep up" in run.verdict
    assert run.objectives[-1].observed == pytest.approx(rate - 50, rel=0.15)


def test_a_latency_objective_that_is_met_does_not_excuse_it():
    assert failed(ended(Server(slots=2), slo=Slo(percentiles={99: 9}), rate=58, duration=25)) == ["backlog"]


def test_a_rare_tool_that_falls_behind_is_named():
    server = Server(slots=1, service_s=0.002, tools=(("fast", 99, 1), ("slow", 1, 600)), pool_per_tool=True)
    run = ended(server, rate=120, duration=30, deadline=60)
    assert failed(run) == ["backlog"]
    assert "`slow`" in run.verdict


def test_a_server_that_gives_way_late_fails():
    slows = Freezes((at / 10, at / 10 + 0.07) for at in range(500, 700))
    assert failed(ended(Server(freezes=slows), rate=150, duration=60, warmup=0)) == ["backlog"]


def test_an_overload_too_short_to_judge_is_no_pass():
    run = ended(Server(slots=2), rate=100, duration=2)
    assert run.exit_code == ExitCode.INVALID
    assert "too short" in run.verdict


def test_a_backlog_behind_which_most_calls_stay_quick_is_no_pass():
    """As on a server that takes the newest call first."""

    def measure(step):
        calls = Tally.merged([tally(int(50 * step.seconds), 0.05), tally(int(8 * step.seconds), 9)])
        trends = Trends(in_flight=[(at, 8 * at) for at in range(int(step.seconds))])
        return measured(step, {WORK: calls}, ended={WORK: 50 * step.seconds}, trends=trends)

    assert [conclusion(Plan(load=Load(rate=58, duration=each)), measure).exit_code for each in (8, 25)] == [3, 1]


@pytest.mark.parametrize(
    "server",
    [Server(freezes=Freezes([(5, 9)])), Server(freezes=Freezes([(21, 22.5)])), Server(cold_s=6)],
    ids=["stall", "pause at the end", "cold start"],
)
def test_a_backlog_that_drains_passes(server):
    assert ended(server, rate=100, duration=20).exit_code == ExitCode.OK


@pytest.mark.parametrize("seconds", [3, 10, 30])
@pytest.mark.parametrize(
    ("server", "rate"),
    [
        (lambda _: Server(slots=2, scatter="exponential"), 40),
        (lambda _: Server(slots=500, service_s=1.5, scatter="exponential"), 5),
        (lambda _: Server(slots=500, service_s=3, scatter="lognormal"), 30),
        (lambda seed: Server(freezes=Freezes.at_random(random.Random(seed), 5, 0.1, 1)), 50),
    ],
    ids=["busy queue", "slow and uneven", "slower than the run", "pauses"],
)
def test_a_healthy_server_passes(server, rate, seconds):
    for seed in range(10):
        run = ended(server(seed), seed, rate=rate, duration=seconds, arrivals="poisson", deadline=60)
        assert run.exit_code == ExitCode.OK, run.verdict


@pytest.mark.parametrize(
    ("stages", "missed"),
    [
        ([(100, 5), (300, 5), (100, 15)], []),
        ([(100, 5), (300, 5), (100, 3)], ["backlog"]),
        ([(300, 5), (100, 15)], []),
        ([(300, 5), (190, 15)], ["backlog"]),
        ([(100, 5), (240, 10)], ["backlog"]),
        ([(300, 5), (0, 5)], []),
        ([(300, 10), (0, 2)], ["backlog"]),
        ([(20, 5), (300, 5), (170, 30)], []),
        ([(100, 10, "ramp"), (260, 20, "ramp")], ["backlog"]),
        ([(190, 20, "ramp")], []),
        ([(260, 10, "ramp"), (260, 5), (0, 20, "ramp")], []),
    ],
    ids=str,
)
def test_stages_may_overload_and_fail_only_if_the_server_has_not_recovered_by_the_end(stages, missed):
    run = ended(
        Server(), stages=[Stage(rate=rate, duration=seconds, ramp=bool(ramp)) for rate, seconds, *ramp in stages]
    )
    assert (failed(run), run.exit_code) == (missed, ExitCode.FELL_SHORT if missed else ExitCode.OK), run.verdict


def test_a_server_that_stays_slow_after_a_spike_has_not_recovered():
    slows = Freezes((at / 4, at / 4 + 0.2) for at in range(24, 100))
    stages = [
        Stage(concurrency=2, duration=5),
        Stage(concurrency=50, duration=5, name="spike"),
        Stage(concurrency=2, duration=10),
    ]
    run = ended(Server(service_s=0.06, freezes=slows), stages=stages)
    assert failed(run) == ["recovery"]
    assert "had not recovered from spike" in run.verdict


def test_one_slow_second_at_the_very_end_is_no_failure_to_recover():
    stages = [Stage(rate=50, duration=5), Stage(rate=100, duration=5), Stage(rate=50, duration=3)]
    assert ended(Server(freezes=Freezes([(12.6, 13.1)])), stages=stages).exit_code == ExitCode.OK
