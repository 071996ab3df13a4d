"""The whole comparison: every change, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from loadgen.compare import pairs, settings
from loadgen.compare.change import RISK, Change, FigureTest, Thresholds, judge_all
from loadgen.compare.knees import knee_changes
from loadgen.compare.outcomes import leak_changes, probe_changes, tool_changes, verdict_changes
from loadgen.compare.sides import Side, common_kind
from loadgen.errors import ExitCode
from loadgen.report import words
from loadgen.text import some

Outcome = Literal["Regression", "Possible regression", "No regression", "Inconclusive", "Cannot compare"]

_NAMED = 3
_OPEN = ("unclear", "not judged")
_PAIRS = {
    "steady": pairs.stages,
    "stages": pairs.stages,
    "knee": pairs.below_both_knees,
    "matrix": pairs.cases,
}


@dataclass(frozen=True)
class Comparison:
    base: Side
    new: Side
    least: Thresholds
    outcome: Outcome
    reason: str
    changes: Sequence[Change] = ()
    warnings: Sequence[str] = ()
    shared: Sequence[pairs.Pair] = ()

    def exit_code(self, *, strict: bool = False) -> ExitCode:
        if self.outcome == "Regression":
            return ExitCode.FELL_SHORT
        passes = self.outcome == "No regression" or (self.outcome == "Inconclusive" and not strict)
        return ExitCode.OK if passes else ExitCode.INVALID

    @property
    def method(self) -> str:
        if all(change.subject == "probes" for change in self.changes):
            return ""
        least, repeated = self.least, len(self.base.runs) + len(self.new.runs) > 2
        noise = (
            "Noise is measured within and between the runs."
            if repeated
            else "Noise is measured within the two runs, plus an allowance for what differs between runs: give each "
            "side a folder of several runs to measure that too."
        )
        return (
            f"A figure is worse if it moved by {words.percent(least.share)} or more (p95 and p99: "
            f"{words.percent(least.tail_share)}; latency: also {words.number(least.ms)} ms; errors: "
            f"{least.error_share * 100:g} points) and its interval leaves out zero, with a {words.percent(RISK)} "
            f"risk shared among all figures. It is ok if its interval leaves out twice that change. {noise}"
        )


def compare(base: Side, new: Side, least: Thresholds) -> Comparison:
    """Raises CannotStart."""
    if invalid_reasons := [*base.invalid_reasons, *new.invalid_reasons]:
        return Comparison(base, new, least, "Cannot compare", invalid_reasons[0], warnings=invalid_reasons[1:])
    kind = common_kind(base, new)
    shared = list(_PAIRS[kind](base.runs, new.runs)) if kind in _PAIRS else []
    items: list[FigureTest | Change] = [
        *(verdict_changes(base.runs, new.runs) if kind in ("steady", "stages", "matrix") else ()),
        *leak_changes(base.runs, new.runs),
        *knee_changes(base.runs, new.runs, least),
        *(test for subject in shared for test in subject.tests(base.runs, new.runs)),
        *(tool_changes(base.runs, new.runs) if kind not in ("matrix", "probe") else ()),
        *probe_changes(base.runs, new.runs),
    ]
    changes, warnings = judge_all(items, least), list(settings.warnings(base, new))
    if kind == "knee" and not shared:
        warnings.append("The searches passed no load in common, so their latencies are not compared.")
    return Comparison(base, new, least, *_conclude(changes, least), changes, warnings, shared)


def _conclude(changes: Sequence[Change], least: Thresholds) -> tuple[Outcome, str]:
    if worse := [change for change in changes if change.verdict == "worse"]:
        return "Regression", _listed(worse)
    main = [change for change in changes if change.main]
    if all(change.verdict == "not judged" for change in main):
        why = next((change.note for change in (*main, *changes) if change.note), "the runs share no measurement")
        return "Cannot compare", f"Nothing could be judged: {why}."
    if alarming := [change for change in changes if change.alarming]:
        return "Possible regression", f"{_listed(alarming)} Repeat the runs, or make them longer, to tell."
    suspects = [change for change in changes if change.suspect or (change.main and change.verdict in _OPEN)]
    if suspects:
        advice = " Use several runs on each side, or longer ones." * any(change.interval for change in suspects)
        return "Inconclusive", f"The data is too thin to rule out a regression. {_listed(suspects)}{advice}"
    reason = "No probe's verdict got worse."
    if any(change.subject != "probes" for change in main):
        reason = f"Nothing got clearly worse, and a slowdown of {words.percent(2 * least.share)} overall is ruled out"
        floored = any(change.floored for change in main)
        reason += f" (or of {words.number(2 * least.ms)} ms, where that is more)." if floored else "."
    if better := [change for change in changes if change.verdict == "better"]:
        reason += f" Better: {_listed(better)}"
    if thin := sum(change.verdict in _OPEN for change in changes):
        reason += f" {thin} of the {len(changes)} figures could not be settled."
    return "No regression", reason


def _listed(changes: Sequence[Change]) -> str:
    def described(change: Change) -> str:
        detail = change.note or (change.interval if change.verdict == "unclear" else change.size)
        return f"{change.subject}, {change.figure}: {change.base} to {change.new}" + (f" ({detail})" if detail else "")

    ordered = sorted(changes, key=lambda change: (change.figure != "errors", not change.main))
    return some(list(map(described, ordered)), _NAMED, "; ") + "."
