"""How the server behaves under light load, which is what every step is judged against."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Series, Tally
from loadgen.protocol.failure import http_kind
from loadgen.strategy.step import StepResult

TOO_MANY_REQUESTS = http_kind(429)
NOTICEABLE_S = 0.004
MOST_BACKGROUND = 0.1
"""A server that fails more of its calls than this under light load is broken."""


@dataclass(frozen=True)
class Latencies:
    """Of calls that did not queue."""

    series: Mapping[Series, Histogram] = field(default_factory=dict)

    @classmethod
    def of_steps(cls, results: Iterable[StepResult]) -> Latencies:
        pooled: dict[Series, Histogram] = {}
        for result in results:
            for series, tally in result.series.items():
                if tally.ok:
                    pooled.setdefault(series, Histogram()).add(tally.latency)
        return cls(pooled)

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
        most_s = self.calls.percentile_s(98) or 0.0
        bars = [(min(latency_s, most_s), count) for latency_s, count in self.calls.bars()]
        if self.calls.count < 3:
            return 0.5
        mean_s = sum(latency_s * count for latency_s, count in bars) / self.calls.count
        variance = sum((latency_s - mean_s) ** 2 * count for latency_s, count in bars) / self.calls.count
        # The jitter of a very quick call is that of the machines, and says nothing of the server.
        return min(2.0, 1.1 * math.sqrt(variance) / max(mean_s, NOTICEABLE_S))

    def slowdown(self, result: StepResult) -> float:
        """How many times longer the step's calls took than the same mix does under light load."""
        return self._ratio(result, lambda latency: latency.mean_s)

    def typical_ratio(self, result: StepResult) -> float:
        """As `slowdown`, but by each tool's p80, which a queue moves and a rare slow call does not."""
        return self._ratio(result, lambda latency: latency.percentile_s(80))

    def _ratio(self, result: StepResult, figure_s: Callable[[Histogram], float | None]) -> float:
        seen_s = expected_s = 0.0
        for series, tally in result.series.items():
            if series in self.series and not (series.is_flow and self.calls.count):
                seen_s += tally.ok * (figure_s(tally.latency) or 0.0)
                expected_s += tally.ok * (figure_s(self.series[series]) or 0.0)
        return seen_s / expected_s if expected_s else 1.0

    def added_s(self, result: StepResult) -> float:
        """What load added to the mean latency."""
        return (self.slowdown(result) - 1) * (self.calls.mean_s or self.iteration_s)

    def chance(self, result: StepResult) -> float:
        """How far from 1 a slowdown may be by chance: two standard errors."""
        answers = sum(tally.ok for tally in result.series.values())
        return 2 * self.scatter * math.sqrt(1 / max(1, answers) + 1 / max(1, self.calls.count))


class Baseline:
    """It is pooled from the scouts that did not queue, and again from the light steps alone once those are known."""

    def __init__(self) -> None:
        self.latencies = Latencies()
        self.unqueued: list[StepResult] = []
        """The steps that those latencies come from."""
        self.warm_ups = 0
        """How often the server has been seen to get faster."""
        self._light: list[StepResult] = []

    def learn_from_scout(self, result: StepResult) -> None:
        # A test of the mean would leave out every step that had a rare slow call.
        if self._is_faster(result, 1.5):
            self._pool([result])
        elif self.latencies.typical_ratio(result) <= 1.05 + self.latencies.chance(result):
            self._pool([*self.unqueued, result])

    def learn_from_light(self, result: StepResult) -> None:
        self._is_faster(result, 1.12)
        self._light.append(result)
        now = Latencies.of_steps([result])
        # A heavier scout may have had a queue in front of a few calls, and an older one a colder server.
        earlier = [each for each in self.unqueued if calls_per_s(each) <= 1.4 * calls_per_s(result)]
        self._pool([*(each for each in earlier if now.typical_ratio(each) <= 1.1 + now.chance(each)), result])

    def _is_faster(self, result: StepResult, times: float) -> bool:
        light = self.latencies
        ratio = max(light.slowdown(result), light.typical_ratio(result))
        gained_s = (1 - ratio) * light.iteration_s
        is_faster = ratio < 1 / (times + light.chance(result)) and gained_s > NOTICEABLE_S and result.calls.ok >= 5
        self.warm_ups += is_faster
        return is_faster

    def _pool(self, results: list[StepResult]) -> None:
        self.unqueued, self.latencies = results, Latencies.of_steps(results)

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
