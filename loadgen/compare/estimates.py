"""A run's latency, goodput and errors, each with its noise. None where too few calls stand behind it."""

import statistics
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from math import asin, ceil, log, sqrt

from loadgen.compare.noise import Estimate, Variance, within_run
from loadgen.summary.model import Figures, Point

LEAST_BEYOND = 5
"""The fewest calls slower than a percentile for it to be judged."""
LEAST_CALLS = 10
TRIMMED_AT = 0.95
ASSUMED_SD = 0.02
SATURATED_SD = 0.08
"""A closed loop that uses a whole core goes as fast as that core, which differs more between runs than waiting does."""
TAIL_SD = 0.06


@dataclass(frozen=True)
class CallSample:
    """The calls of one step, tool or case, in one run."""

    figures: Figures
    open_loop: bool
    saturated: bool = False
    picked_at_random: bool = False
    """The calls are picked from a mix, so their number varies by chance."""

    def percentile(self, percent: int) -> Estimate | None:
        share, value = percent / 100, getattr(self.figures.latency_ms, f"p{percent}")
        if not value or (beyond := round(self._count * (1 - share), 6)) < LEAST_BEYOND:
            return None
        # The ranks two standard deviations either way bound a percentile, whatever the distribution.
        reach = 2 * sqrt(share * (1 - share) / self._count)
        sampling = (log(self._at(share + reach) / self._at(share - reach)) / 4) ** 2
        levels = [log(ms) for point in self._slices if (ms := getattr(point, f"p{percent}_ms"))]
        return Estimate(
            value,
            log(value),
            Variance(sampling, beyond),
            within_run(_winsorized(levels) if percent == 50 else levels, sampling),
            self._assumed_sd if percent == 50 else max(self._assumed_sd, TAIL_SD),
            _without_worst(levels),
        )

    def trimmed_mean(self) -> Estimate | None:
        """The mean with the slowest calls counted as the 95th percentile. It is steadier than any percentile."""
        if not (median := self.percentile(50)):
            return None
        mean, relative_variance = self._moments
        sampling = Variance(relative_variance / self._count, self._count - 1)
        # Slices keep no mean, so it is assumed to vary as their median does.
        return Estimate(mean, log(mean), sampling, median.within_run, median.assumed_sd, median.usual)

    def goodput(self) -> Estimate | None:
        if not (value := self.figures.goodput) or self._count < LEAST_CALLS:
            return None
        unevenness = 1.0 if self.picked_at_random else 0.0 if self.open_loop else self._moments[1]
        sampling = unevenness / self._count
        levels = [log(max(point.ok, 0.5) / point.seconds) for point in self._slices]
        return Estimate(value, log(value), Variance(sampling), within_run(levels, sampling), self._assumed_sd)

    def errors(self) -> Estimate | None:
        if (share := self.figures.error_share) is None:
            return None
        calls = self.figures.offered - self.figures.cancelled
        sampling = 1 / (4 * calls + 2)
        slices = [point for point in self._slices if point.ok + point.not_ok]
        levels = [arcsine(point.not_ok / (point.ok + point.not_ok)) for point in slices]
        # Anscombe's transform, which holds for a handful of errors too.
        level = arcsine((share * calls + 3 / 8) / (calls + 3 / 4))
        return Estimate(share, level, Variance(sampling), within_run(levels, sampling))

    @property
    def _assumed_sd(self) -> float:
        return SATURATED_SD if self.saturated else ASSUMED_SD

    @cached_property
    def _slices(self) -> list[Point]:
        """The slices of time, without a short last one."""
        usual_s = statistics.median([point.seconds for point in self.figures.slices] or [0])
        return [point for point in self.figures.slices if point.seconds > usual_s / 3 > 0]

    @cached_property
    def _bars(self) -> list[tuple[float, int]]:
        return sorted((ms, count) for ms, count in self.figures.histogram if ms > 0 and count > 0)

    @cached_property
    def _ranks(self) -> list[int]:
        return list(accumulate(count for _, count in self._bars))

    @property
    def _count(self) -> int:
        return self._ranks[-1] if self._ranks else 0

    def _at(self, share: float) -> float:
        return self._bars[bisect_left(self._ranks, min(ceil(share * self._count), self._count))][0]

    @cached_property
    def _moments(self) -> tuple[float, float]:
        """The trimmed mean, and one call's variance as a share of its square."""
        cap_ms = self._at(TRIMMED_AT)
        mean = sum(min(ms, cap_ms) * count for ms, count in self._bars) / self._count
        variance = sum((min(ms, cap_ms) / mean - 1) ** 2 * count for ms, count in self._bars) / (self._count - 1)
        # The cap is itself an estimate, and moves every call above it.
        reach = 2 * sqrt(TRIMMED_AT * (1 - TRIMMED_AT) / self._count)
        cap_deviation_ms = (self._at(TRIMMED_AT + reach) - self._at(TRIMMED_AT - reach)) / 4
        return mean, variance + self._count * ((1 - TRIMMED_AT) * cap_deviation_ms / mean) ** 2


def arcsine(share: float) -> float:
    return asin(sqrt(min(1.0, max(0.0, share))))


def _winsorized(levels: Sequence[float]) -> list[float]:
    """A stall moves the median of its own slice a long way, and that of the run hardly at all."""
    if len(levels) < 5:
        return list(levels)
    cap = sorted(levels)[-1 - ceil(len(levels) / 10)]
    return [min(level, cap) for level in levels]


def _without_worst(levels: Sequence[float]) -> float | None:
    return statistics.fmean(sorted(levels)[: -ceil(len(levels) / 10)]) if len(levels) > 1 else None
