import math
import re

import pytest

from loadgen.errors import ExitCode
from loadgen.plan.model import Entry, Load, Plan, Slo
from loadgen.strategy.choose import strategy_for
from tests.strategy.results import FLOW, WORK, conclusion, measured, tally, worker
from tests.strategy.simulator import Freezes, Generator, Server, simulate
from tests.strategy.sweep import CASES

LOOPS = ["rate", "concurrency", "agents"]


def search(server=None, generator=None, slo=None, workload=(), nearby=True, **load):
    plan = Plan(load=Load(**load), slo=slo or Slo(), workload=list(workload))
    return simulate(plan, server or Server(), generator=generator, nearby=nearby)


@pytest.mark.parametrize("name", CASES)
def test_the_knee_is_within_a_tenth_of_the_truth_in_two_simulated_minutes(name):
    case = CASES[name]
    for seed in range(1 if case.truth >= 1000 else 3):
        run = case.run(seed)
        assert case.is_close(run.knee.value), run.conclusion.verdict
        assert run.seconds < 120
        assert run.conclusion.exit_code == (ExitCode.FELL_SHORT if "background" in case.server else ExitCode.OK)
        assert run.knee.outcome == ("rate_limited" if "limit" in case.server else "found")


@pytest.mark.parametrize("slots", [1, 2, 3, 6, 7, 11, 16])
def test_a_search_over_concurrency_counts_the_slots(slots):
    assert search(Server(slots=slots), knee="concurrency").knee.value == slots


@pytest.mark.parametrize("slots", [2, 4, 8])
def test_time_on_the_wire_does_not_add_a_slot(slots):
    assert search(Server(slots=slots, wire_s=0.0035), knee="concurrency").knee.value == slots


def test_a_peak_just_before_a_collapse_is_not_stepped_over():
    assert 165 < search(Server(collapses=True), knee="agents").knee.value < 208


def test_a_knee_was_held_and_the_load_above_it_failed_twice():
    run = search()
    knee, scored = run.knee, [result.step for result in run.history if result.step.scored]
    assert (scored[knee.step].load, scored[knee.step].purpose) == (knee.value, "hold")
    assert scored[knee.failed_step].load == knee.failed_at <= 1.06 * knee.value
    assert sum(step.load == knee.failed_at for step in scored) >= 2
    assert run.conclusion.verdict.startswith("Knee 194/s (held 10 s); 204/s failed twice: `work`")


def test_a_strategy_gives_the_same_answer_to_the_same_history_in_any_order():
    run, strategy = search(), strategy_for(Plan(), nearby=True)
    assert strategy.next(run.history) == run.conclusion
    for length in (5, 2, 8, 0):
        assert strategy.next(run.history[:length]) == run.history[length].step


def test_the_tool_that_gave_way_is_named():
    assert CASES["fast and slow tools, two pools"].run(0).knee.culprit == "slow"


@pytest.mark.parametrize(("over", "most"), [("rate", 90), ("rate", 3), ("concurrency", 6), ("agents", 100)])
def test_a_server_with_no_knee_in_range_gets_none_and_is_never_offered_more(over, most):
    run = search(Server(scatter="lognormal", background=0.005), knee=over, max=most)
    assert (run.knee.outcome, run.knee.value, run.knee.sustained) == ("above_range", None, most)
    assert run.conclusion.exit_code == ExitCode.OK
    assert max(result.step.load for result in run.history) == most


def test_a_remote_server_has_a_ceiling_that_is_announced():
    assert search(Server(slots=500), nearby=False).knee.sustained == 1000
    assert "at most 1,000 calls/s" in strategy_for(Plan(), nearby=False).announce()
    assert "no upper limit" in strategy_for(Plan(), nearby=True).announce()


@pytest.mark.parametrize("over", LOOPS)
def test_an_objective_that_no_load_meets_is_below_range(over):
    run = search(slo=Slo(percentiles={95: 0.01}), knee=over)
    assert (run.knee.outcome, run.knee.value, run.conclusion.exit_code) == ("below_range", None, ExitCode.FELL_SHORT)
    assert "p95 40.3 ms, limit 10 ms" in run.conclusion.verdict


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("over", LOOPS)
def test_a_server_that_fails_half_its_calls_at_any_load_has_no_knee(over, seed):
    run = simulate(Plan(load=Load(knee=over)), Server(background=0.5), seed)
    assert (run.knee.outcome, run.conclusion.exit_code) == ("below_range", ExitCode.FELL_SHORT)
    assert "tool_error" in run.conclusion.verdict


@pytest.mark.parametrize("seed", range(5))
def test_an_error_objective_under_the_background_has_no_knee(seed):
    assert simulate(Plan(slo=Slo(errors=0.01)), Server(background=0.05), seed).knee.outcome == "below_range"


def test_background_errors_are_allowed_for_and_mentioned():
    assert "of calls failed" in search(Server(background=0.04)).conclusion.warnings[0]


@pytest.mark.parametrize(
    ("dies_at_s", "death", "within_s"), [(0, "refuses", 8), (7, "refuses", 8), (20, "refuses", 12), (7, "hangs", 45)]
)
def test_a_server_that_is_gone_ends_the_search_promptly(dies_at_s, death, within_s):
    run = search(Server(dies_at_s=dies_at_s, death=death))
    assert (run.knee.outcome, run.knee.value, run.conclusion.exit_code) == ("refusing", None, ExitCode.FELL_SHORT)
    assert run.seconds < dies_at_s + within_s


