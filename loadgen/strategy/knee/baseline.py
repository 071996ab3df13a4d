"""What a search has learned about the server, against which its next step is judged and sized."""

import math
from dataclasses import dataclass, field
from statistics import median

from loadgen.metrics.tally import Series, Tally
from loadgen.strategy.step import StepResult

RATE_LIMITED = "http_429"
LIGHT_CALLS = 100
MOST_BACKGROUND = 0.1
OVERLOADED_SHARE = 0.9


@dataclass
class Baseline:
    alone: dict[Series, Tally] = field(default_factory=dict)
    """The warm-up, one iteration at a time."""
    light: dict[Series, Tally] = field(default_factory=dict)
    """The first steps that passed, until they hold enough calls."""
    passed: dict[Series, Tally] = field(default_factory=dict)
    carried: dict[Series, float] = field(default_factory=dict)
    """The most answers a second in a step that passed."""
    ceiling: dict[Series, float] = field(default_factory=dict)
    """The most answers a second in a step that was sent far more, with room for chance."""
    has_limiter: bool = False
    _scatters: list[float] = field(default_factory=list)

    def learn_from_pass(self, result: StepResult) -> None:
        latency = result.calls.latency
        if len(self._scatters) < 5 and latency.count >= 10 and (mean_s := latency.mean_s):
            # Unlike a standard deviation, this is blind to a freeze. For exponential times the two are equal.
            self._scatters.append(((latency.percentile_s(90) or 0) - (latency.percentile_s(10) or 0)) / 2.2 / mean_s)
        for series, tally in result.series.items():
            self.passed.setdefault(series, Tally()).add(tally)
            if (light := self.light.setdefault(series, Tally())).ok < LIGHT_CALLS:
                light.add(tally)
            self.carried[series] = max(self.carried.get(series, 0.0), _answers_per_s(result, series))

    def learn_from_failure(self, result: StepResult) -> None:
        for series, tally in result.series.items():
            self.has_limiter |= tally.errors.get(RATE_LIMITED, 0) > 0.05 * tally.offered
            if 0 < (answers := result.ended.get(series, 0)) < OVERLOADED_SHARE * tally.sent:
                at_most = _answers_per_s(result, series) * (1 + min(1.0, self.scatter) / math.sqrt(answers))
                self.ceiling[series] = max(self.ceiling.get(series, 0.0), at_most)

    def is_over_ceiling(self, series: Series, per_s: float) -> bool:
        """A ceiling that a passing step has broken came of a collapse or a freeze, and says nothing."""
        return per_s > self.ceiling.get(series, math.inf) >= 0.97 * self.carried.get(series, 0.0)

    def background(self, series: Series, doubt: float = 0.0) -> float:
        """The share of errors that load did not cause, plus `doubt` times the uncertainty of so few calls."""
        seen = [tally for tally in (self.passed.get(series), self.alone.get(series)) if tally]
        errors = sum(tally.failed + tally.timed_out - tally.errors.get(RATE_LIMITED, 0) for tally in seen)
        calls = max(1, sum(tally.offered for tally in seen))
        return min(MOST_BACKGROUND, (errors + doubt * (math.sqrt(errors) + 1)) / calls)

    @property
    def slowest_s(self) -> float:
        """The light-load mean of the slowest tool or flow."""
        return max((tally.latency.mean_s or 0.0 for tally in self._unloaded().values()), default=0.0)

    @property
    def iteration_s(self) -> float:
        """The light-load mean of an iteration. Where flows and single calls are mixed, it errs on the long side."""
        mix, means_s = self.passed or self.alone, [0.0]
        for flows in (False, True):
            parts = [
                (mix[series].ok, tally.latency.mean_s or 0.0)
                for series, tally in self._unloaded().items()
                if series.is_flow == flows and series in mix
            ]
            if total := sum(ok for ok, _ in parts):
                means_s.append(sum(ok * mean_s for ok, mean_s in parts) / total)
        return max(means_s)

    @property
    def scatter(self) -> float:
        """How much light-load latency varies, as a share of its mean."""
        return median(self._scatters) if self._scatters else 1.0

    @property
    def rarest_share(self) -> float:
        counts = [tally.offered for tally in self.passed.values() if tally.offered]
        return min(counts) / sum(counts) if counts else 1.0

    def _unloaded(self) -> dict[Series, Tally]:
        return self.alone | {series: tally for series, tally in self.light.items() if tally.ok}


def _answers_per_s(result: StepResult, series: Series) -> float:
    return result.ended.get(series, 0) / result.seconds if result.seconds else 0.0
