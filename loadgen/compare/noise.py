"""How far apart two sides are, and how far apart chance alone could have put them.

A figure's variance has three parts: sampling a finite number of calls, variation within the run, and variation between
runs. One run shows only the first two, so the third is assumed until repeated runs measure it.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from loadgen.metrics.interval import t_critical

_MOST_BATCHES = 8
# Student's t on one or two degrees would hide a tenfold change. The assumed variance counts as a few degrees.
_DEGREES = (4, 100)


@dataclass(frozen=True)
class Variance:
    size: float = 0.0
    degrees: float = float("inf")
    """Degrees of freedom: how well the size itself is known."""

    def over(self, count: float) -> Variance:
        return Variance(self.size / count, self.degrees)


@dataclass(frozen=True)
class Estimate:
    """One figure of one run."""

    value: float
    level: float
    """The value on a scale where noise has the same size everywhere, such as its logarithm. The rest use that scale."""
    sampling: Variance
    within_run: Variance = Variance()
    assumed_sd: float = 0.0
    """The standard deviation that is assumed between runs."""
    usual: float | None = None
    """The level of its slices of time, leaving out the worst."""


@dataclass(frozen=True)
class Difference:
    """The new level less the base's."""

    size: float
    variance: Variance

    def margin(self, risk: float) -> float:
        """Chance exceeds it, in one given direction, with this probability."""
        degrees = int(min(max(self.variance.degrees, _DEGREES[0]), _DEGREES[1]))
        return t_critical(degrees, 1 - 2 * risk) * sqrt(self.variance.size)


def within_run(levels: Sequence[float], sampling: float) -> Variance:
    """What the levels of a run's slices add to the `sampling` variance of the whole.

    Neighbouring slices are alike, so a long run is judged by the means of a few long stretches.
    """
    count = min(len(levels), _MOST_BATCHES)
    if count < 2:
        return Variance()
    means = [
        statistics.fmean(levels[len(levels) * at // count : len(levels) * (at + 1) // count]) for at in range(count)
    ]
    # A few slices often scatter too much by luck alone, so half a standard deviation of that is discounted.
    expected = sampling * (1 + sqrt(2 / (count - 1)) / 2)
    return Variance(max(0.0, statistics.variance(means) / count - expected), count - 1)


def difference(base: Sequence[Estimate], new: Sequence[Estimate]) -> Difference:
    between = _between_runs(base, new)
    measured: list[Variance] = []
    parts: list[Variance] = []
    for side in (base, new):
        count = len(side)
        parts += [estimate.sampling.over(count**2) for estimate in side]
        parts.append(Variance(_assumed_variance(side) / count))
        within = [estimate.within_run.over(count**2) for estimate in side]
        # What differs between runs includes the variation within them, so only the larger of the two counts.
        if between.size / count > sum(each.size for each in within):
            measured.append(between.over(count))
        else:
            parts += within
    parts.append(Variance(sum(each.size for each in measured), between.degrees))
    size = sum(part.size for part in parts)
    doubt = sum(part.size**2 / part.degrees for part in parts)
    # The Welch-Satterthwaite equation.
    return Difference(level(new) - level(base), Variance(size, size**2 / doubt if doubt else float("inf")))


def level(side: Sequence[Estimate]) -> float:
    return statistics.fmean(estimate.level for estimate in side)


def _assumed_variance(side: Sequence[Estimate]) -> float:
    """The variance assumed for each run. It shrinks as repeated runs measure the real one."""
    return statistics.fmean(estimate.assumed_sd**2 for estimate in side) / len(side)


def _between_runs(*sides: Sequence[Estimate]) -> Variance:
    """The variance beyond sampling and the assumed one. It is pooled: a side with one run takes the other's."""
    repeated = [side for side in sides if len(side) > 1]
    if not repeated:
        return Variance()
    degrees = sum(len(side) - 1 for side in repeated)
    excess = sum(
        (len(side) - 1)
        * (
            statistics.variance(estimate.level for estimate in side)
            - statistics.fmean(estimate.sampling.size for estimate in side)
            - _assumed_variance(side)
        )
        for side in repeated
    )
    return Variance(max(0.0, excess / degrees), degrees)
