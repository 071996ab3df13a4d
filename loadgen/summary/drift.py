"""Whether a quantity moved over a long, constant load.

Neighbouring samples are alike, so a fit through all of them would claim far too much certainty. The line is fitted
through the means of a few long batches instead, which are close to independent.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean, linear_regression
from typing import Literal, NamedTuple

from loadgen.metrics import fmt
from loadgen.metrics.growth import Growth, Samples
from loadgen.metrics.interval import t_critical
from loadgen.strategy.leaks import LEAST_LEAK_S, SETTLING_SHARE
from loadgen.summary.model import StagesSummary, SteadySummary, StepFigures, Summary

BATCHES = 6
_LEAST_SAMPLES = 4 * BATCHES

type Finding = Literal["rising", "falling", "levelled off", "negligible", "no clear drift"]


class Quantity(NamedTuple):
    name: str
    field: str
    unit: Literal["bytes", "ms", ""]
    least_share: float
    """A smaller change over the window is negligible, however certain."""
    resource: str = ""
    """Its name where the verdict judges it for leaks."""


QUANTITIES = (
    Quantity("Server memory", "server_rss_bytes", "bytes", 0.01, "memory"),
    Quantity("Server descriptors", "server_descriptors", "", 0.01, "descriptors"),
    Quantity("Latency p50", "p50_ms", "ms", 0.05),
    Quantity("Latency p99", "p99_ms", "ms", 0.1),
)


class Trend(NamedTuple):
    slope_per_s: float
    margin_per_s: float
    """Half of the slope's 95% interval."""
    intercept: float

    def at(self, seconds: float) -> float:
        return self.intercept + self.slope_per_s * seconds


@dataclass(frozen=True)
class Drift:
    quantity: Quantity
    samples: Samples
    """Those that were fitted, by seconds into the scored window."""
    trend: Trend
    finding: Finding

    @property
    def fitted(self) -> Samples:
        """The line's two ends. Through a curve it can start below zero, which none of these quantities can."""
        return [(at_s, max(0.0, self.trend.at(at_s))) for at_s, _ in (self.samples[0], self.samples[-1])]

    def amount(self, value: float) -> str:
        unit = self.quantity.unit
        return fmt.size(value) if unit == "bytes" else fmt.with_unit(value, unit)

    def judged_growth(self, summary: Summary) -> Growth | None:
        return next((each for each in summary.growth if each.resource == self.quantity.resource), None)


def trend(samples: Samples) -> Trend:
    edges = [len(samples) * batch // BATCHES for batch in range(BATCHES + 1)]
    times_s = [fmean(at_s for at_s, _ in samples[start:end]) for start, end in pairwise(edges)]
    levels = [fmean(level for _, level in samples[start:end]) for start, end in pairwise(edges)]
    slope, intercept = linear_regression(times_s, levels)
    scatter = sum((level - intercept - slope * at_s) ** 2 for at_s, level in zip(times_s, levels, strict=True))
    spread = sum((at_s - fmean(times_s)) ** 2 for at_s in times_s)
    return Trend(slope, t_critical(BATCHES - 2) * math.sqrt(scatter / (BATCHES - 2) / spread), intercept)


def drift_of(quantity: Quantity, samples: Samples) -> Drift | None:
    """None where there are too few samples to say."""
    samples = samples[int(len(samples) * SETTLING_SHARE) :]
    if len(samples) < _LEAST_SAMPLES:
        return None
    whole, late = trend(samples), trend(samples[len(samples) // 2 :])
    change = whole.slope_per_s * (samples[-1][0] - samples[0][0])
    finding: Finding
    if abs(whole.slope_per_s) <= whole.margin_per_s:
        finding = "no clear drift"
    elif abs(change) < quantity.least_share * fmean(level for _, level in samples):
        finding = "negligible"
    elif change < 0:
        finding = "falling"
    else:
        finding = "levelled off" if late.slope_per_s + late.margin_per_s < whole.slope_per_s / 4 else "rising"
    return Drift(quantity, samples, whole, finding)


def is_level(step: StepFigures) -> bool:
    """Whether its load was constant, as a ramp's is not."""
    return all(point.load is None or math.isclose(point.load, step.load, rel_tol=0.01) for point in step.slices)


def soak_step(summary: Summary) -> StepFigures | None:
    """The longest constant load of a steady or staged run, if it is long enough to drift."""
    steps = summary.steps if isinstance(summary, SteadySummary | StagesSummary) else []
    soaks = [step for step in steps if step.seconds >= LEAST_LEAK_S * 0.99 and is_level(step)]
    return max(soaks, key=lambda step: step.seconds, default=None)


def drifts(step: StepFigures) -> list[Drift]:
    found = []
    for quantity in QUANTITIES:
        levels = ((point.at_s, getattr(point, quantity.field)) for point in step.slices)
        if drift := drift_of(quantity, [(at_s, level) for at_s, level in levels if level is not None]):
            found.append(drift)
    return found


def drift_warnings(summary: Summary) -> Iterator[str]:
    """Of what rose, unless the verdict has judged it."""
    step = soak_step(summary)
    for drift in drifts(step) if step else ():
        if drift.finding == "rising" and not drift.judged_growth(summary):
            start, end = (drift.amount(level) for _, level in drift.fitted)
            yield f"{drift.quantity.name} rose from about {start} to {end} under a constant load."
