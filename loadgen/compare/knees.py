"""Comparing searches.

A knee's bracket is the resolution of one search, not its repeatability, so it is only a part of the noise.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import log, log1p

from loadgen.compare.change import RISK, Change, FigureTest, Metric, Thresholds, Verdict, unjudged
from loadgen.compare.noise import Estimate, Variance
from loadgen.strategy.base import Knee
from loadgen.summary.model import KneeSummary

CAPACITY = "capacity"
_ASSUMED_SD = 0.04
_UNITS = {"rate": "/s", "concurrency": "sessions", "agents": "agents"}


def knee_changes(
    base: Sequence[KneeSummary], new: Sequence[KneeSummary], least: Thresholds
) -> Iterator[FigureTest | Change]:
    before, after = ([run.knee for run in side if run.knee] for side in (base, new))
    if not before or not after:
        return
    if len({knee.over for knee in (*before, *after)}) > 1:
        overs = (f"over {side[0].over}" for side in (before, after))
        yield Change(CAPACITY, "knee", next(overs), next(overs), "not judged", True, note="different searches")
        return
    metric = Metric("knee", _UNITS[before[0].over], higher_is_worse=False)
    if any(not _reached(knee) for knee in (*before, *after)):
        yield _with_failures(before, after, metric)
        return
    estimates = ([_estimate(run, run.knee) for run in side if run.knee] for side in (base, new))
    test = FigureTest(CAPACITY, metric, next(estimates), next(estimates), main=True)
    bounds = [any(knee.outcome == "above_range" for knee in side) for side in (before, after)]
    if any(bounds):
        yield _with_bounds(test, least, *bounds)
    elif all(knee.rule == "throughput" for knee in (*before, *after)):
        change = unjudged(test.judge(least, RISK), "a faster server can level off with fewer sessions")
        yield replace(change, main=False)
    else:
        yield test
    if before[0].over != "rate" and not any(bounds):
        peaks = [[peak for peak in map(_peak_goodput, side) if peak] for side in (base, new)]
        if all(peaks):
            yield FigureTest(CAPACITY, Metric("peak goodput", "/s", False), peaks[0], peaks[1], main=True)


def _reached(knee: Knee) -> float:
    return knee.value or (knee.sustained or 0.0 if knee.outcome == "above_range" else 0.0)


def _estimate(run: KneeSummary, knee: Knee) -> Estimate:
    value, step = _reached(knee), run.headline_step
    bracket = log(max(knee.failed_at or value, value) / value) if knee.over == "rate" else log1p(1 / value)
    calls = step.offered if step else 0
    return Estimate(value, log(value), Variance(bracket**2 / 6 + (1 / calls if calls else 0)), assumed_sd=_ASSUMED_SD)


def _peak_goodput(run: KneeSummary) -> Estimate | None:
    best = max((step for step in run.steps if step.passed), key=lambda step: step.goodput or 0, default=None)
    if not best or not best.goodput or not best.ok:
        return None
    return Estimate(best.goodput, log(best.goodput), Variance(1 / best.ok), assumed_sd=_ASSUMED_SD)


def _with_failures(base: Sequence[Knee], new: Sequence[Knee], metric: Metric) -> Change:
    """Some search found no load that passed."""
    worst = [min(side, key=_reached) for side in (base, new)]
    shown = [metric.show(_reached(knee)) if _reached(knee) else knee.outcome.replace("_", " ") for knee in worst]
    verdict: Verdict = "worse" if _reached(worst[0]) else "better" if _reached(worst[1]) else "not judged"
    note = worst[1].reason if not _reached(worst[1]) else ""
    return Change(CAPACITY, "knee", shown[0], shown[1], verdict, main=True, note=note)


def _with_bounds(test: FigureTest, least: Thresholds, base_is_bound: bool, new_is_bound: bool) -> Change:
    """A search that passed its highest load shows only that the knee is higher still."""
    change = test.judge(least, RISK / 2)
    base, new = "over " * base_is_bound + change.base, "over " * new_is_bound + change.new
    change = replace(change, base=base, new=new, size="", interval="")
    if base_is_bound and new_is_bound:
        return replace(unjudged(change, "no knee up to load.max"), main=False)
    if change.verdict in (("worse",) if base_is_bound else ("better", "ok")):
        return change
    alarming = change.alarming and base_is_bound
    return replace(change, verdict="unclear", alarming=alarming, note="one side has no knee up to load.max: raise it")
