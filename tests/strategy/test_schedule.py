import math
import random
import statistics
from itertools import islice, pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.plan.model import Think
from loadgen.strategy.schedule import due_times, iterations_for, load_at, share
from loadgen.strategy.step import Step
from loadgen.workload.think import mean_think_s, think_times

quick = settings(derandomize=True, deadline=None, max_examples=80)
rates = st.just(0.0) | st.floats(0.01, 200)
steps = st.builds(
    Step, st.just("rate"), rates, st.floats(0.1, 5), st.just("test"), st.floats(0, 2), ramp_from=st.none() | rates
)
ARRIVALS = ["even", "poisson"]


def fleet(step, workers, arrivals="even", seed=1):
    return [list(due_times(step, index, workers, arrivals, seed)) for index in range(workers)]


@quick
@given(st.integers(0, 10**6), st.integers(1, 50))
def test_shares_add_up_and_differ_by_one_at_most(total, workers):
    shares = [share(total, index, workers) for index in range(workers)]
    assert sum(shares) == total
    assert max(shares) - min(shares) <= 1


@quick
@given(steps, st.integers(1, 9))
def test_a_fleet_keeps_the_schedule_of_one_worker(step, workers):
    assert sorted(due for times in fleet(step, workers) for due in times) == fleet(step, 1)[0]


@quick
@given(steps, st.integers(1, 9), st.sampled_from(ARRIVALS))
def test_iterations_rise_within_the_step_and_number_the_area_under_its_rate(step, workers, arrivals):
    start = step.load if step.ramp_from is None else step.ramp_from
    schedules = fleet(step, workers, arrivals)
    assert abs(sum(map(len, schedules)) - start * step.warmup_s - (start + step.load) / 2 * step.seconds) <= 1
    for times in schedules:
        assert times == sorted(times)
        assert all(0 <= due <= step.warmup_s + step.seconds for due in times)


@pytest.mark.parametrize("arrivals", ARRIVALS)
def test_the_window_gets_exactly_its_rate(arrivals):
    times = [due for each in fleet(Step("rate", 0.1 * 3000, 10, "test", 0.7), 7, arrivals) for due in each]
    assert sum(due >= 0.7 for due in times) == 3000


def test_a_ramp_waits_out_the_warm_up_and_then_climbs():
    step = Step("rate", 300, 10, "test", 2, ramp_from=100)
    (times,) = fleet(step, 1)
    assert [sum(second <= due < second + 1 for due in times) for second in (0, 1, 2, 11)] == [100, 100, 110, 290]
    assert [load_at(step, elapsed_s) for elapsed_s in (0, 2, 7, 12, 99)] == [100, 100, 200, 300, 300]


@pytest.mark.parametrize("seconds", [100, math.inf])
def test_poisson_gaps_are_exponential_and_follow_the_seed(seconds):
    def first(seed):
        return list(islice(due_times(Step("rate", 400, seconds, "test"), 1, 4, "poisson", seed), 8000))

    gaps = [later - earlier for earlier, later in pairwise(first(1))]
    assert statistics.mean(gaps) == pytest.approx(0.01, rel=0.05)
    assert statistics.stdev(gaps) == pytest.approx(0.01, rel=0.05)
    assert first(1) == first(1) != first(2)


@pytest.mark.parametrize("arrivals", ARRIVALS)
def test_no_iteration_is_ever_due_at_rate_zero(arrivals):
    assert fleet(Step("rate", 0, math.inf, "test", 1), 2, arrivals) == [[], []]


def test_an_endless_step_goes_on():
    assert next(islice(due_times(Step("rate", 10, math.inf, "test"), 1, 2, "even", 0), 5000, None)) == 1000.1


@pytest.mark.parametrize("distribution", ["fixed", "uniform", "exponential", "lognormal"])
@pytest.mark.parametrize("bounds", [{}, {"min": 1.5}, {"min": 1, "max": 3}])
def test_think_times_keep_their_bounds_and_their_stated_mean(distribution, bounds):
    think = Think(**{"distribution": distribution, "mean": 2, **bounds})
    draw = think_times(think, random.Random(1))
    pauses = [draw() for _ in range(10_000)]
    assert statistics.fmean(pauses) == pytest.approx(mean_think_s(think), rel=0.03)
    assert think.min <= min(pauses) <= max(pauses) <= (think.max or math.inf)
    assert bounds or mean_think_s(think) == pytest.approx(2)


@pytest.mark.parametrize("workers", [1, 2, 3, 7])
@pytest.mark.parametrize("sessions", [1, 2, 8, 33])
def test_a_closed_loops_iterations_all_go_to_workers_that_have_a_session(workers, sessions):
    step = Step("concurrency", sessions, 1, "round", iterations=200)
    iterations = [iterations_for(step, index, workers) for index in range(workers)]
    assert sum(iterations) == 200
    assert [each > 0 for each in iterations] == [share(sessions, index, workers) > 0 for index in range(workers)]
