"""An aggregator of known contents, read back as Prometheus would."""

import re
from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Readings
from loadgen.metrics.resources import OwnUsage, Usage
from loadgen.metrics.tally import FLOW, Series, Tally
from loadgen.metrics.window import MAX_SERIES
from loadgen.metrics.worker_report import Part, WorkerReport
from loadgen.prometheus import families
from loadgen.prometheus.metrics import LATENCY_BOUNDS_S, MAX_LABEL_LENGTH, MAX_STEPS, exposition
from loadgen.strategy.base import Judgement, Knee
from loadgen.strategy.capacity import Capacity, Progress, SafeLoad
from loadgen.strategy.step import Step
from loadgen.summary.aggregator import Aggregator
from tests.prometheus.prometheus import Scrape, promtool
from tests.support.runs import ROOT

ECHO = Series("tools/call", "echo")


def ok(*latencies_s):
    return Tally(ok=len(latencies_s), latency=Histogram.of(latencies_s), send_lag=Histogram.of_zeros(len(latencies_s)))


def report(aggregator, tallies, worker="a", *, sending=True, elapsed_s=0.5, server=None):
    step = len(aggregator.steps) - 1
    own = OwnUsage(0.25, 1.0, 0.0, 0.0, 1000, 10, 0.5)
    interval = 0.5, step if sending else None, sending, elapsed_s
    aggregator.take(
        worker, WorkerReport(*interval, [Part(step, True, tallies)], 3, Readings(), [], Histogram(), own, server)
    )


def begun(mode="rate", load=100):
    aggregator = Aggregator()
    aggregator.begin(Step(mode, load, 5, "steady"), 0.0, 2, 100)
    return aggregator


def scrape(aggregator):
    return Scrape(exposition(aggregator).decode())


def test_before_any_call_counters_are_zero_and_what_is_unknown_is_absent():
    page = scrape(Aggregator())
    for name in ("errors_total", "child_starts_total", "phase_duration_seconds_count", "in_flight", "offered_rate"):
        assert page.total(name) == 0
    assert page.total("errors_total", **{"class": "http_429"}) == 0
    assert [page.total(name) for name in ("knee", "server_cpu_seconds_total", "step_load")] == [None] * 3


def test_a_tools_first_call_brings_every_outcome_into_being():
    aggregator = begun()
    report(aggregator, {ECHO: ok(0.001)})
    outcomes = {each.labels["outcome"]: each.value for each in scrape(aggregator).samples("calls_total", name="echo")}
    assert outcomes == {"ok": 1, "failed": 0, "timed_out": 0, "dropped": 0, "cancelled": 0}


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.floats(-6, 3).map(lambda power: 10**power), min_size=1, max_size=200))
def test_each_bucket_holds_the_calls_within_its_bound_to_half_a_percent(latencies_s):
    aggregator = begun()
    report(aggregator, {ECHO: ok(*latencies_s[::2])})
    report(aggregator, {ECHO: ok(*latencies_s[1::2])}, "b")
    page = scrape(aggregator)
    buckets = page.samples("call_duration_seconds_bucket")
    assert len(buckets) == len(LATENCY_BOUNDS_S) + 1
    for bucket in buckets:
        bound_s = float(bucket.labels["le"])
        fewest, most = (sum(each <= bound_s * slack for each in latencies_s) for slack in (1 / 1.005, 1.005))
        assert fewest <= bucket.value <= most
    assert page.total("call_duration_seconds_sum") == pytest.approx(sum(latencies_s))


def test_whole_flows_are_kept_out_of_the_calls():
    aggregator = begun()
    flow = ok(0.3)
    flow.failed, flow.errors = 1, {"tool_error": 1}
    report(aggregator, {ECHO: ok(0.1, 0.2), Series(FLOW, "checkout"): flow})
    page = scrape(aggregator)
    assert page.total("calls_total") == page.total("worker_sent_calls_total") == page.total("flows_total") == 2
    assert page.total("call_duration_seconds_count") == 2
    assert page.total("flow_duration_seconds_count", name="checkout") == 1
    assert page.total("errors_total") == 0


def test_labels_stay_bounded_and_harmless_and_no_call_is_lost():
    aggregator = begun()
    awkward = ['a"} 1\nforged{a="', "back\\slash", "\x1b[2J", "é\u202e", "x" * 5000, "x" * 5001]
    report(aggregator, {Series("tools/call", name): ok(0.1) for name in awkward})
    for worker in "abc":
        failures = {
            Series(f"made/up{number}", worker): Tally(failed=1, errors={f"http_{600 + number}": 1})
            for number in range(MAX_SERIES)
        }
        report(aggregator, failures, worker)
    page = scrape(aggregator)
    assert promtool("check", "metrics", text=page.text) == ""
    labels = [tuple(each.labels.values()) for each in page.samples("calls_total", outcome="ok")]
    assert len(set(labels)) == len(labels) == MAX_SERIES + 1
    assert all(value.isprintable() and len(value) <= MAX_LABEL_LENGTH for values in labels for value in values)
    assert page.total("calls_total") == len(awkward) + 3 * MAX_SERIES
    assert page.total("errors_total", **{"class": "(other)"}) == 3 * MAX_SERIES


