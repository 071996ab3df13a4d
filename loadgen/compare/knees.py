"""Comparing searches: their safe loads, knees and peaks.

A knee's range is the resolution of one search, not its repeatability, so it is only a part of the noise.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import log, log1p

from loadgen.compare.change import RISK, Change, FigureTest, Item, Metric, Thresholds, Verdict, unjudged
from loadgen.compare.noise import Estimate, Variance
from loadgen.metrics import fmt
from loadgen.strategy.base import Knee
from loadgen.summary.model import KneeSummary, MatrixSummary

CAPACITY = "capacity"
_KNEE_SD, _PEAK_SD, _SAFE_SD, _PROMISE_SD = 0.04, 0.1, 0.15, 0.4
"""Assumed between runs. A peak may come from a short step, and one freeze can fail a hold and lower a safe load."""
_LIKE_HOLDS = 1.5
"""Holds within this ratio of each other measure the same thing."""
_UNITS = {"rate": "/s", "concurrency": "sessions", "agents": "agents"}

type Searches = Sequence[KneeSummary]


def search_changes(base: Searches, new: Searches, least: Thresholds, subject: str = CAPACITY) -> Iterator[Item]:
    before, after = ([run.knee for run in side if run.knee] for side in (base, new))
    if not before or not after:
        return
    if len({knee.over for knee in (*before, *after)}) > 1:
        overs = (f"over {side[0].over}" for side in (before, after))
        yield Change(subject, "knee", next(overs), next(overs), "not judged", True, note="different searches")
        return
    metric = Metric("knee", _UNITS[before[0].over], higher_is_worse=False)
    if any(not _reached(knee) for knee in (*before, *after)):
        yield _with_failures(subject, before, after, metric)
        return
    estimates = ([_estimate(run, run.knee) for run in side if run.knee] for side in (base, new))
    test = FigureTest(subject, metric, next(estimates), next(estimates), main=True)
    bounds = [any(knee.outcome == "above_range" for knee in side) for side in (before, after)]
    knee: Item = test
    if any(bounds):
        knee = _with_bounds(test, least, *bounds)
    elif all(knee.rule == "throughput" for knee in (*before, *after)):
        knee = replace(
            unjudged(test.judge(least, RISK), "a faster server can level off with fewer sessions"), main=False
        )
    # A safe load is a share of the knee, so it means as little as a knee that is not judged.
    items = [*_safe_load_changes(subject, base, new, metric.unit, judged=knee is test), knee]
    yield from (_allowing_for_holds(item, base, new, least) for item in items)
    closed_loop = before[0].over != "rate"
    peaks = [[peak for peak in map(_held_peak if closed_loop else _stored_peak, side) if peak] for side in (base, new)]
    if all(peaks) and not any(bounds):
        yield FigureTest(subject, Metric("peak goodput", "/s", False), peaks[0], peaks[1], main=closed_loop)


def setup_searches(runs: Sequence[MatrixSummary]) -> dict[str, list[KneeSummary]]:
    """The searches within matrices, by setup."""
    found = defaultdict(list)
    for run in runs:
        for setup in (setup for setup in run.setups if setup.knee):
            plan = {"load": run.plan.get("search"), "slo": run.plan.get("slo")}
            search = KneeSummary(
                status=run.status, steps=run.steps, plan=plan, knee=setup.knee, capacity=setup.capacity
            )
            found[setup.name].append(search)
    return found


def unlike_holds(base: Searches, new: Searches) -> str:
    """Says how the knees' holds differ, if they do."""
    before, after = _hold_s(base), _hold_s(new)
    if not before or not after or max(before, after) <= _LIKE_HOLDS * min(before, after):
        return ""
    return f"the knee was held for {fmt.duration(before)} in the base and {fmt.duration(after)} now"


def _hold_s(side: Searches) -> float:
    """0 if no knee was held."""
    holds = [step.seconds for run in side if run.knee and (step := run.step_at(run.knee.step))]
    return statistics.fmean(holds or [0])


def _allowing_for_holds(item: Item, base: Searches, new: Searches, least: Thresholds) -> Item:
    """A longer hold can only find a lower load. So only a change that goes against that is the server's."""
    if not (note := unlike_holds(base, new)):
        return item
    change = item.judge(least, RISK / 2) if isinstance(item, FigureTest) else item
    trusted = ("ok", "better") if _hold_s(new) > _hold_s(base) else ("worse",)
    if change.verdict in (*trusted, "not judged"):
        return change
    return replace(
        change, verdict="unclear", interval="", note=note, alarming=change.alarming or change.verdict == "worse"
    )


