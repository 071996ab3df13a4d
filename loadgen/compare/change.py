"""One figure on both sides, and the verdict on it.

It is worse if the change matters and its interval leaves out zero. It is ok if the interval leaves out twice the
least change that matters. Anything between is unclear. The interval shown is the one that decides.
"""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, log1p, pi, sin
from typing import Literal, NamedTuple

from loadgen.compare.noise import Estimate, difference, level
from loadgen.metrics import fmt

Verdict = Literal["worse", "better", "ok", "unclear", "not judged"]

RISK = 0.05
"""The highest chance of any false alarm in a comparison. The main figures share half, and the rest the other half."""
_ERRORS_RISK = 0.02
"""The part of that other half that goes to errors, if there were any: a handful of them is already evidence."""
_MISS_RISK = 0.05
"""The chance that the truth lies beyond an interval's worse end."""


@dataclass(frozen=True)
class Thresholds:
    """The least changes that matter."""

    share: float = 0.10
    tail_share: float = 0.25
    ms: float = 1.0
    error_share: float = 0.005


class Metric(NamedTuple):
    name: str
    unit: str
    """"%" for a share of calls. The others are compared as ratios."""
    higher_is_worse: bool = True
    is_tail: bool = False

    def show(self, value: float | None) -> str:
        return fmt.percent(value) if self.unit == "%" else fmt.with_unit(value, self.unit)


@dataclass(frozen=True)
class Change:
    subject: str
    figure: str
    base: str
    new: str
    verdict: Verdict
    main: bool = False
    """The comparison is inconclusive if this is."""
    size: str = ""
    interval: str = ""
    note: str = ""
    suspect: bool = False
    """Unclear, but it would be worse had it been the only figure tested."""
    alarming: bool = False
    """Unclear, but too bad to pass without better data."""
    floored: bool = False
    """The least change in milliseconds applied, being the larger."""


@dataclass(frozen=True)
class FigureTest:
    """A significance test of one figure. Its risk depends on how many others are tested."""

    subject: str
    metric: Metric
    base: Sequence[Estimate]
    new: Sequence[Estimate]
    main: bool = False
    cause: str = ""
    """The note to show if the figure is worse."""
    can_alarm: bool = True
    """False where no outcome could be beyond chance, so that it takes no share of the risk."""
    doubt_fails: bool = False
    """Though it is not a main figure, a large change that is unclear does not pass."""

    def judge(self, least: Thresholds, risk: float) -> Change:
        metric, found = self.metric, difference(self.base, self.new)
        base, new = self._value(self.base), self._value(self.new)
        sign = 1 if metric.higher_is_worse else -1
        worsening, alarm_margin, miss_margin = sign * found.size, found.margin(risk), found.margin(_MISS_RISK)
        ends = sorted((found.size - sign * alarm_margin, found.size + sign * miss_margin))
        share = least.tail_share if metric.is_tail else least.share
        floored = metric.unit == "ms" and least.ms > share * base
        if metric.unit == "%":
            matters = self.can_alarm and abs(new - base) >= least.error_share and (new - base) * worsening > 0
            low, high = (_share(level(self.base) + end) - _share(level(self.base)) for end in ends)
            low, high = max(min(low, new - base), -base), max(high, new - base)
            ruled_out, large = high < 2 * least.error_share, False
            size = f"{(new - base) * 100:+.2f} points" if new != base else "none"
            interval = f"{low * 100:+z.2f} to {high * 100:+.2f}"
        else:
            share = least.ms / base if floored else share
            matters, ruled_out = abs(worsening) >= log1p(share), worsening + miss_margin < log1p(2 * share)
            large = worsening >= log1p(2 * share)
            size, interval = _ratio(found.size), " to ".join(map(_ratio, ends))
        verdict: Verdict = "ok" if ruled_out and not (matters and worsening > 0) else "unclear"
        note = ""
        if matters and abs(worsening) > alarm_margin:
            verdict, note = ("worse", self.cause) if worsening > 0 else ("better", "")
            if self._is_one_stall(worsening, least):
                # The interval assumes no stall, so it does not hold.
                verdict, interval = "unclear" if worsening > 0 else "ok", ""
                note = "only in the worst moments of one run"
        shown = metric.show(base), metric.show(new)
        suspect = verdict == "unclear" and matters and worsening > found.margin(RISK / 2)
        alarming = verdict == "unclear" and (self.main or self.doubt_fails) and large
        return Change(
            self.subject, metric.name, *shown, verdict, self.main, size, interval, note, suspect, alarming, floored
        )

    def _value(self, side: Sequence[Estimate]) -> float:
        return statistics.fmean(estimate.value for estimate in side) if self.metric.unit == "%" else exp(level(side))

    def _is_one_stall(self, worsening: float, least: Thresholds) -> bool:
        """Any machine freezes now and then, and one freeze can set a run's whole tail."""
        base, new = (
            [estimate.usual for estimate in side if estimate.usual is not None] for side in (self.base, self.new)
        )
        if not base or not new or len(new if worsening > 0 else base) > 1:
            return False
        usual = statistics.fmean(new) - statistics.fmean(base)
        return (usual if worsening > 0 else -usual) < log1p(least.tail_share if self.metric.is_tail else 0) / 2


type Item = FigureTest | Change


def judge_all(items: Sequence[Item], least: Thresholds) -> list[Change]:
    def group(test: FigureTest) -> str:
        return "main" if test.main else "errors" if test.metric.unit == "%" else "rest"

    counts = Counter(group(item) for item in items if isinstance(item, FigureTest) and item.can_alarm)
    risks = {"main": RISK / 2, "errors": _ERRORS_RISK, "rest": RISK / 2 - (_ERRORS_RISK if counts["errors"] else 0)}
    return [
        item.judge(least, risks[group(item)] / (counts[group(item)] or 1)) if isinstance(item, FigureTest) else item
        for item in items
    ]


def unjudged(change: Change, why: str) -> Change:
    return replace(change, verdict="not judged", interval="", note=why, suspect=False, alarming=False)


def _share(arcsine: float) -> float:
    return sin(min(max(arcsine, 0), pi / 2)) ** 2


def _ratio(log_ratio: float) -> str:
    ratio = exp(min(log_ratio, 20))
    return f"x{fmt.number(ratio)}" if ratio >= 3 else f"{round((ratio - 1) * 100):+}%"
