"""The search against simulated servers, whose truth is known."""

import math
import re

import pytest

from loadgen.errors import ExitCode
from loadgen.plan.model import Entry, Load, Plan, Slo
from loadgen.strategy.choose import strategy_for
from tests.strategy.results import FLOW, WORK, conclusion, measured, tally, worker
from tests.strategy.simulator import Freezes, Generator, Server, Stateful, simulate
from tests.strategy.sweep import CASES, IDEAL, WITH_MEMORY

LOOPS = ["rate", "concurrency", "agents"]
SEVEN_CALLS = Entry(flow="checkout", steps=["work", Entry(think=1), Entry(parallel=["work"] * 6)])


def run(server=None, generator=None, slo=None, workload=(), nearby=True, seed=0, **load):
    """Holds are short unless a test asks for more, which keeps the suite quick."""
    plan = Plan(load=Load(**{"hold": 10, **load}), slo=slo or Slo(), workload=list(workload))
    return simulate(
        plan, Stateful(server, seed) if isinstance(server, str) else server or Server(), seed, generator, nearby
    )


def strategy(plan, nearby=True):
    return strategy_for(plan, nearby=nearby)


def scored(done):
    return [result for result in done.history if result.step.scored]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, case in IDEAL.items() if case.truth < 500])
def test_the_knee_of_an_ideal_queue_is_within_a_tenth_of_the_truth(name):
    case = CASES[name]
    done = case.run(0)
    assert done.knee.value == pytest.approx(case.truth, rel=0.1), done.conclusion.verdict
    assert done.knee.outcome == ("rate_limited" if "limit" in case.server else "found")
    assert done.conclusion.exit_code == (ExitCode.FELL_SHORT if "background" in case.server else ExitCode.OK)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_MEMORY)
def test_a_server_with_a_memory_gets_its_true_knee_and_a_promise_that_comes_true(name):
    case = CASES[name]
    done = case.run(0)
    assert 0.85 <= done.knee.value / case.truth <= 1.05, done.conclusion.verdict
    assert done.knee.low <= done.knee.value <= done.knee.high
    assert case.comes_true(done.conclusion.capacity, 0), done.conclusion.verdict


def test_a_default_search_takes_three_minutes_and_says_three_numbers():
    done = run(hold=60)
    capacity, safe, steps = done.conclusion.capacity, done.conclusion.capacity.safe, scored(done)
    assert done.conclusion.verdict.startswith("Safe load 163/s: with random arrivals, p99 stays under ")
    assert "Knee 194/s (between 194 and 216/s)" in done.conclusion.verdict
    assert capacity.peak == pytest.approx(200, rel=0.01)
    assert (steps[done.knee.step].step.load, steps[done.knee.step].seconds) == (194, pytest.approx(60))
    assert (steps[safe.step].step.load, steps[safe.step].step.arrivals, safe.seconds) == (163, "poisson", 60)
    assert safe.surge_load > 1.5 * 194
    assert safe.p99_ms <= 10 * 40 + 150
    assert capacity.delays == ()
    assert done.seconds < 195
    overloaded_s = sum(result.elapsed_s for result in steps if result.step.load > 200)
    assert capacity.overload_s == pytest.approx(overloaded_s, abs=0.1)
    assert overloaded_s < 20


def test_a_tool_of_three_seconds_takes_under_seven_minutes():
    assert CASES["a tool of 3 s"].run(0).seconds < 420


def test_short_holds_take_about_a_minute_and_are_declared():
    done = run(hold=15)
    assert done.seconds < 70
    assert done.conclusion.capacity.safe.seconds == 15
    assert "The holds were short, at 15 s" in done.conclusion.verdict


