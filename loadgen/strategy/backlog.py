"""Whether an open loop left the server with a backlog that was still growing, or had not drained, at its end.

Slow calls that are merely on their way, a pause that is caught up, and a queue that comes and goes are no backlog.
"""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from loadgen.metrics import fmt
from loadgen.metrics.growth import PARTS, Samples, after, steady_rise
from loadgen.metrics.tally import Series
from loadgen.strategy import wording
from loadgen.strategy.base import WHOLE_RUN, Objective
from loadgen.strategy.step import StepResult

BACKLOG_SHARE = 0.03
SLOWDOWN = 3
SLACK_S = 0.01
"""Latency beyond SLOWDOWN times the usual, plus this, shows a queue."""
FEWEST_WAITING = 5
EVEN_PACE_SHARE = 0.3
LEAST_WAIT_RISE = 0.02
"""In seconds a second, which is also how far the load is above the capacity."""
SWAMPED_SHARE = 0.7
GLARING_SHARE = 0.25


class Backlog(NamedTuple):
    per_s: float
    evidence: str


def backlog_objective(history: Sequence[StepResult]) -> Iterator[Objective]:
    """Only the end counts, since a stage may overload on purpose. A server that kept up gets no objective."""
    last = history[-1]
    if found := growing(last) or _left_over(history):
        yield Objective(WHOLE_RUN, "backlog", "/s", 0, found.per_s, "fail", found.evidence)
    elif short := _unexplained(last):
        detail = f"{short}, and {fmt.duration(last.seconds)} is too short to tell whether a backlog was growing"
        yield Objective(WHOLE_RUN, "backlog", "/s", 0, None, "no_data", detail)


def _unexplained(result: StepResult) -> str | None:
    """Answers fell short in a window so brief, or with calls so slow, that those on their way could account for it."""
    in_flight = result.trends.in_flight
    if len(in_flight) < 3:
        return shortfall(result, GLARING_SHARE)
    if len(in_flight) <= PARTS or wording.has_flows([result]):
        return None
    chance = _by_chance(result.step.load * result.seconds, in_flight)
    return shortfall(result) if steady_rise(in_flight, 2 * EVEN_PACE_SHARE) > chance else None


def unanswered(result: StepResult, series: Series, spare: float = 0.0) -> str | None:
    sent, answered = result.series[series].sent, result.ended.get(series, 0)
    if sent - answered <= spare + max(BACKLOG_SHARE * sent, math.sqrt(sent)):
        return None
    return f"`{series.label}` answered only {answered / sent:.0%} of what was sent"


def shortfall(result: StepResult, spare_share: float = 0.0) -> str | None:
    """Describes a call or flow that got far fewer answers within the window than it sent."""
    if result.step.mode != "rate":
        return None
    for series, tally in result.series.items():
        # If the warm-up was shorter than the quickest call, the window's first moments could hold no answer.
        filling_s = max(0.0, tally.latency.min_s - result.step.warmup_s) if tally.ok else 0.0
        filling = tally.sent * filling_s / result.seconds if result.seconds else tally.sent
        if short := unanswered(result, series, spare=filling + spare_share * tally.sent):
            return short
    return None


def growing(result: StepResult) -> Backlog | None:
    if result.step.mode != "rate" or not result.seconds:
        return None
    return _waits_lengthen(result) or _in_flight_climbs(result)


def _waits_lengthen(result: StepResult) -> Backlog | None:
    """A tool's answers fell behind, and even its quickest came later and later, as they do behind a queue."""
    for series, samples in result.trends.quickest_s.items():
        if series not in result.series or not unanswered(result, series):
            continue
        tally, (last_at_s, last_s) = result.series[series], samples[-1]
        behind = tally.sent - result.ended.get(series, 0)
        # A slow tool's first answers are its quickest too, but they stay among the quickest of the whole window.
        # So do a swamped server's, which have waited nearly since the load began.
        swamped = len(samples) > PARTS and last_s > SWAMPED_SHARE * (result.step.warmup_s + last_at_s)
        if last_s <= (tally.latency.percentile_s(25 if len(samples) > PARTS else 40) or 0.0) and not swamped:
            continue
        for tail in _tails(samples):
            seconds, rise_s = tail[-1][0] - tail[0][0], steady_rise(tail, EVEN_PACE_SHARE)
            first_s = tail[0][1]
            # A queue grows by no more than a second each second. A leap is a slow tool's own scatter.
            if (
                behind > _by_chance(tally.sent, tail)
                and max(LEAST_WAIT_RISE * seconds, first_s / 2) < rise_s <= seconds
            ):
                return Backlog(
                    behind / result.seconds,
                    f"the server did not keep up: `{series.label}` fell {fmt.counted(behind, 'call')} behind, and "
                    f"its quickest answers slowed from {fmt.duration(first_s)} to {fmt.duration(last_s)}",
                )
    return None


def _in_flight_climbs(result: StepResult) -> Backlog | None:
    """This also sees a slight overload, and one replica of several falling behind."""
    if result.step.ramp_from not in (None, result.step.load):
        return None
    # Until the slowest call or flow has had time to end, more and more are in flight on any server.
    filled_s = max((tally.latency.max_s for tally in result.series.values()), default=0.0) - result.step.warmup_s
    iterations = result.step.load * result.seconds
    for tail in _tails(after(result.trends.in_flight, filled_s), whole=filled_s < result.seconds / 2):
        (start_s, first), (end_s, last) = tail[0], tail[-1]
        chance = max(_by_chance(iterations, tail), 5 * math.sqrt(fmean(level for _, level in result.trends.in_flight)))
        if (rise := steady_rise(tail, EVEN_PACE_SHARE)) > chance:
            return Backlog(
                rise / (end_s - start_s),
                f"the server did not keep up: its backlog grew steadily from {first:,.0f} to {last:,.0f} in flight",
            )
    return None


def _by_chance(sent: float, samples: Samples) -> float:
    """How far a busy queue wanders. The fewer the samples, the sooner that looks like a trend."""
    return max(FEWEST_WAITING, math.sqrt(sent) * max(0.5, 3 / math.sqrt(len(samples))))


def _tails(samples: Samples, *, whole: bool = True) -> Iterator[Samples]:
    """All of them, their last half, its last half and so on, since a server may give way late."""
    if whole and len(samples) >= 3:
        yield samples
    while len(samples := samples[len(samples) // 2 :]) > PARTS:
        yield samples


def _left_over(history: Sequence[StepResult]) -> Backlog | None:
    """An earlier stage's backlog, with calls still waiting behind it at the end."""
    last = history[-1]
    overload = next((result for result in reversed(history[:-1]) if growing(result)), None)
    if not overload or not last.trends.in_flight:
        return None
    slices = [tally.latency for result in history for _, tally in result.timeline if tally.ok]
    if not slices:
        return None
    slowest_s = max(tally.latency.min_s for result in history for tally in result.series.values() if tally.ok)
    usual_s, waiting = slices[0].mean_s or 0.0, last.trends.in_flight[-1][1]
    if waiting < FEWEST_WAITING + SLOWDOWN * last.step.load * max(usual_s, min(slowest_s, slices[0].max_s)):
        return None
    if (slices[-1].percentile_s(50) or 0.0) <= SLOWDOWN * usual_s + SLACK_S:
        return None
    return Backlog(
        waiting / sum(result.seconds for result in history),
        f"the backlog from {overload.step.purpose} had not drained by the end, with {waiting:,.0f} still in flight",
    )
