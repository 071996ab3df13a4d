import math
from dataclasses import replace

import pytest

from loadgen.errors import ExitCode
from loadgen.metrics.meter import Count, Readings
from loadgen.metrics.tally import Series, Tally
from loadgen.plan.model import Entry, Load, Plan, Slo, Stage
from loadgen.strategy.choose import strategy_for
from tests.strategy.results import FLOW, WORK, conclusion, measured, steady, tally, worker
from tests.strategy.simulator import Freezes, Generator, Server, simulate


def simulated(server=None, generator=None, slo=None, **load):
    return simulate(Plan(load=Load(**load), slo=slo or Slo()), server or Server(), generator=generator).conclusion


def verdicts(ended):
    return {(objective.scope, objective.metric): objective.verdict for objective in ended.objectives}


@pytest.mark.parametrize(
    ("load", "expected"),
    [
        (Load(rate=50), ("rate", 50, 30, 3)),
        (Load(concurrency=4, duration=5), ("concurrency", 4, 5, 0.5)),
        (Load(agents=9, duration=math.inf), ("agents", 9, math.inf, 3)),
        (Load(rate=50, warmup=0), ("rate", 50, 30, 0)),
    ],
)
def test_a_named_load_is_one_steady_step(load, expected):
    strategy = strategy_for(Plan(load=load), nearby=True)
    step = strategy.next([])
    assert (strategy.kind, (step.mode, step.load, step.seconds, step.warmup_s)) == ("steady", expected)


def test_no_named_load_is_a_search_which_takes_the_plans_warm_up():
    strategy = strategy_for(Plan(load=Load(warmup=20)), nearby=True)
    assert (strategy.kind, strategy.next([]).warmup_s, strategy.next([]).scored) == ("knee", 20, False)


def test_subscriptions_alone_hold_sessions_and_claim_no_objective():
    plan = Plan(subscribe=["docs://a"], load={"sessions": 5, "duration": "5s"})
    step = strategy_for(plan, nearby=True).next([])
    assert (step.mode, step.load) == ("agents", 5)
    ended = conclusion(plan, lambda step: measured(step, {}))
    assert (ended.exit_code, ended.objectives) == (ExitCode.OK, ())
    lossy = conclusion(plan, lambda step: replace(measured(step, {}), readings=Readings({Count.SESSIONS_LOST: 2})))
    assert lossy.exit_code == ExitCode.FELL_SHORT


@pytest.mark.parametrize(("errors", "exit_code"), [(10, ExitCode.OK), (11, ExitCode.FELL_SHORT)])
def test_one_percent_of_errors_is_the_default_limit(errors, exit_code):
    assert steady({WORK: tally(1000 - errors, tool_error=errors)}).exit_code == exit_code


def test_a_run_with_no_calls_is_not_a_measurement():
    ended = steady({})
    assert (ended.exit_code, verdicts(ended)) == (ExitCode.INVALID, {("all", "errors"): "no_data"})


@pytest.mark.parametrize(("lost", "verdict"), [(10, "pass"), (11, "fail")])
@pytest.mark.parametrize("how", ["timeout", "dropped"])
def test_a_percentile_is_not_met_by_losing_the_slow_calls(how, lost, verdict):
    ended = steady({WORK: tally(1000 - lost, **{how: lost})}, Slo(percentiles={99: 0.25}, errors=0.5))
    assert verdicts(ended)["all", "p99"] == verdict
    assert math.isfinite(ended.objectives[0].observed)


def test_objectives_reach_tools_flows_and_the_entries_within_flows():
    inner = Entry(parallel=[Entry(tool="work", name="lookup", slo=Slo(percentiles={99.9: 0.1}))])
    workload = [
        Entry(flow="checkout", steps=[inner], slo=Slo(percentiles={50: 1}, goodput=20)),
        Entry(tool="checkout", slo=Slo(errors=0)),
    ]
    ended = steady({Series("tools/call", "lookup"): tally(1000, 0.2), FLOW: tally(300, 0.5)}, workload=workload)
    assert verdicts(ended) == {
        ("all", "errors"): "pass",
        ("checkout", "p50"): "pass",
        ("checkout", "goodput"): "pass",
        ("lookup", "p99.9"): "fail",
        ("checkout", "errors"): "no_data",
    }
    assert "p99.9 of `lookup` 200 ms, limit 100 ms" in ended.verdict


def test_an_objective_with_no_data_never_passes():
    ended = steady({WORK: tally(1000)}, workload=[Entry(tool="rare", slo=Slo(percentiles={50: 1}))])
    assert ended.exit_code == ExitCode.INVALID


