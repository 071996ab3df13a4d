import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from loadgen.metrics.growth import Growth
from loadgen.metrics.worker_report import ErrorSample
from loadgen.summary.environment import EnvironmentInfo
from loadgen.summary.model import ProbeFinding
from tests.compare.simulated import compared, matrix, search, steady, step, summary, verdicts, worse


def test_a_fifth_more_fixed_service_time_is_caught_in_two_seconds_of_light_load():
    base = steady(50, rate=10, seconds=2)
    assert compared(base, steady(60, rate=10, seconds=2, seed=1)).outcome == "Regression"
    assert compared(base, steady(50, rate=10, seconds=2, seed=1)).outcome == "No regression"


def test_random_service_times_give_few_false_alarms_and_few_misses():
    def run(ms, seed):
        return steady(ms, seed=seed, rate=500, seconds=3, slots=40, exponential=True)

    trials = [(run(40, seed), run(40, seed + 100), run(48, seed + 200)) for seed in range(40)]
    assert sum(compared(base, same).outcome == "Regression" for base, same, _ in trials) <= 1
    assert sum(compared(base, slower).outcome == "Regression" for base, _, slower in trials) >= 36


def test_many_tools_do_not_multiply_false_alarms():
    tools = {f"tool{number}": 20 + number for number in range(25)}
    runs = [steady(tools, seed=seed, rate=500, exponential=True) for seed in range(21)]
    assert sum(compared(runs[at], runs[at + 1]).outcome == "Regression" for at in range(20)) <= 1


def test_one_slower_tool_is_named_though_the_whole_hardly_moves():
    found = compared(steady({"a": 5, "b": 200}, seconds=10), steady({"a": 8, "b": 200}, seconds=10, seed=1))
    assert {subject for subject, _ in worse(found)} == {"a"}


@pytest.mark.parametrize(("base_ms", "new_ms", "least"), [(50, 54, {"share": 0.02}), (0.2, 0.4, {"ms": 0.05})])
def test_a_change_below_the_least_that_matters_passes_until_that_is_lowered(base_ms, new_ms, least):
    base, new = [steady(base_ms)] * 3, [steady(new_ms)] * 3
    assert compared(base, new).outcome == "No regression"
    assert compared(base, new, **least).outcome == "Regression"


def test_thin_data_is_not_passed_off_as_unchanged():
    found = compared(steady(rate=10, exponential=True), steady(rate=10, exponential=True, seed=1))
    assert (found.outcome, found.exit_code(), found.exit_code(strict=True)) == ("Inconclusive", 0, 3)
    assert verdicts(found)["work", "p99"] == "not judged"
    assert compared(steady(rate=1), steady(rate=1)).exit_code() == 3


def test_one_stall_is_doubt_and_a_stall_in_every_run_is_a_regression():
    base = [steady(seconds=20, seed=seed) for seed in range(3)]
    stalled = [steady(seconds=20, seed=seed, stall_s=0.6) for seed in range(3, 6)]
    assert compared(base[0], stalled[0]).outcome == "Inconclusive"
    assert ("work", "p99") in worse(compared(base, stalled))


def test_the_spread_between_runs_outweighs_the_calm_within_them():
    new = [steady(ms) for ms in (45, 60, 72)]
    assert compared([steady(ms) for ms in (38, 50, 62)], new).outcome == "Inconclusive"
    assert compared([steady(ms) for ms in (20, 25, 30)], new).outcome == "Regression"


def test_repeats_keep_false_alarms_rare_on_a_machine_that_varies_between_runs():
    chance = random.Random(0)
    runs = [steady(50 * chance.lognormvariate(0, 0.15), rate=20) for _ in range(600)]
    alarms = [compared(runs[at : at + 3], runs[at + 3 : at + 6]).outcome for at in range(0, 600, 6)]
    assert alarms.count("Regression") <= 5


def test_errors_are_worse_when_beyond_chance():
    base = steady(seconds=10, errors={"work": 0.01})
    assert ("work", "errors") in worse(compared(base, steady(seconds=10, seed=1, errors={"work": 0.05})))
    assert not worse(compared(base, steady(seconds=10, seed=1, errors={"work": 0.01})))


