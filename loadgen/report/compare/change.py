"""One figure on both sides, and the verdict on it.

It is worse only if the change both matters and is beyond chance. It is ok only if twice the least change that
matters is ruled out. Anything between is unclear.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp, log1p, pi, sin
from typing import Literal, NamedTuple

from loadgen.report import words
from loadgen.report.compare.noise import Reading, gap, level
from loadgen.report.compare.readings import angle

Verdict = Literal["worse", "better", "ok", "unclear", "not judged"]

RISK = 0.05
"""Of any false alarm in a whole comparison, at most. The main figures share half, and the rest the other half."""
_SHOWN_RISK = 0.05
"""At each end of the interval that is shown, and that rules a change out."""


@dataclass(frozen=True)
class Least:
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
        if value is None or self.unit == "%":
            return words.percent(value)
        return words.number(value) + ("" if self.unit in ("", "/s") else " ") + self.unit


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
    """Unclear, but it would be worse had it been the only figure asked about."""
    floored: bool = False
    """The least change in milliseconds applied, being the larger."""


@dataclass(frozen=True)
class Question:
    """Has this figure changed? The answer depends on how many others are asked."""

    subject: str
    metric: Metric
    base: Sequence[Reading]
    new: Sequence[Reading]
    main: bool = False

    def answer(self, least: Least, risk: float) -> Change:
        metric, found = self.metric, gap(self.base, self.new)
        base, new = self._value(self.base), self._value(self.new)
        sign, shown_margin = 1 if metric.higher_is_worse else -1, found.margin(_SHOWN_RISK)
        worsening, ends = sign * found.size, (found.size - shown_margin, found.size + shown_margin)
        share = least.tail_share if metric.is_tail else least.share
        floored = metric.unit == "ms" and least.ms > share * base
        if metric.unit == "%":
            matters = abs(new - base) >= least.error_share and (new - base) * worsening > 0
            ruled_out = level(self.base) + ends[1] < angle(base + 2 * least.error_share)
            low, high = (sin(min(max(level(self.base) + end, 0), pi / 2)) ** 2 - base for end in ends)
            size = f"{(new - base) * 100:+.2f} points" if new != base else "none"
            interval = f"{min(low, new - base) * 100:+.2f} to {max(high, new - base) * 100:+.2f}"
        else:
            share = least.ms / base if floored else share
            matters, ruled_out = abs(worsening) >= log1p(share), worsening + shown_margin < log1p(2 * share)
            size, interval = _ratio(found.size), " to ".join(map(_ratio, ends))
        verdict: Verdict = "ok" if ruled_out and not (matters and worsening > 0) else "unclear"
        note = ""
        if matters and abs(worsening) > found.margin(risk):
            verdict = "worse" if worsening > 0 else "better"
            if self._is_one_stall(worsening, least):
                verdict, note = "unclear" if worsening > 0 else "ok", "only in the worst moments of one run"
        shown = metric.show(base), metric.show(new)
        suspect = verdict == "unclear" and matters and worsening > found.margin(RISK / 2)
        return Change(self.subject, metric.name, *shown, verdict, self.main, size, interval, note, suspect, floored)

    def _value(self, side: Sequence[Reading]) -> float:
        return statistics.fmean(reading.value for reading in side) if self.metric.unit == "%" else exp(level(side))

    def _is_one_stall(self, worsening: float, least: Least) -> bool:
        """Any machine freezes now and then, and one freeze can set a run's whole tail."""
        base, new = ([reading.usual for reading in side if reading.usual is not None] for side in (self.base, self.new))
        if not base or not new or len(new if worsening > 0 else base) > 1:
            return False
        usual = statistics.fmean(new) - statistics.fmean(base)
        return (usual if worsening > 0 else -usual) < log1p(least.tail_share if self.metric.is_tail else 0) / 2


def answer_all(items: Sequence[Question | Change], least: Least) -> list[Change]:
    mains = [item.main for item in items if isinstance(item, Question)]
    asked = {main: mains.count(main) for main in (True, False)}
    return [item.answer(least, RISK / 2 / asked[item.main]) if isinstance(item, Question) else item for item in items]


def unjudged(change: Change, why: str) -> Change:
    return replace(change, verdict="not judged", interval="", note=why)


def _ratio(log_ratio: float) -> str:
    ratio = exp(min(log_ratio, 20))
    return f"x{words.number(ratio)}" if ratio >= 3 else f"{round((ratio - 1) * 100):+}%"