@pytest.mark.parametrize("refusal", ["http_429", "http_503", "jsonrpc_error", "tool_error", "error_text"])
@pytest.mark.parametrize(
    ("flags", "burst", "window_s"), [("--bucket 50 --burst 400", 400, None), ("--quota 500 --window-s 10", 500, 10)]
)
def test_a_limit_is_measured_however_it_is_told(flags, burst, window_s, refusal):
    done = run(f"{flags} --slots 50 --refusal {refusal}", hold=15)
    limit = done.conclusion.capacity.rate_limit
    assert (done.knee.outcome, limit.error, limit.window_s) == ("rate_limited", refusal, window_s)
    assert (limit.per_s, limit.burst) == (pytest.approx(50, rel=0.03), pytest.approx(burst, rel=0.1))


def test_a_server_that_sheds_load_has_no_rate_limit():
    done = run(Server(sheds=True))
    assert (done.knee.outcome, done.conclusion.capacity.rate_limit) == ("found", None)


def test_a_quota_that_does_not_reopen_gives_no_knee():
    done = run("--quota 300 --window-s 3600")
    assert (done.knee.outcome, done.conclusion.exit_code) == ("refusing", ExitCode.FELL_SHORT)
    assert "after 300 calls (mostly http_429)" in done.conclusion.verdict


@pytest.mark.parametrize(
    ("name", "kind", "least_s", "most_s"),
    [
        ("cold for 20 s", "warm_up", 20, 23),
        ("cold for 45 s", "warm_up", 45, 50),
        ("down for 20 s after an overload", "collapse", 18, 23),
        ("slow for 20 s after an overload", "slow_recovery", 20, 60),
        ("scales out after 15 s", "scale_out", 15, 30),
    ],
)
def test_a_change_in_the_server_is_waited_for_and_timed(name, kind, least_s, most_s):
    (delay,) = CASES[name].run(0).conclusion.capacity.delays
    assert delay.kind == kind
    assert least_s <= delay.seconds <= most_s


def test_the_safe_load_is_lower_for_a_server_that_collapses_or_wanders_or_cannot_heal():
    def share(flags):
        done = run(flags, hold=60)
        return done.conclusion.capacity.safe.load / done.knee.value

    steady = share("")
    assert share("--collapse-s 20") < 0.9 * steady
    assert share("--wander 0.3") < 0.95 * steady
    # Slowed threefold, it serves a third of its capacity, and heals only under less.
    assert share("--degrade-s 20") < 1 / 3


def test_errors_that_rise_slowly_with_the_load_earn_no_allowance():
    def measure(step):
        calls = math.ceil(step.load * step.seconds)
        errors = round(calls * min(0.9, step.load / 10_000))
        return measured(step, {WORK: tally(calls - errors, tool_error=errors)})

    assert 80 < conclusion(Plan(), measure).knee.value < 200


def test_the_plans_objectives_are_the_promise():
    done = run(Server(scatter="exponential"), slo=Slo(percentiles={99: 0.3}, errors=0.02), hold=30)
    safe = done.conclusion.capacity.safe
    assert (safe.p99_ms, safe.errors_share) == (300, 0.02)
    assert scored(done)[safe.step].calls.latency.percentile_s(99) < 0.27


def test_no_load_is_safe_where_random_arrivals_always_meet_a_refusal():
    done = run("--bucket 100 --burst 1.2 --ms 1")
    capacity = done.conclusion.capacity
    assert (done.knee.outcome, capacity.safe) == ("rate_limited", None)
    assert done.conclusion.exit_code == ExitCode.FELL_SHORT
    assert done.conclusion.verdict.startswith(f"No safe load: {capacity.unconfirmed}.")
    assert "http_429" in capacity.unconfirmed


@pytest.mark.parametrize("over", LOOPS)
@pytest.mark.parametrize("budget_s", [5, 20, 60, 100, 150, 175])
def test_a_budget_bounds_the_time_and_nothing_unconfirmed_is_claimed(budget_s, over):
    done = run(Server(slots=2), hold=60, budget=budget_s, knee=over)
    safe = done.conclusion.capacity.safe
    assert done.seconds <= budget_s + 1
    assert done.conclusion.exit_code == (ExitCode.OK if safe else ExitCode.INVALID)
    assert not safe or scored(done)[safe.step].seconds == pytest.approx(60)
    if done.knee.value:
        assert scored(done)[done.knee.step].seconds == pytest.approx(60)
        assert safe or "time budget" in done.conclusion.capacity.unconfirmed
    else:
        assert (done.knee.outcome, done.conclusion.exit_code) == ("unconfirmed", ExitCode.INVALID)
        assert f"budget of {budget_s} s ran out" in done.conclusion.verdict
    assert bool(done.knee.value) == (budget_s >= 100)


