"""The whole comparison: every change, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from loadgen.compare import differences, subjects
from loadgen.compare.change import RISK, Change, Least, Question, answer_all
from loadgen.compare.knees import knee_changes
from loadgen.compare.presence import leak_changes, probe_changes, tool_changes, verdict_changes
from loadgen.compare.sides import Side, common_kind
from loadgen.errors import ExitCode
from loadgen.report import words
from loadgen.text import some

Outcome = Literal["Regression", "Possible regression", "No regression", "Inconclusive", "Cannot compare"]

_NAMED = 3
_OPEN = ("unclear", "not judged")
_SUBJECTS = {
    "steady": subjects.stages,
    "stages": subjects.stages,
    "knee": subjects.below_both_knees,
    "matrix": subjects.cases,
}


@dataclass(frozen=True)
class Comparison:
    base: Side
    new: Side
    least: Least
    outcome: Outcome
    reason: str
    changes: Sequence[Change] = ()
    warnings: Sequence[str] = ()
    shared: Sequence[subjects.Subject] = ()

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


def compare(base: Side, new: Side, least: Least) -> Comparison:
    """Raises CannotStart."""
    if refusals := [*base.refusals, *new.refusals]:
        return Comparison(base, new, least, "Cannot compare", refusals[0], warnings=refusals[1:])
    kind = common_kind(base, new)
    shared = list(_SUBJECTS[kind](base.runs, new.runs)) if kind in _SUBJECTS else []
    items: list[Question | Change] = [
        *(verdict_changes(base.runs, new.runs) if kind in ("steady", "stages", "matrix") else ()),
        *leak_changes(base.runs, new.runs),
        *knee_changes(base.runs, new.runs, least),
        *(question for subject in shared for question in subject.questions(base.runs, new.runs)),
        *(tool_changes(base.runs, new.runs) if kind not in ("matrix", "probe") else ()),
        *probe_changes(base.runs, new.runs),
    ]
    changes, warnings = answer_all(items, least), list(differences.warnings(base, new))
    if kind == "knee" and not shared:
        warnings.append("The searches passed no load in common, so their latencies are not compared.")
    return Comparison(base, new, least, *_conclude(changes, least), changes, warnings, shared)


def _conclude(changes: Sequence[Change], least: Least) -> tuple[Outcome, str]:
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
        advice = (
            " Use several runs on each side, or longer ones." if any(change.interval for change in suspects) else ""
        )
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
    named = [
        f"{change.subject}, {change.figure}: {change.base} to {change.new}"
        + (
            f" ({detail})"
            if (detail := change.note or (change.interval if change.verdict == "unclear" else change.size))
            else ""
        )
        for change in sorted(changes, key=lambda change: (change.figure != "errors", not change.main))
    ]
    return some(named, _NAMED, "; ") + "."