def _safe_load_changes(subject: str, base: Searches, new: Searches, unit: str, *, judged: bool) -> Iterator[Item]:
    metric = Metric("safe load", unit, higher_is_worse=False)
    before, after = ([run.safe for run in side if run.safe] for side in (base, new))
    if not before and not after:
        return
    was, now = (metric.show(statistics.fmean(safe.load for safe in side) if side else None) for side in (before, after))
    change = Change(subject, metric.name, was, now, "not judged")
    same_terms = all(base[0].plan.get(key) == new[0].plan.get(key) for key in ("load", "slo"))
    if any(run.capacity is None for run in (*base, *new)):
        yield replace(change, note="a run is from a release that measured no safe load")
    elif len(after) * len(base) < len(before) * len(new):
        why = next(run.capacity.unconfirmed for run in new if run.capacity and not run.safe)
        is_clear = same_terms and not after and len(before) == len(base)
        yield replace(
            change, verdict="worse" if is_clear else "unclear", alarming=not is_clear, note=f"no safe load: {why}"
        )
    elif not before:
        yield replace(change, verdict="better")
    elif not judged or base[0].plan.get("slo") != new[0].plan.get("slo"):
        yield replace(change, note="the objectives differ" if judged else "see the knee")
    else:
        loads = [[_exact(safe.load, _SAFE_SD) for safe in side] for side in (before, after)]
        yield FigureTest(subject, metric, loads[0], loads[1], doubt_fails=True)
        # A higher load may promise less.
        if max(safe.load for safe in after) <= 1.1 * max(safe.load for safe in before):
            promises = [[_exact(safe.p99_ms, _PROMISE_SD) for safe in side] for side in (before, after)]
            yield FigureTest(subject, Metric("promised p99", "ms", is_tail=True), promises[0], promises[1])


def _exact(value: float, assumed_sd: float) -> Estimate:
    return Estimate(value, log(value), Variance(), assumed_sd=assumed_sd)


def _reached(knee: Knee) -> float:
    return knee.value or (knee.sustained or 0.0 if knee.outcome == "above_range" else 0.0)


def _estimate(run: KneeSummary, knee: Knee) -> Estimate:
    value, step = _reached(knee), run.headline_step
    bracket = log(max(knee.failed_at or value, value) / value) if knee.over == "rate" else log1p(1 / value)
    # A range, which widens where the server's speed varies, is taken as uniform.
    variance = log(knee.high / knee.low) ** 2 / 12 if knee.low and knee.high and knee.over == "rate" else bracket**2 / 6
    sampling = 1 / step.offered if step and step.offered else 0
    return Estimate(value, log(value), Variance(variance + sampling), assumed_sd=_KNEE_SD)


def _stored_peak(run: KneeSummary) -> Estimate | None:
    return _exact(run.capacity.peak, _PEAK_SD) if run.capacity and run.capacity.peak else None


def _held_peak(run: KneeSummary) -> Estimate | None:
    """The most goodput in a long step that passed, which varies as little as a knee."""
    case, least_s = (hold.case, hold.seconds / 2) if (hold := run.headline_step) else ("", 0)
    passed = [step for step in run.steps if step.passed and step.case == case and step.seconds >= least_s]
    best = max(passed, key=lambda step: step.goodput or 0, default=None)
    if not best or not best.goodput or not best.ok:
        return None
    return Estimate(best.goodput, log(best.goodput), Variance(1 / best.ok), assumed_sd=_KNEE_SD)


def _with_failures(subject: str, base: Sequence[Knee], new: Sequence[Knee], metric: Metric) -> Change:
    """Some search found no load that passed."""
    worst = [min(side, key=_reached) for side in (base, new)]
    shown = [metric.show(_reached(knee)) if _reached(knee) else knee.outcome.replace("_", " ") for knee in worst]
    verdict: Verdict = "worse" if _reached(worst[0]) else "better" if _reached(worst[1]) else "not judged"
    note = worst[1].reason if not _reached(worst[1]) else ""
    return Change(subject, "knee", shown[0], shown[1], verdict, main=True, note=note)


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