def test_a_range_and_the_time_left_are_known_within_the_first_minute():
    done, searching = run(hold=60), strategy(Plan())
    for count, running in enumerate(done.history):
        progress = searching.progress(done.history[:count], running)
        assert progress.elapsed_s + progress.left_s == pytest.approx(done.seconds, rel=0.15)
        if running.start_s > 20:
            assert progress.low <= 200 <= progress.high <= 220
    assert progress.phase == "safe hold"


def test_an_interrupted_search_gives_its_range_and_what_it_had_confirmed():
    done = run()
    held = next(count for count, result in enumerate(done.history) if result.step.purpose == "hold")
    for count in range(len(done.history)):
        ended = strategy(Plan(load=Load(hold=10))).interrupted(done.history[:count], "Interrupted")
        assert (ended.exit_code, ended.capacity.safe) == (ExitCode.INVALID, None)
        assert ended.knee.value == (done.knee.value if count > held else None)
        assert (ended.knee.low or 0) <= 200 <= (ended.knee.high or math.inf)
        assert count < held or f"between {ended.knee.low:g} and {ended.knee.high:g}/s" in ended.verdict


def test_a_load_that_passed_and_is_now_refused_is_no_lower_bound():
    history = run("--quota 3000", hold=60).history
    waiting = next(count for count, result in enumerate(history) if result.step.purpose == "rest")
    knee = strategy(Plan()).interrupted(history[:waiting], "Interrupted").knee
    assert (knee.low, knee.high > 50) == (None, True)


def test_a_strategy_gives_the_same_answer_to_the_same_history_in_any_order():
    done, searching = run(), strategy(Plan(load=Load(hold=10)))
    assert searching.next(done.history) == done.conclusion
    for length in (5, 2, 8, 0, len(done.history) - 1):
        assert searching.next(done.history[:length]) == done.history[length].step


@pytest.mark.parametrize("slots", [1, 2, 3, 6, 7, 11, 16])
def test_a_search_over_concurrency_counts_the_slots(slots):
    assert run(Server(slots=slots), knee="concurrency").knee.value == slots


@pytest.mark.parametrize("slots", [2, 4, 8])
def test_time_on_the_wire_does_not_add_a_slot(slots):
    assert run(Server(slots=slots, wire_s=0.0035), knee="concurrency", hold=30).knee.value == slots


def test_a_peak_just_before_a_collapse_is_not_stepped_over():
    assert 145 < run(Server(collapses=True), knee="agents").knee.value < 208


def test_the_tool_that_gave_way_is_named_and_none_among_those_that_share_a_queue():
    assert CASES["fast and slow tools, two pools"].run(0).knee.culprit == "slow"
    assert run("--tools 3").knee.culprit is None


@pytest.mark.parametrize(("over", "most"), [("rate", 90), ("rate", 3), ("concurrency", 6), ("agents", 100)])
def test_a_server_with_no_knee_in_range_gets_none_and_is_never_offered_more(over, most):
    done = run(Server(scatter="lognormal", background=0.003), knee=over, max=most)
    assert (done.knee.outcome, done.knee.value, done.knee.sustained) == ("above_range", None, most)
    assert done.conclusion.exit_code == ExitCode.OK
    assert max(result.step.load for result in done.history) == most


def test_a_remote_server_has_a_ceiling_that_is_announced():
    assert run(Server(slots=500), nearby=False, hold=2).knee.sustained == 1000
    assert "at most 1,000 calls/s" in strategy(Plan(), nearby=False).announce()
    assert "no upper limit" in strategy(Plan()).announce()


