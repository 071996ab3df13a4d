import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from loadgen.report.summary import ProbeFinding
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
    assert {subject for subject, _ in found} == {"http: echo 1 KiB, 8 at once"}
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
        ("not_tested", "fail", "Inconclusive"),
    ],
)
def test_probe_verdicts(was, now, outcome):
    sides = (summary("probe", probes=[ProbeFinding(name="origin", verdict=each, evidence="e")]) for each in (was, now))
    assert compared(*sides).outcome == outcome


def test_only_differences_that_are_not_there_every_time_are_warned_of():
    def run(port, ms, cores):
        target = {"url": f"https://127.0.0.1:{port}/mcp", "ca_file": f"/tmp/x{port}/ca.pem", "pid": port}
        plan = {"target": target, "workload": [{"tool": "work", "args": {"ms": ms}}], "load": {"seed": port}}
        return replace(steady(), plan=plan, environment={"cores": cores, "date": str(port)})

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
