"""What the verdict rests on is in every view, and the figures beside it cover the same time."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from benchmarks.soak_report import soaked
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Phase
from loadgen.metrics.worker_report import ErrorSample, Part
from loadgen.plan.model import Load, Plan
from loadgen.report.all_stages import all_stages
from loadgen.report.html.run import page_of
from loadgen.strategy.choose import strategy_for
from loadgen.strategy.step import Step
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.summary.environment import TargetInfo
from loadgen.summary.error_totals import MOST_GROUPS, ErrorTotals
from loadgen.summary.figures import with_figures
from loadgen.summary.model import Percentiles, new_summary
from tests.report.stored import views
from tests.strategy.results import WORK, measured, tally


def summary_of(aggregator, kind="steady", **fields):
    return with_figures(new_summary(kind, status="complete", **{"exit_code": 0} | fields), aggregator)


def test_a_leak_goes_from_the_workers_samples_to_every_view():
    aggregator = soaked(hours=8, tools=1, reports=400)
    history = [aggregator.refresh(aggregator.steps[0])]
    ended = strategy_for(Plan(load=Load(rate=1, duration="8h")), nearby=True).next(history)
    assert (ended.exit_code, ended.growth[0].per_min * 60 / 2**20) == (1, pytest.approx(12, rel=0.25))
    summary = summary_of(
        aggregator, exit_code=1, verdict=ended.verdict, objectives=ended.objectives, growth=ended.growth
    )
    assert all("the server leaks: its memory went from" in view for view in views(summary))
    assert '<testcase classname="loadgen.objectives" name="memory_growth"> <failure' in views(summary)[2]


def test_a_staged_runs_figures_cover_all_its_stages():
    aggregator = Aggregator()
    for calls in (tally(600, 0.01), tally(204, 0.5, tool_error=196)):
        aggregator.steps.append(StepRecord(measured(Step("rate", 100, 5, "stage"), {WORK: calls}), 0.0, 1))
    summary = summary_of(aggregator, "stages")
    shown = {tile.label: tile.value for tile in page_of(summary).tiles}
    assert (shown["Errors"], shown["Goodput"], shown["p99 latency"]) == ("19.6%", "80.4/s", "500 ms")
    terminal, markdown, *_ = views(summary)
    assert "work tools/call 1,000 80.4 19.6%" in terminal
    assert "| work | tools/call | 1,000 | 80.4 | 19.6% |" in markdown


def test_merged_stages_have_the_percentiles_of_all_their_calls():
    rng, aggregator, whole = random.Random(0), Aggregator(), Histogram()
    for mu in (-7, -4, 0):
        calls = tally(500)
        calls.latency = Histogram.of(rng.lognormvariate(mu, 1) for _ in range(500))
        whole.add(calls.latency)
        aggregator.steps.append(StepRecord(measured(Step("rate", 100, 5, "stage"), {WORK: calls}), 0.0, 1))
    merged, true = all_stages(summary_of(aggregator, "stages").steps).latency_ms, Percentiles.of(whole)
    for name in Percentiles.__struct_fields__:
        assert getattr(merged, name) == pytest.approx(getattr(true, name), rel=1e-3)


def test_every_view_shows_the_commonest_error_first_with_its_count():
    aggregator = Aggregator()
    for number in range(10):
        aggregator.errors.add(ErrorSample("tool_error", "search", f"bad query {number}", 1, "bad query #"))
    for count in (100, 67):
        aggregator.errors.add(ErrorSample("tool_error", "order", "order db is down", count, "order db is down"))
    summary = summary_of(aggregator)
    assert [(group.name, group.count) for group in summary.error_groups] == [("order", 167), ("search", 10)]
    assert summary.error_samples == summary.error_groups
    for view in views(summary):
        assert view.index("order db is down") < view.index("bad query 0")
        assert "167" in view


def test_samples_stored_without_counts_are_still_shown(knee):
    summary = replace(knee, error_samples=[ErrorSample("tool_error", "work", "out of cheese")])
    assert all("out of cheese" in view for view in views(summary))


def test_error_groups_are_bounded_add_up_and_keep_a_late_common_message():
    rng, totals, truth = random.Random(0), ErrorTotals(), Counter()
    for number in range(5000):
        message = "db is down" if number > 4000 and number % 2 else f"unique {number}"
        group = ErrorSample("tool_error", rng.choice("abc"), message, rng.randint(1, 3), message)
        totals.add(group)
        truth[group.name] += group.count
        assert len(totals.commonest_first()) <= 2 * MOST_GROUPS + 4
    groups = totals.commonest_first()
    assert {name: sum(group.count for group in groups if group.name == name) for name in "abc"} == truth
    assert [group.pattern for group in groups[3:6]] == ["db is down"] * 3


def test_every_view_says_how_much_of_a_tasks_latency_is_polling():
    aggregator = Aggregator()
    aggregator.readings.phases = {Phase.TASK: Histogram.of([0.5]), Phase.TASK_POLL_WAIT: Histogram.of([0.4])}
    assert all(
        "Up to 400 ms of a task's mean 500 ms (80%) is polling" in view for view in views(summary_of(aggregator))
    )


def test_a_discovered_tool_that_was_never_called_is_named():
    aggregator = Aggregator()
    aggregator.steps.append(StepRecord(measured(Step("rate", 1, 1, "steady"), {WORK: tally(1)}), 0.0, 1))
    (warning,) = summary_of(aggregator, target=TargetInfo(workload=["work", "idle"])).warnings
    assert warning.endswith("never called in the scored time: idle.")


def test_preflights_errors_are_shown_apart_from_those_under_load():
    aggregator = soaked(hours=0.01, tools=1, reports=2)
    refusal = ErrorSample("tool_error", "left_out", "needs an id", 18, "needs an id")
    parts = [Part(None, False, {WORK: tally(tool_error=18)})]
    aggregator.take("synthetic", replace(aggregator.latest_reports[0], step=None, parts=parts, samples=[refusal]))
    summary = summary_of(aggregator)
    assert (summary.error_groups, summary.error_samples, summary.preflight.failed) == ([], [refusal], 18)
    terminal, markdown, _, page = views(summary)
    assert "200 of 200 calls ok in 0 s, besides 18 that failed in preflight." in terminal
    for view in (terminal, markdown, page):
        assert view.index("Errors in preflight") < view.index("needs an id")
        assert "Errors over the whole run" not in view
