"""The search for the highest load that passes: double it, close in, fail twice above, and hold below."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from loadgen.strategy.base import KneeOutcome
from loadgen.strategy.knee.trials import HOLD, NARROW, REPEAT, SCOUT, Trial, Trials
from loadgen.strategy.step import Mode

WIDTH = 1.05
SATURATED_SHARE = 0.97
"""A step that got less than this share of its load through shows the capacity, of which this share is tried."""
CLEAR_SHARE = 0.85


class Probe(NamedTuple):
    load: float
    purpose: str


class Finding(NamedTuple):
    outcome: KneeOutcome
    best: Trial | None = None
    """The step whose figures stand for the result."""
    failure: Trial | None = None
    """The step that shows why more load is no use."""


@dataclass(frozen=True)
class Scale:
    """The loads that a search may offer."""

    mode: Mode
    first: float
    most: float
    unhindered_per_s: float | None = None
    """The calls that one agent makes of an idle server, where the plan tells."""

    @property
    def least(self) -> float:
        return self.first / 8.1 if self.mode == "rate" else 1

    def snap(self, load: float) -> float:
        """Whole sessions, or a rate of three significant digits."""
        return min(self.most, float(f"{load:.3g}") if self.mode == "rate" else max(1, round(load)))

    def between(self, low: float, high: float, guess: float | None) -> float | None:
        """The next load to try, or None once the two are close. It moves away from a wrong guess in growing strides."""
        # The margin is for loads that were 5% apart before they were rounded.
        if high / low <= WIDTH * 1.006 or (self.mode != "rate" and high - low <= 1):
            return None
        load = middle = math.sqrt(low * high)
        if guess is not None and high / low > WIDTH**2:
            if guess < low * 1.02:
                load = min(middle, low * max(WIDTH, low / guess))
            elif guess > high / 1.02:
                load = max(middle, high / max(WIDTH, guess / high))
            else:
                load = guess
        return self.snap(load) if self.mode == "rate" else min(max(round(load), low + 1), high - 1)


def highest_passing(trials: Trials, scale: Scale) -> Probe | Finding:
    standing = trials.standing()
    if not standing:
        return Probe(scale.snap(scale.first), SCOUT)
    high = next((trial for trial in standing if not trial.passed), None)
    if high is None:
        top = standing[-1]
        if top.load < scale.most:
            return Probe(scale.snap(2 * top.load), SCOUT)
        return Finding("above_range", top) if top.purpose == HOLD else Probe(top.load, HOLD)

    confirmed = trials.confirmed(high)
    if not confirmed and _repeat_at_once(trials, high):
        return _again(trials, high)

    if high.failed_by_errors and not high.rate_limited and (move := _errors_at_any_load(trials, scale, high)):
        return move

    guess = _guess(trials, scale)
    passes = [trial for trial in standing if trial.load < high.load]
    if guess and high.rate_limited:
        # A short step above the limit passes for as long as the limiter's burst lasts.
        passes = [trial for trial in passes if trial.purpose != SCOUT or trial.load <= guess] or passes
    if not passes:
        return _descend(scale, high, confirmed)

    low = passes[-1]
    if guess and high.rate_limited and low.load < (over := scale.snap(guess * WIDTH)) < high.load / 1.02:
        # From above and at length: any step under the limit would refill the bucket for the next to live on.
        return Probe(over, HOLD)
    if (load := scale.between(low.load, high.load, guess)) is not None:
        return Probe(load, NARROW)
    # The failure comes first, so that the hold begins with a rate limiter's bucket empty.
    if not confirmed:
        return _again(trials, high)
    if high.generators_fault:
        return Finding("generator_limited", low, high)
    if low.purpose != HOLD:
        return Probe(low.load, HOLD)
    return Finding("rate_limited" if high.rate_limited else "found", low, high)


def _descend(scale: Scale, high: Trial, confirmed: bool) -> Probe | Finding:
    if (lower := scale.snap(high.load / 2)) >= scale.least and lower < high.load:
        return Probe(lower, SCOUT)
    if not confirmed:
        return Probe(high.load, SCOUT)
    return Finding("generator_limited" if high.generators_fault else "below_range", None, high)


def _errors_at_any_load(trials: Trials, scale: Scale, high: Trial) -> Probe | Finding | None:
    """A light scout has so few calls that it can pass by luck, and the search would then find a knee in the luck."""
    if high.purpose == HOLD and high.load <= scale.first:
        # Errors that come of overload leave goodput level. These leave it in step with the load.
        heavier = [trial for trial in trials.all if trial.failed_by_errors and trial.load >= 1.9 * high.load]
        if any(trial.goodput > 1.5 * high.goodput for trial in heavier):
            return Finding("below_range", None, high)
    passes = [trial for trial in trials.standing() if trial.load < high.load]
    errors_expected = sum(trial.result.calls.offered for trial in passes) * (high.result.calls.error_share or 0.0)
    light = scale.snap(max(scale.least, min(scale.first, high.load / 2)))
    if passes and errors_expected < 5 and light < high.load and all(trial.purpose != HOLD for trial in passes):
        return Probe(light, HOLD)
    return None


def _again(trials: Trials, failure: Trial) -> Probe:
    """A short step must not overrule a hold."""
    held = any(trial.purpose == HOLD for trial in trials.at(failure.load))
    return Probe(failure.load, HOLD if held else REPEAT)


def _repeat_at_once(trials: Trials, failure: Trial) -> bool:
    """One freeze is enough to spoil a scout, and a limiter's bucket is empty only now."""
    if failure.purpose != SCOUT:
        return failure.purpose == HOLD and failure.rate_limited
    return failure.generators_fault or _share_served(trials, failure) > CLEAR_SHARE


def _guess(trials: Trials, scale: Scale) -> float | None:
    """Where the knee should be: just under what the mildest overload got through, or else by a hold that failed."""
    standing = trials.standing()
    failures = [trial for trial in standing if not trial.passed]
    for trial in failures:
        if trial.result.step.mode == "rate" and 0 < (served := _share_served(trials, trial)) < SATURATED_SHARE:
            guess = SATURATED_SHARE * served * trial.load
            # A server that collapses gets less through than it has been seen to carry.
            if trial.rate_limited or not any(each.passed and each.load > 1.15 * guess for each in standing):
                return guess
    filled = scale.unhindered_per_s and max(trial.goodput for trial in standing) / scale.unhindered_per_s
    return max((trial.load for trial in failures if trial.purpose == HOLD), default=filled or None)


def _share_served(trials: Trials, trial: Trial) -> float:
    """Of the tool that gave way if it had calls enough to tell, else of all. Background errors count as served."""
    result = trial.result
    chosen = [
        series
        for series, tally in result.series.items()
        if series.label == trial.judgement.culprit and tally.offered >= 25
    ] or list(result.series)
    expected = sum(result.series[series].offered * (1 - trials.baseline.background(series)) for series in chosen)
    return sum(result.ended_ok.get(series, 0) for series in chosen) / expected if expected else 0.0