def test_a_crash_ends_the_search_at_once():
    run = search(Server(dies_at_s=7, death="crashes"))
    assert (run.knee.value, run.conclusion.exit_code) == (None, ExitCode.FELL_SHORT)
    assert "crashed at 40/s" in run.conclusion.verdict
    assert run.seconds < 8


def test_verdicts_that_do_not_repeat_give_no_knee():
    def fails_every_hold(step):
        calls = round(step.load * step.seconds) + 20
        fails = step.purpose == "hold" or (step.scored and step.load > 300)
        return measured(step, {WORK: tally(calls, tool_error=calls // 8 * fails)})

    ended = conclusion(Plan(), fails_every_hold)
    assert (ended.knee.outcome, ended.knee.value, ended.exit_code) == ("unstable", None, ExitCode.INVALID)


def test_an_overloaded_step_leaves_a_short_backlog():
    run = search(Server(slots=161, service_s=0.1, collapses=True), max_in_flight=10**6)
    assert any(result.stopped_early for result in run.history)
    assert all(result.in_flight <= 20 + 1.8 * result.step.load for result in run.history)


def test_a_slow_server_gets_a_knee_marked_rough():
    run = search(Server(slots=2, service_s=0.5))
    assert run.knee.value == pytest.approx(4, rel=0.1)
    assert "rough" in run.conclusion.warnings[0]


def test_an_objective_for_one_tool_sets_the_knee():
    server = Server(tools=(("work", 1, 1), ("other", 1, 1)), scatter="exponential")
    run = search(server, workload=[Entry(tool="work", slo=Slo(percentiles={50: 0.04}))])
    assert (run.knee.rule, run.knee.culprit) == ("objective", "work")
    assert run.knee.value < 190


def test_a_goodput_objective_is_judged_at_the_knee():
    assert search(slo=Slo(goodput=150)).conclusion.exit_code == ExitCode.OK
    short = search(slo=Slo(goodput=250))
    assert (short.knee.outcome, short.conclusion.exit_code) == ("found", ExitCode.FELL_SHORT)


@pytest.mark.parametrize("slo", [Slo(), Slo(percentiles={99: 0.1})])
@pytest.mark.parametrize("over", LOOPS)
def test_an_overloaded_generator_never_yields_a_knee(over, slo):
    run = search(Server(slots=1000), Generator(cost_s=1 / 300), slo, knee=over)
    assert (run.knee.outcome, run.knee.value, run.conclusion.exit_code) == ("generator_limited", None, ExitCode.INVALID)
    sustained = re.search(r"sustained at least (\d+) ok calls/s", run.conclusion.verdict)
    assert 150 <= int(sustained[1]) <= 300


@pytest.mark.parametrize(
    "strained",
    [worker(cpu=0.95), worker(cpu=0.48, cpu_limit=0.5), worker(throttled=0.3), worker(starved=0.5), worker(lag_s=0.08)],
)
@pytest.mark.parametrize("over", ["rate", "concurrency"])
def test_one_strained_worker_of_three_is_enough_to_void_a_knee(over, strained):
    def measure(step, last_worker):
        wanted = step.load * (1 if step.mode == "rate" else 25)
        answers = round(min(wanted, 200) * step.seconds)
        sent = round(wanted * step.seconds) if step.mode == "rate" else answers
        workers = [worker(), worker(), last_worker if wanted >= 200 else worker()]
        return measured(step, {WORK: tally(sent, 0.04)}, workers, ended={WORK: answers})

    plan = Plan(load=Load(knee=over))
    assert conclusion(plan, lambda step: measure(step, worker(cpu=0.6, starved=0.1))).knee.outcome == "found"
    assert conclusion(plan, lambda step: measure(step, strained)).knee.outcome == "generator_limited"


def test_running_out_of_descriptors_is_the_generators_limit():
    def measure(step):
        calls = math.ceil(step.load * step.seconds)
        return measured(step, {WORK: tally(calls, generator_limit=calls // 4 * (step.load > 100))})

    assert conclusion(Plan(), measure).knee.outcome == "generator_limited"


def test_a_cap_too_small_for_a_healthy_server_is_the_generators_limit():
    run = search(Server(slots=1000, service_s=0.2), max_in_flight=20)
    assert run.knee.outcome == "generator_limited"
    assert "max_in_flight" in run.conclusion.verdict


@pytest.mark.parametrize("at_s", range(3, 33, 2))
def test_one_freeze_of_the_generator_does_not_void_a_knee(at_s):
    run = search(generator=Generator(freezes=Freezes([(at_s, at_s + 0.2)])), slo=Slo(percentiles={99: 0.1}))
    assert run.knee.value == pytest.approx(200, rel=0.1)


def test_tasks_that_raise_fail_a_search_whose_calls_all_succeed():
    def measure(step):
        iterations = math.ceil(step.load * step.seconds)
        return measured(
            step, {WORK: tally(iterations), FLOW: tally(iterations - iterations // 20, task_exception=iterations // 20)}
        )

    ended = conclusion(Plan(load=Load(max=100)), measure)
    assert ended.exit_code == ExitCode.FELL_SHORT
    assert "100 iterations/s" in ended.verdict
    assert "task_exception" in " ".join(ended.warnings)