@pytest.mark.parametrize("most", [1000, 30, 3])
@pytest.mark.parametrize(
    ("workload", "flow_share"),
    [([SEVEN_CALLS], 1), ([], 1), ([SEVEN_CALLS, Entry(tool="work")], 0.5)],
    ids=["flow", "Python task", "mix"],
)
def test_a_ceiling_over_rate_counts_the_calls_in_flows(workload, flow_share, most):
    offered = []

    def measure(step):
        iterations = step.iterations or math.ceil(step.load * step.seconds)
        flows = round(iterations * flow_share)
        offered.append(step.load * (1 + 6 * flow_share) if step.mode == "rate" else step.max_calls_per_s)
        return measured(step, {WORK: tally(iterations + 6 * flows), FLOW: tally(flows)})

    ended = conclusion(Plan(workload=workload, load=Load(max=most)), measure)
    assert (ended.knee.outcome, ended.exit_code) == ("above_range", ExitCode.OK)
    assert 0.9 * most < ended.knee.sustained * (1 + 6 * flow_share) <= max(offered) <= 1.03 * most


@pytest.mark.parametrize(
    ("load", "service_s", "most"),
    [
        ({"knee": "concurrency"}, 0.01, 1000),
        ({"knee": "concurrency"}, 0.0001, 1000),
        ({"knee": "concurrency", "max": 500}, 0.01, 1000),
        ({"knee": "agents", "max": "100/s"}, 0.01, 100),
    ],
)
def test_a_closed_loop_stops_at_the_ceiling_on_calls_and_calls_it_no_knee(load, service_s, most):
    done = run(Server(slots=500, service_s=service_s), nearby=False, hold=4, **load)
    assert 0.9 * most < max(result.goodput() for result in done.history) <= 1.1 * most
    safe, held = done.conclusion.capacity.safe, scored(done)[done.knee.step].step
    assert done.knee.outcome == "above_range"
    assert f"reached {most:,} calls/s" in done.conclusion.verdict
    assert (done.knee.sustained or 0) < held.load
    if service_s < 1 / most:
        assert (safe, done.conclusion.exit_code) == (None, ExitCode.INVALID)
    else:
        assert (safe.goodput < 0.9 * most, done.conclusion.exit_code) == (True, ExitCode.OK)


@pytest.mark.parametrize("service_s", [0.04, 0.01])
def test_a_knee_under_the_ceiling_is_still_found(service_s):
    assert run(Server(service_s=service_s), knee="concurrency", nearby=False).knee.value == 8


@pytest.mark.parametrize("over", LOOPS)
def test_an_objective_that_no_load_meets_is_below_range(over):
    done = run(slo=Slo(percentiles={95: 0.01}), knee=over)
    assert (done.knee.outcome, done.knee.value, done.conclusion.exit_code) == ("below_range", None, ExitCode.FELL_SHORT)
    assert "p95 40.3 ms, limit 10 ms" in done.conclusion.verdict


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("over", LOOPS)
def test_a_server_that_fails_half_its_calls_at_any_load_has_no_knee(over, seed):
    done = run(Server(background=0.5), knee=over, seed=seed, hold=60)
    assert (done.knee.outcome, done.conclusion.exit_code) == ("below_range", ExitCode.FELL_SHORT)
    assert "tool_error" in done.conclusion.verdict


@pytest.mark.parametrize("seed", range(5))
def test_an_error_objective_under_the_background_has_no_knee(seed):
    assert run(Server(background=0.05), slo=Slo(errors=0.01), seed=seed, hold=60).knee.outcome == "below_range"


def test_background_errors_leave_a_knee_and_no_safe_load():
    done = run(Server(background=0.04), hold=30)
    assert done.knee.value == pytest.approx(200, rel=0.1)
    assert "fail even under light load" in done.conclusion.capacity.unconfirmed


