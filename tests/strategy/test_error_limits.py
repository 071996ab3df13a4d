"""The error limit holds for each tool and flow, beyond chance. What was never answered is never a pass."""

import math
import random
from dataclasses import replace

import pytest

from loadgen.errors import ExitCode
from loadgen.metrics.interval import exceeds_share
from loadgen.metrics.tally import Series, Tally
from loadgen.plan.model import Entry, Load, Plan, Slo
from tests.strategy.results import FLOW, WORK, conclusion, measured, steady, tally, worker
from tests.strategy.simulator import Server, simulate

RARE = Series("tools/call", "rare")


@pytest.mark.parametrize("slo", [Slo(), Slo(errors=0.02)])
def test_a_rare_tool_that_always_fails_fails_the_run(slo):
    ended = steady({WORK: tally(1490), RARE: tally(tool_error=10)}, slo)
    assert ended.exit_code == ExitCode.FELL_SHORT
    assert "errors of `rare` 100%" in ended.verdict


def test_a_flow_that_fails_often_fails_the_run_though_its_calls_stay_under_the_limit():
    ended = steady({WORK: tally(1490, tool_error=10), FLOW: tally(140, tool_error=10)})
    assert ended.exit_code == ExitCode.FELL_SHORT
    assert "errors of `checkout` 6.67%, limit 1%" in ended.verdict


@pytest.mark.parametrize(
    "entry",
    [
        Entry(flow="checkout", steps=["rare"], slo=Slo(errors=0.1)),
        Entry(flow="checkout", steps=[Entry(tool="rare", slo=Slo(errors=0.1))]),
    ],
)
def test_an_entrys_own_limit_replaces_the_runs_for_it_and_for_what_fails_with_it(entry):
    series = {WORK: tally(2000), RARE: tally(140, tool_error=10), FLOW: tally(140, tool_error=10)}
    assert steady(series, workload=[entry]).exit_code == ExitCode.OK


@pytest.mark.parametrize(
    "series",
    [
        {WORK: tally(19, tool_error=1)},
        {WORK: tally(40), RARE: tally(2, timeout=1)},
        {WORK: tally(29, tool_error=1), FLOW: tally(9, tool_error=1)},
    ],
)
def test_one_stray_failure_passes_unless_the_plan_allows_none(series):
    assert steady(series).exit_code == ExitCode.OK
    assert steady(series, Slo(errors=0)).exit_code == ExitCode.FELL_SHORT


def test_many_healthy_tools_do_not_fail_by_chance():
    rng = random.Random(0)
    for _ in range(100):
        errors = [rng.binomialvariate(40, 0.004) for _ in range(100)]
        series = {Series("tools/call", str(n)): tally(40 - lost, tool_error=lost) for n, lost in enumerate(errors)}
        assert steady(series).exit_code == ExitCode.OK


def test_beyond_chance_is_the_exact_binomial_test():
    rng = random.Random(0)
    for _ in range(300):
        calls, limit, tests = rng.randint(2, 150), rng.choice([0.001, 0.01, 0.2]), rng.randint(1, 20)
        errors = min(calls, 2 + int(limit * calls * rng.uniform(0, 3)))
        tail = sum(math.comb(calls, n) * limit**n * (1 - limit) ** (calls - n) for n in range(errors, calls + 1))
        assert exceeds_share(errors, calls, limit, tests) == (tail < 0.05 / tests)
    assert exceeds_share(1_010_000, 10**8, 0.01)
    assert not exceeds_share(1_001_000, 10**8, 0.01)


def test_a_run_with_no_ok_call_fails_whatever_the_limit():
    assert steady({WORK: tally(tool_error=50)}, Slo(errors=1.0)).exit_code == ExitCode.FELL_SHORT
    assert steady({WORK: tally(tool_error=1)}).exit_code == ExitCode.FELL_SHORT


@pytest.mark.parametrize(
    ("series", "words"),
    [
        ({WORK: tally(500)}, "`rare` has no ok answer: it was never picked"),
        ({WORK: tally(500), RARE: tally(timeout=1)}, "`rare` has no ok answer: of 1 tried, 1 failed"),
        ({WORK: tally(500), RARE: tally(5), FLOW: Tally(cancelled=9)}, "9 were cancelled"),
        ({WORK: Tally(cancelled=9)}, "No data"),
    ],
)
def test_what_was_never_answered_is_not_vouched_for(series, words):
    ended = steady(series, workload=[Entry(tool="work"), Entry(tool="rare")])
    assert ended.exit_code == ExitCode.INVALID
    assert words in ended.verdict


@pytest.mark.parametrize(
    "series",
    [
        {WORK: tally(999, generator_error=1)},
        {WORK: tally(generator_error=100)},
        {WORK: tally(1000), FLOW: tally(50, generator_error=50)},
    ],
)
@pytest.mark.parametrize("load", [Load(rate=100), Load(concurrency=2), Load(), Load(knee="concurrency")])
def test_errors_on_our_side_are_neither_the_servers_nor_a_pass(series, load):
    ended = steady(series, load=load)
    assert ended.exit_code == ExitCode.INVALID
    assert "in the generator and not in the server" in ended.verdict


def test_a_goodput_that_the_generator_held_down_is_not_the_servers_shortfall():
    def missed(cpu):
        return steady({WORK: tally(900)}, Slo(goodput=500), load=Load(concurrency=4), workers=[worker(cpu)]).exit_code

    assert (missed(0.3), missed(0.97)) == (ExitCode.FELL_SHORT, ExitCode.INVALID)


@pytest.mark.parametrize(("slo", "exit_code"), [(Slo(), ExitCode.FELL_SHORT), (Slo(errors=0.1), ExitCode.OK)])
def test_a_search_finds_the_knee_of_a_server_that_always_fails_some_calls_but_does_not_pass_it(slo, exit_code):
    ended = simulate(Plan(slo=slo), Server(background=0.04)).conclusion
    assert (ended.knee.value, ended.exit_code) == (pytest.approx(200, rel=0.1), exit_code)


def test_a_search_does_not_pass_a_rare_tool_that_always_fails():
    def measure(step):
        calls = math.ceil(step.load * step.seconds)
        return measured(step, {WORK: tally(calls)} | ({RARE: tally(tool_error=calls // 150)} if calls >= 150 else {}))

    ended = conclusion(Plan(load=Load(max=50)), measure)
    assert (ended.exit_code, ended.knee.value) == (ExitCode.FELL_SHORT, None)
    assert "`rare` failed all" in ended.verdict


@pytest.mark.parametrize(("error", "exit_code"), [("too_large", ExitCode.FELL_SHORT), ("timeout", ExitCode.INVALID)])
def test_a_late_generator_does_not_excuse_wrong_answers(error, exit_code):
    assert steady({WORK: tally(600, **{error: 400})}, workers=[worker(lag_s=0.1)]).exit_code == exit_code


def test_a_run_that_ended_early_says_so():
    plan = Plan(load=Load(concurrency=2, duration=3))
    ended = conclusion(plan, lambda step: replace(measured(step, {WORK: tally(6)}), seconds=0.03))
    assert "for 30 ms of the planned 3 s" in ended.verdict
