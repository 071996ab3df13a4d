"""The whole comparison: every change, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from loadgen.compare import pairs, settings
from loadgen.compare.change import RISK, Change, Item, Thresholds, judge_all
from loadgen.compare.knees import search_changes, setup_searches, unlike_holds
from loadgen.compare.outcomes import leak_changes, probe_changes, tool_changes, verdict_changes
from loadgen.compare.sides import Side, require_one_kind
from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.summary.model import KneeSummary, MatrixSummary, ProbedSummary, StagesSummary, SteadySummary
from loadgen.text import some

Outcome = Literal["Regression", "Possible regression", "No regression", "Inconclusive", "Cannot compare"]

_NAMED = 3
_OPEN = ("unclear", "not judged")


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
            f"A figure is worse if it moved by {fmt.percent(least.share)} or more (p95 and p99: "
            f"{fmt.percent(least.tail_share)}; latency: also {fmt.number(least.ms)} ms; errors: "
            f"{least.error_share * 100:g} points) and its interval leaves out zero, with a {fmt.percent(RISK)} "
            f"risk shared among all figures. It is ok if its interval leaves out twice that change. {noise}"
        )


def compare(base: Side, new: Side, least: Thresholds) -> Comparison:
    """Raises CannotStart."""
    if invalid_reasons := [*base.invalid_reasons, *new.invalid_reasons]:
        return Comparison(base, new, least, "Cannot compare", invalid_reasons[0], warnings=invalid_reasons[1:])
    require_one_kind(base, new)
    shared: list[pairs.Pair] = []
    items: list[Item] = [*leak_changes(base.runs, new.runs)]
    warnings = list(settings.warnings(base, new))
    match base.runs[0]:
        case SteadySummary() | StagesSummary():
            shared += pairs.stages(base.runs, new.runs)
            items += [*verdict_changes(base.runs, new.runs), *tool_changes(base.runs, new.runs)]
        case KneeSummary():
            searches = base.of(KneeSummary), new.of(KneeSummary)
            shared += pairs.below_both_knees(*searches)
            items += [*search_changes(*searches, least), *tool_changes(*searches)]
            warnings += ["The searches passed no load in common, so their latencies are not compared."] * (not shared)
            if holds := unlike_holds(*searches):
                warnings.append(
                    f"These knees are not the same measure: {holds}, and a longer hold can find a lower one."
                )
        case MatrixSummary():
            before, after = (setup_searches(side.of(MatrixSummary)) for side in (base, new))
            for setup in (setup for setup in before if setup in after):
                items += search_changes(before[setup], after[setup], least, f"{setup}: capacity")
            shared += pairs.cases(base.of(MatrixSummary), new.of(MatrixSummary))
            items += verdict_changes(base.runs, new.runs)
    items += [test for pair in shared for test in pair.tests(base.runs, new.runs)]
    changes = judge_all([*items, *probe_changes(base.of(ProbedSummary), new.of(ProbedSummary))], least)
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
        reason = f"Nothing got clearly worse, and a slowdown of {fmt.percent(2 * least.share)} overall is ruled out"
        floored = any(change.floored for change in main)
        reason += f" (or of {fmt.number(2 * least.ms)} ms, where that is more)." if floored else "."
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
