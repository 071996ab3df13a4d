import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.interval import margin, t_critical
from loadgen.metrics.window import MAX_SERIES, OTHER, Window

durations = st.lists(st.floats(1e-6, 3600), min_size=1, max_size=300)


@settings(derandomize=True, deadline=None)
@given(durations, st.integers(1, 100))
def test_any_percentile_is_within_one_percent_from_microseconds_up(values, percent):
    exact = sorted(values)[math.ceil(len(values) * percent / 100) - 1]
    assert Histogram.of(values).percentile_s(percent) == pytest.approx(exact, rel=0.0051)


@settings(derandomize=True, deadline=None)
@given(durations, durations)
def test_merging_gives_what_recording_together_would(some, others):
    merged, together = Histogram.merged(map(Histogram.of, (some, others))), Histogram.of(some + others)
    assert merged.count == together.count
    for percent in (1, 50, 99, 100):
        assert merged.percentile_s(percent) == pytest.approx(together.percentile_s(percent), rel=0.0101)


def test_no_data_has_no_percentile():
    assert Histogram().percentile_s(50) is None
    assert Histogram().mean_s is None


def test_a_million_values_take_only_as_much_room_as_their_range():
    rng = random.Random(1)
    histogram = Histogram.of(rng.uniform(0.001, 0.01) for _ in range(1_000_000))
    assert histogram.count == 1_000_000
    assert len(histogram.buckets) <= math.log(10) / math.log(1.01) + 2


def test_names_beyond_the_limit_share_one_series():
    window = Window(set())
    for number in range(MAX_SERIES + 50):
        window["resources/read", f"file://{number}"].tally.dropped += 1
    taken = window.take()
    assert len(taken) == MAX_SERIES + 1
    assert taken["resources/read", OTHER].dropped == 50


@pytest.mark.parametrize(("degrees", "tabled"), [(1, 12.706), (2, 4.303), (4, 2.776), (9, 2.262), (120, 1.980)])
def test_students_t_agrees_with_the_tables(degrees, tabled):
    assert t_critical(degrees) == pytest.approx(tabled, abs=0.001)


def test_an_interval_holds_the_true_mean_nineteen_times_in_twenty():
    rng = random.Random(2)
    samples = [[rng.gauss(10, 3) for _ in range(5)] for _ in range(2000)]
    held = sum(abs(sum(sample) / 5 - 10) <= margin(sample) for sample in samples)
    assert held / 2000 == pytest.approx(0.95, abs=0.015)
