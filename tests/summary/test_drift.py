import math
import random

import pytest

from loadgen.summary.drift import QUANTITIES, drift_of, soak_step
from loadgen.summary.model import Point, StagesSummary, StepFigures

MEMORY = QUANTITIES[0]
TIMES_S = range(128, 28_801, 128)
SEEDS = range(400)


def series(seed, slope_per_s=0.0, likeness=0.0, noise=10.0):
    """Around 1,000, with noise of which each sample keeps `likeness` of the one before."""
    rng = random.Random(seed)
    wobble, samples = rng.gauss(0, noise), []
    for at_s in TIMES_S:
        wobble = likeness * wobble + rng.gauss(0, noise * math.sqrt(1 - likeness**2))
        samples.append((at_s, 1000 + slope_per_s * at_s + wobble))
    return samples


@pytest.mark.parametrize(("likeness", "least"), [(0.0, 0.92), (0.7, 0.92), (0.9, 0.9)])
def test_the_interval_holds_the_true_slope_even_when_neighbours_are_alike(likeness, least):
    trends = [drift_of(MEMORY, series(seed, 0.003, likeness)).trend for seed in SEEDS]
    held = sum(abs(trend.slope_per_s - 0.003) <= trend.margin_per_s for trend in trends) / len(trends)
    assert least <= held <= 0.98


@pytest.mark.parametrize("likeness", [0.0, 0.9])
def test_flat_noise_is_seldom_called_rising_and_a_leak_nearly_always_is(likeness):
    def rising(slope_per_s):
        return sum(drift_of(MEMORY, series(seed, slope_per_s, likeness)).finding == "rising" for seed in SEEDS)

    assert rising(0.0) <= 0.05 * len(SEEDS)
    assert rising(0.003) >= 0.95 * len(SEEDS)


@pytest.mark.parametrize(
    ("level", "finding"),
    [
        (lambda at_s: 1000, "no clear drift"),
        (lambda at_s: 0, "no clear drift"),
        (lambda at_s: 1000 + at_s / 100, "rising"),
        (lambda at_s: 1000 - at_s / 100, "falling"),
        (lambda at_s: 1000 + at_s / 10_000, "negligible"),
        (lambda at_s: 1000 + min(at_s, 15_000) / 10, "levelled off"),
        (lambda at_s: min(at_s, 2000), "no clear drift"),
        (lambda at_s: 1000 + at_s % 1500 / 10, "no clear drift"),
    ],
    ids=["flat", "zero", "leak", "shrinking", "tiny", "cache", "start-up", "collector"],
)
def test_known_shapes_are_named(level, finding):
    assert drift_of(MEMORY, [(at_s, level(at_s)) for at_s in TIMES_S]).finding == finding


def test_a_few_samples_give_no_finding():
    assert drift_of(MEMORY, series(0, 1.0)[:20]) is None


def test_only_a_long_constant_load_is_a_soak():
    def stage(seconds, loads):
        nothing = dict.fromkeys(("p50_ms", "p95_ms", "p99_ms"))
        slices = [Point(at_s=1, seconds=1, ok=0, not_ok=0, load=load, **nothing) for load in loads]
        return StepFigures(load=100, mode="rate", purpose="", seconds=seconds, start_s=0, slices=slices)

    short, ramp, level = stage(30, [100, 100]), stage(900, [50, 100]), stage(600, [100, 100])
    assert soak_step(StagesSummary(status="complete", steps=[short, ramp, level])) is level
    assert soak_step(StagesSummary(status="complete", steps=[short, ramp])) is None
