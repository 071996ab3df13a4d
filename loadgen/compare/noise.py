"""How far apart two sides are, and how far apart chance alone could have put them.

A run's figure varies for three reasons, which add up: it rests on a finite number of calls; conditions wander while it
runs; and the next run starts under other conditions. One run shows the first two, so the third is an allowance until
repeats measure it.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from math import sqrt

from loadgen.metrics.interval import t_critical

_MOST_BATCHES = 8
# Student's t on one or two degrees would hide a tenfold change. The allowance stands for a few degrees of its own.
_DEGREES = (4, 100)


@dataclass(frozen=True)
class Variance:
    size: float = 0.0
    degrees: float = float("inf")
    """Of freedom: how well the size itself is known."""

    def over(self, count: float) -> Variance:
        return Variance(self.size / count, self.degrees)


@dataclass(frozen=True)
class Reading:
    """One figure of one run."""

    value: float
    level: float
    """The value on a scale where noise has the same size everywhere, such as its logarithm. So are the rest."""
    sampling: Variance
    wander: Variance = Variance()
    allowance: float = 0.0
    """The standard deviation that is assumed between runs."""
    usual: float | None = None
    """The level of its slices of time, leaving out the worst."""


@dataclass(frozen=True)
class Gap:
    """The new level less the base's."""

    size: float
    variance: Variance

    def margin(self, risk: float) -> float:
        """Chance exceeds it, in one given direction, with this probability."""
        degrees = int(min(max(self.variance.degrees, _DEGREES[0]), _DEGREES[1]))
        return t_critical(degrees, 1 - 2 * risk) * sqrt(self.variance.size)


def wander(levels: Sequence[float], sampling: float) -> Variance:
    """What the levels of a run's slices add to the `sampling` variance of the whole.

    Neighbouring slices are alike, so a long run is judged by the means of a few long stretches.
    """
    count = min(len(levels), _MOST_BATCHES)
    if count < 2:
        return Variance()
    means = [
        statistics.fmean(levels[len(levels) * at // count : len(levels) * (at + 1) // count]) for at in range(count)
    ]
    # A few slices often scatter more than they should by luck alone, so half a standard deviation of that is forgiven.
    expected = sampling * (1 + sqrt(2 / (count - 1)) / 2)
    return Variance(max(0.0, statistics.variance(means) / count - expected), count - 1)


def gap(base: Sequence[Reading], new: Sequence[Reading]) -> Gap:
    between = _between_runs(base, new)
    measured: list[Variance] = []
    parts: list[Variance] = []
    for side in (base, new):
        count = len(side)
        parts += [reading.sampling.over(count**2) for reading in side]
        parts.append(Variance(_allowance(side) / count))
        wandering = [reading.wander.over(count**2) for reading in side]
        # What differs between runs includes their wander, so only the larger of the two counts.
        if between.size / count > sum(each.size for each in wandering):
            measured.append(between.over(count))
        else:
            parts += wandering
    parts.append(Variance(sum(each.size for each in measured), between.degrees))
    size = sum(part.size for part in parts)
    doubt = sum(part.size**2 / part.degrees for part in parts)
    # The Welch-Satterthwaite equation.
    return Gap(level(new) - level(base), Variance(size, size**2 / doubt if doubt else float("inf")))


def level(side: Sequence[Reading]) -> float:
    return statistics.fmean(reading.level for reading in side)


def _allowance(side: Sequence[Reading]) -> float:
    """For each run. It fades as repeats measure what it stands for."""
    return statistics.fmean(reading.allowance**2 for reading in side) / len(side)


def _between_runs(*sides: Sequence[Reading]) -> Variance:
    """Beyond sampling and the allowance. It is pooled, so a side with one run is taken to vary as the other does."""
    repeated = [side for side in sides if len(side) > 1]
    if not repeated:
        return Variance()
    degrees = sum(len(side) - 1 for side in repeated)
    excess = sum(
        (len(side) - 1)
        * (
            statistics.variance(reading.level for reading in side)
            - statistics.fmean(reading.sampling.size for reading in side)
            - _allowance(side)
        )
        for side in repeated
    )
    return Variance(max(0.0, excess / degrees), degrees)
