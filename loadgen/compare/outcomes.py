"""Changes that need no statistics: a run or a probe that now fails, a new leak, and a tool that is gone."""

from collections import Counter
from collections.abc import Iterator, Sequence

from loadgen.compare.change import Change, Verdict
from loadgen.compare.pairs import series_name
from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.probes.verdict import WORST_FIRST
from loadgen.summary.model import ProbedSummary, ProbeSummary, Summary

_LEAST_EXPECTED = 10
"""A tool that is expected to get this many calls gets none by chance once in 22,000 runs."""


def verdict_changes(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Change]:
    failed = [run for run in new if run.exit_code != ExitCode.OK]
    if not failed or any(run.exit_code != ExitCode.OK for run in base):
        return
    # A stricter objective, one bad run among several, or one stray failure does not show that the server changed.
    same_objectives = base[0].plan.get("slo") == new[0].plan.get("slo")
    is_clear = same_objectives and 2 * len(failed) > len(new) and not all(map(_failed_by_one_call, failed))
    now = "failed" if len(failed) == len(new) else f"{len(failed)} of {len(new)} failed"
    verdict: Verdict = "worse" if is_clear else "unclear"
    yield Change("the run", "verdict", "passed", now, verdict, note=failed[0].verdict, alarming=not is_clear)


def _failed_by_one_call(run: Summary) -> bool:
    missed = {each.metric for each in run.objectives if each.verdict == "fail"}
    return missed == {"errors"} and sum(step.not_ok for step in run.steps) == 1


def leak_changes(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Change]:
    for resource in ("memory", "descriptors"):
        before, after = ([it for run in side for it in run.growth if it.resource == resource] for side in (base, new))
        if not (leaks := [each for each in after if each.finding == "leak"]):
            continue
        pace = (fmt.size if resource == "memory" else fmt.number)(max(each.per_min for each in leaks))
        was = min((each.finding for each in before), key=("leak", "rising", "level").index, default=fmt.UNKNOWN)
        # A base that was too short, or was not sampled, may have leaked too.
        verdict: Verdict = "worse" if was == "level" else "ok" if was == "leak" else "unclear"
        note = f"it grows by {pace} a minute"
        yield Change("the server", resource, was, "leak", verdict, note=note, alarming=verdict == "unclear")


def tool_changes(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Change]:
    before, after = _calls(base), _calls(new)
    if not before or not after:
        return
    same_plan = base[0].plan.get("workload") == new[0].plan.get("workload")
    offered_before, offered_after = (set(side[0].target.workload) for side in (base, new))
    for name, calls in before.items():
        if name in after:
            continue
        expected = calls / before.total() * after.total()
        verdict: Verdict = "not judged"
        if not same_plan:
            note = "the workload was changed"
        elif expected >= _LEAST_EXPECTED or name in offered_before - offered_after:
            verdict, note = "worse", "gone, though the plan's workload is the same"
        else:
            note = "too rare to be picked in every run"
        yield Change(name, "calls", f"{calls:,}", "0", verdict, note=note)
    for name, calls in after.items():
        if name not in before:
            yield Change(name, "calls", "0", f"{calls:,}", "not judged", note="not called in the base")


def _calls(side: Sequence[Summary]) -> Counter[str]:
    calls: Counter[str] = Counter()
    for series in (series for run in side for step in run.steps for series in step.series):
        calls[series_name(series)] += series.offered
    return +calls


def probe_changes(base: Sequence[ProbedSummary], new: Sequence[ProbedSummary]) -> Iterator[Change]:
    before, after = _findings(base), _findings(new)
    for name in before | after:
        (was, _), (now, evidence) = (side.get(name, ("not_tested", "")) for side in (before, after))
        verdict: Verdict = "ok"
        if was == now == "not_tested":
            continue
        if now == "fail" and was != "fail":
            verdict = "unclear" if was == "not_tested" else "worse"
        elif was != now and now != "pass":
            verdict = "unclear" if was in ("pass", "fail") else "ok"
        elif was == "fail" != now:
            verdict = "better"
        was, now = (side.get(name, (fmt.UNKNOWN,))[0].replace("_", " ") for side in (before, after))
        note = evidence if verdict in ("worse", "unclear") else ""
        main = verdict == "unclear" or isinstance(base[0], ProbeSummary)
        yield Change("probes", name, was, now, verdict, main, note=note, alarming=(verdict, now) == ("unclear", "fail"))


def _findings(side: Sequence[ProbedSummary]) -> dict[str, tuple[str, str]]:
    """Each probe's worst verdict, with its evidence."""
    best_first = sorted((probe for run in side for probe in run.probes), key=lambda it: -WORST_FIRST.index(it.verdict))
    return {probe.with_setup_in_name().name: (probe.verdict, probe.evidence) for probe in best_first}