def failing(count, of=360, message="order db is down", tools=("orders",), **fields):
    """`orders` fails exactly `count` of its calls."""
    whole = step(dict.fromkeys(tools, 20), rate=of * len(tools) / 3)
    for figures in (whole, next(each for each in whole.series if each.name == "orders")):
        figures.ok, figures.failed, figures.errors = figures.ok - count, count, {"tool_error": count}
    samples = [ErrorSample(kind="tool_error", name="orders", detail=message)] if count else []
    return summary(steps=[whole], error_samples=samples, **fields)


@pytest.mark.parametrize("others", [0, 2, 20])
def test_six_errors_in_360_where_there_were_none_are_a_regression_that_quotes_the_error(others):
    tools = ("orders", *(f"tool{number}" for number in range(others)))
    found = compared(failing(0, tools=tools), failing(6, tools=tools))
    assert (found.outcome, found.exit_code()) == ("Regression", 1)
    assert ("orders", "errors") in worse(found)
    assert 'tool_error: "order db is down"' in found.reason


def test_the_error_that_is_quoted_is_one_that_the_base_did_not_have():
    base, new = failing(2, message="no such order"), failing(30, message="no such order")
    new.error_samples.append(ErrorSample(kind="tool_error", name="orders", detail="disk full"))
    assert "disk full" in compared(base, new).reason


@pytest.mark.parametrize("calls", [15, 60, 360])
def test_one_stray_failure_is_no_regression(calls):
    assert compared(failing(0, calls), failing(1, calls)).exit_code() == 0


def test_rare_errors_in_many_tools_do_not_multiply_false_alarms():
    tools = {f"tool{number}": 20 for number in range(10)}
    runs = [steady(tools, seed=seed, rate=400, errors=dict.fromkeys(tools, 0.025)) for seed in range(30)]
    alarms = [compared(base, new).outcome == "Regression" for base in runs[:10] for new in runs[10:]]
    assert sum(alarms) <= 0.05 * len(alarms)


def test_a_run_that_now_fails_by_its_own_verdict_does_not_pass():
    passed, failed = steady(), replace(steady(seed=1), exit_code=1, verdict="The backlog grew.")
    assert worse(found := compared(passed, failed)) == {("the run", "verdict")}
    assert "The backlog grew." in found.reason
    stricter = replace(failed, plan={"slo": {"p99": "1ms"}})
    assert compared(passed, stricter).exit_code() == compared([passed] * 3, [passed, passed, failed]).exit_code() == 3
    assert "The backlog grew." in compared(failed, failed).warnings[0]


@pytest.mark.parametrize(("was", "code"), [("level", 1), ("rising", 3), (None, 3), ("leak", 0)])
def test_a_leak_that_the_base_did_not_show_does_not_pass(was, code):
    def run(finding):
        growth = [Growth("memory", "steady", 120, 1e8, 2e8, 35 << 20, finding)] if finding else []
        return replace(steady(), growth=growth)

    found = compared(run(was), run("leak"))
    assert found.exit_code() == code
    assert ("35 MiB a minute" in found.reason) == bool(code)


def test_a_new_run_with_no_ok_call_never_passes():
    broken = steady(errors={"work": 1})
    assert [compared(base, broken).exit_code() for base in (steady(), broken)] == [1, 3]


def test_a_large_slowdown_on_thin_data_is_a_possible_regression():
    found = compared(steady(50, rate=10, exponential=True), steady(70, rate=10, exponential=True))
    assert (found.outcome, found.exit_code()) == ("Possible regression", 3)


def test_totals_of_different_tools_are_not_compared():
    def run(tools):
        return replace(steady(tools), plan={"workload": [{"tool": name} for name in tools]})

    found = compared(run({"a": 50}), run({"b": 50}))
    assert found.exit_code() == 3
    assert "different tools" in found.reason
    assert compared(run({"a": 50}), run({"a": 50, "slow": 500})).outcome == "No regression"


def test_a_tool_that_always_fails_or_is_gone_is_a_regression_unless_the_plan_dropped_it():
    base, without = steady({"a": 50, "b": 50}), steady({"a": 50})
    assert ("b", "errors") in worse(compared(base, steady({"a": 50, "b": 50}, errors={"b": 1})))
    assert worse(compared(base, without)) == {("b", "calls")}
    assert not worse(compared(base, replace(without, plan={"workload": [{"tool": "a"}]})))


def test_different_loads_are_not_compared():
    found = compared(steady(rate=200), steady(rate=100))
    assert found.exit_code() == 3
    assert "the loads differ" in found.reason


