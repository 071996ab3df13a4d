"""What a probe concludes, and what a run of them adds up to."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from loadgen.errors import ExitCode
from loadgen.summary.model import ProbeFinding, ProbeVerdict
from loadgen.text import some

_NAMED = 6
SHEDDING = (429, 503)
"""The HTTP statuses of a server that refuses load on purpose."""
WORST_FIRST: tuple[ProbeVerdict, ...] = ("fail", "not_tested", "info", "pass", "not_applicable")


class Verdict(NamedTuple):
    verdict: ProbeVerdict
    evidence: str


class NotTested(Exception):
    """The probe applies, but has no sound evidence. The message says why."""


class Blocked(NotTested):
    """The server failed an ordinary request that the probe relies on, so the probe run cannot pass."""


class NotApplicable(Exception):
    """The target has nothing of the kind. The message says why."""


def worst(by_label: Iterable[tuple[str, Verdict]]) -> Verdict:
    """One verdict for several trials, with the evidence of each."""
    trials = list(by_label)
    verdict = min((trial.verdict for _, trial in trials), key=WORST_FIRST.index)
    if len({trial.evidence for _, trial in trials}) == 1:
        return Verdict(verdict, trials[0][1].evidence)
    return Verdict(verdict, " ".join(f"{label}: {trial.evidence}" for label, trial in trials))


def conclusion(findings: Sequence[ProbeFinding], required: Collection[str]) -> tuple[ExitCode, str]:
    """`required` names the probes whose not being tested leaves the run without a result."""
    counts = Counter(finding.verdict for finding in findings)
    tally = f"{counts['pass']} passed, {counts['info']} for information, {counts['not_tested']} not tested."
    if failed := ", ".join(each.name for each in findings if each.verdict == "fail"):
        return ExitCode.FELL_SHORT, f"{counts['fail']} failed: {failed}. {tally}"
    if missing := [each for each in findings if each.verdict == "not_tested" and each.name in required]:
        names = some([each.name for each in missing], _NAMED)
        return ExitCode.INVALID, f"No valid result: {names} could not be tested. {missing[0].evidence} {tally}"
    if not counts["pass"] + counts["info"]:
        return ExitCode.INVALID, "No valid result: nothing was tested."
    return ExitCode.OK, f"No probe failed. {tally}"