@pytest.mark.parametrize(("dies_at_s", "death"), [(0, "refuses"), (5, "refuses"), (15, "refuses"), (5, "hangs")])
def test_a_server_that_is_gone_is_waited_for_and_then_given_up(dies_at_s, death):
    done = run(Server(dies_at_s=dies_at_s, death=death))
    assert (done.knee.outcome, done.knee.value, done.conclusion.exit_code) == ("refusing", None, ExitCode.FELL_SHORT)
    assert done.seconds < dies_at_s + (20 if death == "refuses" else 60)


def test_a_crash_ends_the_search_at_once():
    done = run(Server(dies_at_s=7, death="crashes"), hold=60)
    assert (done.knee.value, done.conclusion.exit_code) == (None, ExitCode.FELL_SHORT)
    assert "crashed at 40/s" in done.conclusion.verdict
    assert done.seconds < 8


def test_verdicts_that_do_not_repeat_give_no_knee():
    def fails_every_hold(step):
        calls = round(step.load * step.seconds) + 20
        fails = "hold" in step.purpose or (step.scored and step.load > 300)
        return measured(step, {WORK: tally(calls, tool_error=calls // 8 * fails)})

    ended = conclusion(Plan(), fails_every_hold)
    assert (ended.knee.outcome, ended.knee.value, ended.exit_code) == ("unstable", None, ExitCode.INVALID)


def test_a_short_step_builds_only_a_short_queue():
    done = run(Server(slots=9))
    short = [result for result in done.history if result.step.purpose in ("scout", "narrow", "peak")]
    assert any(result.calls.dropped for result in short)
    assert max(result.calls.latency.max_s for result in short) < 0.4


def test_a_slow_server_gets_a_knee_marked_rough():
    done = run(Server(slots=2, service_s=0.5), hold=60)
    assert done.knee.value == pytest.approx(4, rel=0.1)
    assert "rough" in done.conclusion.warnings[0]


def test_an_objective_for_one_tool_sets_the_knee():
    server = Server(tools=(("work", 1, 1), ("other", 1, 1)), scatter="exponential")
    done = run(server, workload=[Entry(tool="work", slo=Slo(percentiles={50: 0.04}))])
    assert (done.knee.rule, done.knee.culprit) == ("objective", "work")
    assert done.knee.value < 190


def test_a_goodput_objective_is_judged_at_the_safe_load():
    assert run(slo=Slo(goodput=150)).conclusion.exit_code == ExitCode.OK
    short = run(slo=Slo(goodput=185))
    assert (short.knee.outcome, short.conclusion.exit_code) == ("found", ExitCode.FELL_SHORT)


def test_a_server_that_leaks_at_the_knee_has_no_safe_load():
    done = run(Server(slots=2, memory_mib=lambda now_s: 100 + now_s), hold=60)
    assert (done.conclusion.exit_code, done.conclusion.capacity.safe) == (ExitCode.FELL_SHORT, None)
    assert "leaks" in done.conclusion.verdict


@pytest.mark.parametrize("slo", [Slo(), Slo(percentiles={99: 0.1})])
@pytest.mark.parametrize("over", LOOPS)
def test_an_overloaded_generator_never_yields_a_knee(over, slo):
    done = run(Server(slots=1000), Generator(cost_s=1 / 300), slo, knee=over)
    assert (done.knee.outcome, done.knee.value) == ("generator_limited", None)
    assert done.conclusion.exit_code == ExitCode.INVALID
    assert 150 <= int(re.search(r"sustained at least (\d+) ok calls/s", done.conclusion.verdict)[1]) <= 300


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
        latency_s = 0.04 * max(1, wanted / 200) + 0.2 * (sent > answers)
        return measured(step, {WORK: tally(sent, latency_s)}, workers, ended={WORK: answers})

    plan = Plan(load=Load(knee=over, hold=5))
    assert conclusion(plan, lambda step: measure(step, worker(cpu=0.6, starved=0.1))).knee.outcome == "found"
    assert conclusion(plan, lambda step: measure(step, strained)).knee.outcome == "generator_limited"


def test_running_out_of_descriptors_is_the_generators_limit():
    def measure(step):
        calls = math.ceil(step.load * step.seconds)
        return measured(step, {WORK: tally(calls, generator_limit=calls // 4 * (step.load > 100))})

    assert conclusion(Plan(), measure).knee.outcome == "generator_limited"


def test_a_cap_too_small_for_a_healthy_server_is_the_generators_limit():
    done = run(Server(slots=1000, service_s=0.2), max_in_flight=20)
    assert done.knee.outcome == "generator_limited"
    assert "max_in_flight" in done.conclusion.verdict


@pytest.mark.parametrize("at_s", range(3, 55, 3))
def test_one_freeze_does_not_move_a_knee(at_s):
    done = run(generator=Generator(freezes=Freezes([(at_s, at_s + 0.2)])), slo=Slo(percentiles={99: 0.1}), hold=30)
    assert done.knee.value == pytest.approx(200, rel=0.1)


@pytest.mark.parametrize(("every_s", "pause_s"), [(2, 0.1), (5, 0.3), (7, 0.5), (20, 0.6)])
def test_a_server_that_pauses_now_and_then_keeps_its_knee(every_s, pause_s):
    pauses = Freezes((second, second + pause_s) for second in range(every_s, 1000, every_s))
    done = run(Server(slots=4, freezes=pauses), hold=60)
    assert done.knee.value == pytest.approx(100 * (1 - pause_s / every_s), rel=0.15)
    assert done.conclusion.capacity.safe


def start_of(purpose, **settings):
    return next(result.start_s for result in run(**settings).history if result.step.purpose == purpose)


@pytest.mark.parametrize("purpose", ["hold", "safe hold"])
@pytest.mark.parametrize("over", ["concurrency", "agents"])
def test_a_server_that_hangs_late_in_a_closed_loops_hold_does_not_pass(over, purpose):
    settings = {"knee": over, "think": "10ms", "hold": 20}
    hangs_at_s = start_of(purpose, server=Server(), **settings) + 12
    done = run(Server(dies_at_s=hangs_at_s, death="hangs"), **settings)
    assert (done.knee.outcome, done.conclusion.capacity.safe) == ("refusing", None)


class FailsFrom(Server):
    """From a given time, the tool `rare` fails once, or every time."""

    def __init__(self, at_s=math.inf, error="tool_error", times=math.inf):
        super().__init__(tools=(("work", 299, 1), ("rare", 1, 1)))
        self.at_s, self.error, self.times = at_s, error, times

    def answer(self, now, tool, factor, rng):
        end, _ = super().answer(now, tool, factor, rng)
        fails = tool == "rare" and now > self.at_s and self.times > 0
        self.times -= fails
        return end, self.error if fails else None


@pytest.mark.parametrize("slo", [Slo(), Slo(errors=0.01)])
def test_a_rare_tool_that_breaks_in_the_surge_leaves_no_safe_load(slo):
    done = run(FailsFrom(start_of("surge", server=FailsFrom(), slo=slo, hold=20)), slo=slo, hold=20)
    assert (done.conclusion.exit_code, done.conclusion.capacity.safe) == (ExitCode.FELL_SHORT, None)
    assert "`rare`" in done.conclusion.verdict


@pytest.mark.parametrize("purpose", ["narrow", "hold", "surge", "safe hold"])
def test_one_fault_of_the_generators_own_voids_a_search(purpose):
    done = run(FailsFrom(start_of(purpose, server=FailsFrom()), "generator_error", times=1))
    assert (done.conclusion.exit_code, done.knee.value, done.conclusion.capacity.safe) == (ExitCode.INVALID, None, None)
    assert "in the generator and not in the server" in done.conclusion.verdict


def test_memory_that_rises_through_a_short_hold_is_named():
    assert "may leak" in run(Server(memory_mib=lambda now_s: 80 + now_s), hold=20).conclusion.verdict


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