@pytest.mark.parametrize("calls", [{}, {WORK: tally(1000)}])
def test_tasks_that_raise_fail_the_run(calls):
    ended = steady({**calls, FLOW: tally(900, task_exception=100)})
    assert ended.exit_code == ExitCode.FELL_SHORT
    assert "task_exception" in ended.warnings[0]


def test_flows_that_fail_within_chance_are_mentioned():
    ended = steady({WORK: tally(998, tool_error=2), FLOW: tally(98, tool_error=2)})
    assert (ended.exit_code, ended.warnings) == (ExitCode.OK, ("2 of 100 flows and tasks failed (mostly tool_error).",))


def test_a_crash_fails_the_run_unless_the_user_set_an_error_limit():
    calls = {WORK: tally(999, connection=1)}
    crashed, forgiven = steady(calls, crashes=1), steady(calls, Slo(errors=0.01), crashes=1)
    assert (crashed.exit_code, forgiven.exit_code) == (ExitCode.FELL_SHORT, ExitCode.OK)
    assert "crashed" in crashed.verdict
    assert "crashed" in forgiven.warnings[0]


def test_an_outage_fails_a_closed_loop_in_which_few_calls_failed():
    ended = steady({WORK: tally(5000, connection=4)}, load=Load(concurrency=4, duration=10), outage_s=3)
    assert verdicts(ended) == {("all", "errors"): "pass", ("all", "outage"): "fail"}


def test_a_hang_that_outlasts_a_closed_loop_fails_it():
    ended = simulated(Server(dies_at_s=8, death="hangs"), concurrency=8, duration=12)
    assert verdicts(ended) == {("all", "errors"): "pass", ("all", "outage"): "fail"}


def test_an_open_loop_that_the_generator_could_not_keep_is_not_a_measurement():
    assert simulated(generator=Generator(cost_s=1 / 90), rate=100, duration=10).exit_code == ExitCode.INVALID
    assert steady({WORK: tally(999, generator_limit=1)}).exit_code == ExitCode.INVALID
    assert simulated(Server(slots=99), rate=500, duration=5, max_in_flight=10).exit_code == ExitCode.INVALID


def test_a_busy_generator_that_kept_its_schedule_is_a_warning():
    ended = steady({WORK: tally(1000)}, workers=[worker(cpu=0.95)])
    assert ended.exit_code == ExitCode.OK
    assert "95%" in ended.warnings[0]


def test_a_freeze_of_the_generator_matters_only_if_it_alone_misses_an_objective():
    def with_freeze(slo):
        return simulated(generator=Generator(freezes=Freezes([(3, 3.2)])), slo=slo, rate=50, duration=5).exit_code

    assert with_freeze(Slo()) == ExitCode.OK
    assert with_freeze(Slo(percentiles={99: 0.1})) == ExitCode.INVALID


def test_a_closed_loop_at_full_generator_cpu_is_valid_with_a_warning():
    ended = simulated(Server(slots=99), Generator(cost_s=1 / 300), concurrency=50, duration=5)
    assert ended.exit_code == ExitCode.OK
    assert "goodput is the generator's limit" in ended.warnings[0]


def test_drops_behind_a_stalled_server_are_the_servers_errors():
    ended = simulated(Server(freezes=Freezes([(3, 5)])), rate=100, duration=10, max_in_flight=50)
    assert ended.exit_code == ExitCode.FELL_SHORT
    assert "dropped" in ended.verdict


def test_slow_calls_still_on_their_way_are_no_backlog():
    assert simulated(Server(slots=500, service_s=2), rate=100, duration=5).warnings == ()


def test_stages_follow_each_other_with_no_gap_and_ramp_from_the_one_before():
    stages = [
        Stage(rate=50, duration=10, ramp=True),
        Stage(rate=100, duration=5, ramp=True, name="climb"),
        Stage(rate=0, duration=5),
    ]
    run = simulate(Plan(load=Load(stages=stages)), Server())
    assert [(each.step.purpose, each.step.ramp_from, each.step.drain) for each in run.history] == [
        ("stage 1", 0, False),
        ("climb", 50, False),
        ("stage 3", None, True),
    ]
    assert Tally.merged(each.calls for each in run.history[:2]).ok == 250 + 375
    assert (run.conclusion.exit_code, run.conclusion.recoveries) == (ExitCode.OK, ())


@pytest.mark.parametrize(("spike", "after_s", "seconds"), [(300, 15, 5), (150, 15, 0), (300, 3, None)])
def test_the_time_to_recover_is_the_time_that_the_backlog_takes(spike, after_s, seconds):
    stages = [
        Stage(rate=100, duration=5),
        Stage(rate=spike, duration=5, name="spike"),
        Stage(rate=100, duration=after_s),
    ]
    (recovery,) = simulated(stages=stages).recoveries
    assert (recovery.stage, recovery.seconds) == ("spike", pytest.approx(seconds, abs=0.5))