def test_stages_are_matched_by_name_and_cases_by_their_place_in_the_grid():
    base = summary("stages", steps=[step(purpose="calm"), step(purpose="spike")])
    new = summary("stages", steps=[step(500, purpose="first"), step(purpose="calm"), step(80, purpose="spike")])
    assert {subject for subject, _ in worse(compared(base, new))} == {"spike: work"}
    found = worse(compared(matrix({"stdio": 20, "http": 40}), matrix({"http": 50, "stdio": 20}, seed=1)))
    assert {subject for subject, _ in found} == {"http: echo 1 KiB, concurrency 8"}
    assert "goodput" in {figure for _, figure in found}


@pytest.mark.parametrize(
    ("base", "new", "verdict"),
    [
        ((200,), (167,), "worse"),
        ((200,), (189,), "unclear"),
        ((200,), (197,), "ok"),
        ((200,), (260,), "better"),
        ((400, "above_range"), (200,), "worse"),
        ((200, "above_range"), (195,), "unclear"),
        ((200, "above_range"), (400,), "unclear"),
        ((200,), (400, "above_range"), "better"),
        ((400,), (200, "above_range"), "unclear"),
        ((400, "above_range"), (200, "above_range"), "not judged"),
        ((200,), (10, "below_range"), "worse"),
        ((10, "refusing"), (200,), "better"),
    ],
)
def test_knees_and_bounds(base, new, verdict):
    assert verdicts(compared(search(*base), search(*new)))["capacity", "knee"] == verdict


def test_searches_compare_latency_at_a_shared_load_and_never_at_their_knees():
    found = compared(search(200), search(205, ms=60))
    assert {subject for subject, _ in worse(found)} == {"at 80/s: work"}


def test_levelling_off_with_fewer_sessions_is_judged_by_goodput():
    base = search(200, over="agents", rule="throughput")
    fewer = replace(base, knee=replace(base.knee, value=100))
    assert compared(base, fewer).outcome == "No regression"
    slower = replace(search(150, over="agents"), knee=base.knee)
    assert worse(compared(base, slower)) == {("capacity", "peak goodput")}


@pytest.mark.parametrize(
    ("was", "now", "outcome"),
    [
        ("pass", "fail", "Regression"),
        ("not_applicable", "fail", "Regression"),
        ("fail", "fail", "No regression"),
        ("fail", "pass", "No regression"),
        ("pass", "not_tested", "Inconclusive"),
        ("not_tested", "fail", "Possible regression"),
    ],
)
def test_probe_verdicts(was, now, outcome):
    sides = (summary("probe", probes=[ProbeFinding(name="origin", verdict=each, evidence="e")]) for each in (was, now))
    assert compared(*sides).outcome == outcome


def test_only_differences_that_are_not_there_every_time_are_warned_of():
    def run(port, ms, cores):
        target = {"url": f"https://127.0.0.1:{port}/mcp", "ca_file": f"/tmp/x{port}/ca.pem", "pid": port}
        plan = {"target": target, "workload": [{"tool": "work", "args": {"ms": ms}}], "load": {"seed": port}}
        return replace(steady(), plan=plan, environment=EnvironmentInfo(cores=cores, date=str(port)))

    assert compared(run(4001, 50, 2), run(4002, 50, 2)).warnings == []
    plans, environments = compared(run(4001, 50, 2), run(4002, 60, 8)).warnings
    assert "workload.1.args.ms was 50, now 60" in plans
    assert "cores was 2, now 8" in environments


runs = st.builds(
    lambda ms, seed, exponential, errors: steady(
        ms, seed=seed, rate=40, exponential=exponential, errors={"work": errors}
    ),
    st.floats(0.01, 5000),
    st.integers(0, 99),
    st.booleans(),
    st.sampled_from([0, 0.02, 0.5, 1]),
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(runs, runs)
def test_no_run_is_worse_than_itself_and_no_figure_is_worse_both_ways(one, other):
    assert not worse(compared(one, one))
    assert not worse(compared(one, other)) & worse(compared(other, one))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(runs, runs)
def test_an_interval_that_lies_wholly_beyond_the_least_change_means_worse(one, other):
    for change in compared(one, other, ms=0).changes:
        if change.interval and change.figure != "goodput":
            low = change.interval.partition(" to ")[0]
            least = {"errors": 0.5, "p95": 25, "p99": 25}.get(change.figure, 10)
            if low.startswith("x") or float(low.rstrip("%")) > least:
                assert change.verdict == "worse", change
