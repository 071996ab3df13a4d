"""How the server behaves under light load, which is what every step is judged against."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Series, Tally
from loadgen.protocol.failure import http_kind
from loadgen.strategy.step import StepResult

TOO_MANY_REQUESTS = http_kind(429)
MOST_BACKGROUND = 0.1
"""A server that fails more of its calls than this under light load is broken."""


@dataclass(frozen=True)
class Latencies:
    """Of calls that did not queue."""

    series: Mapping[Series, Histogram] = field(default_factory=dict)

    def plus(self, result: StepResult) -> Latencies:
        more = {
            series: Histogram.merged([self.series.get(series, Histogram()), tally.latency])
            for series, tally in result.series.items()
            if tally.ok
        }
        return Latencies({**self.series, **more})

    def of(self, wanted: Callable[[Series], bool]) -> Histogram:
        return Histogram.merged(histogram for series, histogram in self.series.items() if wanted(series))

    @cached_property
    def calls(self) -> Histogram:
        return self.of(lambda series: not series.is_flow)

    @cached_property
    def flows(self) -> Histogram:
        return self.of(lambda series: series.is_flow)

    @cached_property
    def iteration_s(self) -> float:
        """The mean of an iteration. Where flows and single calls are mixed, it errs on the long side."""
        return max(self.calls.mean_s or 0.0, self.flows.mean_s or 0.0)

    @cached_property
    def slowest_s(self) -> float:
        """The mean of the slowest tool or flow."""
        return max((histogram.mean_s or 0.0 for histogram in self.series.values()), default=0.0)

    @cached_property
    def p99_s(self) -> float:
        return self.calls.percentile_s(99) or 0.0

    @cached_property
    def scatter(self) -> float:
        """The standard deviation as a share of the mean, without the slowest calls, which one freeze can make."""
        most_s = self.calls.percentile_s(95) or 0.0
        bars = [(min(latency_s, most_s), count) for latency_s, count in self.calls.bars()]
        if self.calls.count < 3:
            return 0.5
        mean_s = sum(latency_s * count for latency_s, count in bars) / self.calls.count
        variance = sum((latency_s - mean_s) ** 2 * count for latency_s, count in bars) / self.calls.count
        return min(1.0, 1.15 * math.sqrt(variance) / mean_s) if mean_s else 0.0

    def slowdown(self, result: StepResult) -> float:
        """How many times longer the step's calls took than the same mix does under light load."""
        known = [
            (tally.latency, self.series[series].mean_s or 0.0)
            for series, tally in result.series.items()
            if series in self.series and not (series.is_flow and self.calls.count)
        ]
        expected_s = sum(latency.count * mean_s for latency, mean_s in known)
        return sum(latency.total_s for latency, _ in known) / expected_s if expected_s else 1.0

    def added_s(self, result: StepResult) -> float:
        """What load added to the mean latency."""
        return (self.slowdown(result) - 1) * (self.calls.mean_s or self.iteration_s)

    def chance(self, result: StepResult) -> float:
        """How far from 1 a slowdown may be by chance: two standard errors."""
        answers = sum(tally.ok for tally in result.series.values())
        return 2 * self.scatter * math.sqrt(1 / max(1, answers) + 1 / max(1, self.calls.count))


class Baseline:
    def __init__(self) -> None:
        self.latencies = Latencies()
        self.unqueued: list[StepResult] = []
        """The steps that those latencies come from."""
        self.warm_ups = 0
        """How often the server has been seen to get much faster."""
        self._light: list[StepResult] = []

    def learn(self, result: StepResult, *, is_light: bool = False) -> None:
        """From a step that passed. Errors are learned only from one that is light on purpose."""
        slowdown, chance = self.latencies.slowdown(result), self.latencies.chance(result)
        if slowdown < 1 / (1.5 + chance) and result.calls.ok >= 5:
            # What went before was measured on a server that had not warmed up.
            self.latencies, self.unqueued, self.warm_ups = Latencies(), [], self.warm_ups + 1
        if is_light or slowdown <= 1.05 + chance:
            self.latencies = self.latencies.plus(result)
            self.unqueued.append(result)
        if is_light:
            self._light.append(result)

    def background(self, result: StepResult) -> dict[Series, Tally]:
        """The errors that load did not cause: those of light steps with half this one's calls a second, or less."""
        pooled: dict[Series, Tally] = {}
        for light in self._light:
            if calls_per_s(light) <= 0.55 * calls_per_s(result):
                for series, tally in light.series.items():
                    counts = pooled.setdefault(series, Tally())
                    counts.ok += tally.ok
                    counts.failed += tally.failed + tally.timed_out - tally.errors.get(TOO_MANY_REQUESTS, 0)
        return pooled


def calls_per_s(result: StepResult) -> float:
    offered = sum(tally.offered for series, tally in result.series.items() if not series.is_flow)
    return offered / result.seconds if result.seconds else 0.0