def test_the_offered_rate_is_the_schedules_or_else_measured_and_zero_between_steps():
    opened, closed = begun("rate", 100), begun("concurrency", 8)
    for aggregator in (opened, closed):
        report(aggregator, {ECHO: ok(0.1, 0.1, 0.1)})
    assert [scrape(each).total("offered_rate") for each in (opened, closed)] == [100, 6]
    assert scrape(closed).total("load", mode="concurrency") == 8
    report(opened, {}, sending=False)
    assert scrape(opened).total("offered_rate") == 0


def test_a_lost_worker_is_down_and_its_calls_still_count_but_not_its_levels():
    aggregator = begun()
    aggregator.server_samplers = 2
    for worker in "ab":
        report(aggregator, {ECHO: ok(0.1)}, worker, server=Usage(0.5, 0.1, 700, None))
    assert scrape(aggregator).total("server_resident_memory_bytes") == 1400
    aggregator.workers["b"].lost = True
    page = scrape(aggregator)
    assert {each.labels["worker"]: each.value for each in page.samples("worker_up")} == {"a": 1, "b": 0}
    assert [page.total(name) for name in ("calls_total", "in_flight", "server_resident_memory_bytes")] == [2, 3, 700]
    assert page.total("server_open_fds") is None


def test_only_the_latest_finished_steps_are_shown():
    aggregator = Aggregator()
    for number in range(MAX_STEPS + 5):
        aggregator.begin(Step("rate", number + 1, 1, "scout"), number, 1, 100)
        report(aggregator, {ECHO: ok(0.25)})
        aggregator.running.settled, aggregator.running.judgement = True, Judgement(True)
    aggregator.begin(Step("rate", 999, 1, "scout"), 200, 1, 100)
    page = scrape(aggregator)
    assert [each.value for each in page.samples("step_load")] == list(range(6, MAX_STEPS + 6))
    assert page.total("step_latency_seconds", step="5", percentile="p99") == 0.25


def test_a_search_shows_its_range_as_it_goes_and_its_three_numbers_at_the_end():
    aggregator = Aggregator()
    names = ("safe_load", "safe_load_p99_seconds", "safe_load_error_ratio", "knee_low", "knee_high", "peak_goodput")

    def figures():
        return [*map(Scrape(exposition(aggregator).decode()).total, names)]

    aggregator.progress = Progress("narrow", 640, 1280, 20, 160)
    assert figures() == [None, None, None, 640, 1280, None]
    aggregator.knee, aggregator.capacity = Knee("found", 790, 830, "", "", low=760, high=830), Capacity(815)
    assert figures() == [None, None, None, 760, 830, 815]
    aggregator.capacity = Capacity(815, SafeLoad(610, 140, 0.01, 60, 610, 1260, 2, 1, step=9))
    assert figures() == [610, 0.14, 0.01, 760, 830, 815]


def test_a_search_that_the_generator_limited_names_no_knee():
    aggregator = Aggregator()
    aggregator.knee = Knee("generator_limited", None, 400, "", "", sustained=200, step=3)
    page = scrape(aggregator)
    assert page.total("knee") is None
    assert page.total("knee_info", outcome="generator_limited", step="") == 1


def test_a_scrape_pauses_for_the_load_and_survives_what_arrives_meanwhile(monkeypatch):
    aggregator, numbers = begun(), count()
    report(aggregator, {Series("tools/call", f"tool{number}"): ok(0.1) for number in range(50)})

    def meanwhile(_):
        if (number := next(numbers)) < 100:
            report(aggregator, {Series("tools/call", f"tool{number}"): ok(0.001, 0.002)}, f"worker{number}")
            assert aggregator.totals

    monkeypatch.setattr(families.time, "sleep", meanwhile)
    page = scrape(aggregator)
    assert next(numbers) > 1
    for each in page.samples("call_duration_seconds_count"):
        assert page.total("call_duration_seconds_bucket", le="0.2", **each.labels) == each.value


def test_batching_puts_every_call_in_its_own_second():
    aggregator = begun()
    for elapsed_s, calls in ((0.5, 1), (1.0, 2), (1.5, 4), (2.0, 8)):
        for worker in "ab":
            report(aggregator, {ECHO: ok(*[0.1] * calls)}, worker, elapsed_s=elapsed_s)
    assert [(end_s, tally.ok) for end_s, tally in aggregator.refresh(aggregator.running).timeline] == [(1, 6), (2, 24)]
    assert [point.ok for point in aggregator.timeline.points()] == [6, 24]
    assert aggregator.totals[ECHO].ok == 30


def test_the_manual_names_every_metric():
    aggregator = Aggregator()
    aggregator.knee = Knee("found", 100, 110, "", "")
    aggregator.capacity = Capacity(105, SafeLoad(80, 140, 0.01, 60, 80, 160, 2, 1, step=9))
    served = re.findall(r"^# TYPE mcp_loadgen_(\w+)", exposition(aggregator).decode(), re.MULTILINE)
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert served
    assert [name for name in served if not re.search(f"`{name}[`{{]", manual)] == []
