"""Memory of known shapes, in MiB by seconds, through a simulated run."""

import math
import random

import pytest

from loadgen.errors import ExitCode
from loadgen.plan.model import Load, Plan, Stage
from loadgen.strategy.step import Trends
from tests.strategy.results import WORK, conclusion, measured, tally
from tests.strategy.simulator import Server, simulate

HEALTHY = {
    "flat": lambda at: 80,
    "levels off": lambda at: 80 + min(at, 30) * 2,
    "levels off late": lambda at: 80 + min(at, 48) * 2,
    "approaches a limit": lambda at: 200 - 120 * math.exp(-at / 8),
    "one step": lambda at: 80 + 1.5 * (at > 55),
    "shrinks": lambda at: 200 - at,
}
LEAKING = {
    "steady": lambda at: 80 + at * 35 / 60,
    "in chunks": lambda at: 80 + 4 * int(at * 35 / 60 / 4),
    "under a sawtooth": lambda at: 80 + at * 35 / 60 + at % 5 * 3,
    "after an early peak": lambda at: 80 + at * 35 / 60 + 25 * (12 < at < 14),
}


def run(memory_mib, limit=None, **load):
    plan = Plan(load=load or {"rate": 5, "duration": 60}, slo={"memory_growth": limit})
    return simulate(plan, Server(memory_mib=memory_mib)).conclusion


@pytest.mark.parametrize("limit", [None, "5MiB/min"])
@pytest.mark.parametrize("shape", LEAKING)
def test_a_leak_fails_the_run_with_its_rate(shape, limit):
    ended = run(LEAKING[shape], limit)
    objective, (growth,) = ended.objectives[-1], ended.growth
    assert (ended.exit_code, objective.metric, objective.verdict) == (ExitCode.FELL_SHORT, "memory_growth", "fail")
    assert objective.observed == growth.per_min / 2**20 == pytest.approx(35, rel=0.3)
    assert growth.finding == "leak"
    assert "MiB/min" in ended.verdict


@pytest.mark.parametrize("limit", [None, "5MiB/min"])
@pytest.mark.parametrize("shape", HEALTHY)
def test_a_heap_that_levels_off_passes(shape, limit):
    ended = run(HEALTHY[shape], limit)
    assert (ended.exit_code, ended.growth[0].finding) == (ExitCode.OK, "level")
    assert "leak" not in ended.verdict


def test_no_sawtooth_is_a_leak():
    rng = random.Random(0)
    for _ in range(100):
        period, phase, height = rng.uniform(3, 45), rng.random(), rng.uniform(10, 300)
        ended = run(lambda at: 80 + (at / period + phase) % 1 * height)  # noqa: B023
        assert ended.exit_code == ExitCode.OK, (period, phase, ended.verdict)


@pytest.mark.parametrize(("seconds", "finding", "exit_code"), [(120, "rising", 0), (600, "leak", 1)])
def test_a_runtime_that_collects_late_is_given_longer(seconds, finding, exit_code):
    trends = Trends(memory_bytes=[(at, (90 + at) * 2**20) for at in range(seconds)])
    plan = Plan(load=Load(concurrency=2, duration=seconds))
    ended = conclusion(plan, lambda step: measured(step, {WORK: tally(100)}, trends=trends, collects_late=True))
    assert (ended.growth[0].finding, ended.exit_code) == (finding, exit_code)


def test_a_limit_replaces_the_default():
    assert run(LEAKING["steady"], "50MiB/min").exit_code == ExitCode.OK
    assert run(lambda at: 80 + at / 10, "5MiB/min").exit_code == ExitCode.FELL_SHORT
    assert run(lambda at: 80 + at / 10).exit_code == ExitCode.OK


def test_under_a_minute_growth_is_in_the_verdict_and_only_a_limit_fails_it():
    ended = run(LEAKING["steady"], rate=5)
    assert (ended.exit_code, ended.growth[0].finding) == (ExitCode.OK, "rising")
    assert "may leak" in ended.verdict
    assert run(LEAKING["steady"], "5MiB/min", rate=5, duration=10).exit_code == ExitCode.FELL_SHORT


def test_a_leak_that_first_fills_spare_heap_is_seen():
    assert run(lambda at: 80 + max(0, at - 50), rate=5, duration=150).exit_code == ExitCode.FELL_SHORT


@pytest.mark.parametrize(
    ("memory_mib", "load"),
    [
        (None, {}),
        (HEALTHY["flat"], {"rate": 5, "duration": 4}),
        (HEALTHY["flat"], {"stages": [Stage(rate=9, duration=60, ramp=True)]}),
    ],
    ids=["not sampled", "too short", "no constant load"],
)
def test_a_limit_with_no_data_never_passes(memory_mib, load):
    ended = run(memory_mib, "5MiB/min", **load)
    assert (ended.exit_code, ended.objectives[-1].verdict) == (ExitCode.INVALID, "no_data")
    assert "target.pid" in ended.verdict


def test_the_stage_that_leaks_is_found_among_longer_ones():
    stages = [Stage(rate=2, duration=100), Stage(rate=5, duration=60, name="busy")]
    ended = run(lambda at: 80 + max(0, at - 100), stages=stages)
    assert (ended.exit_code, ended.growth[0].stage) == (ExitCode.FELL_SHORT, "busy")


@pytest.mark.parametrize(("shape", "exit_code"), [(LEAKING["steady"], 1), (HEALTHY["flat"], 0)])
def test_a_search_judges_the_limit_at_its_knee(shape, exit_code):
    ended = run(shape, "5MiB/min", knee="rate")
    assert (ended.knee.outcome, ended.exit_code) == ("found", exit_code)


@pytest.mark.parametrize(("level", "exit_code"), [(lambda at: 20 + 3 * at, 1), (lambda at: 20 + 9 * min(at, 20), 0)])
def test_descriptors_leak_too(level, exit_code):
    trends = Trends(descriptors=[(at, level(at)) for at in range(60)])
    plan = Plan(load=Load(concurrency=2, duration=60))
    assert conclusion(plan, lambda step: measured(step, {WORK: tally(100)}, trends=trends)).exit_code == exit_code
