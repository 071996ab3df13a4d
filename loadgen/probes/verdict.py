"""What a probe concludes."""

from collections.abc import Iterable
from typing import NamedTuple

from loadgen.summary.model import ProbeVerdict

_WORST_FIRST: tuple[ProbeVerdict, ...] = ("fail", "not_tested", "info", "pass", "not_applicable")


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
    verdict = min((trial.verdict for _, trial in trials), key=_WORST_FIRST.index)
    if len({trial.evidence for _, trial in trials}) == 1:
        return Verdict(verdict, trials[0][1].evidence)
    return Verdict(verdict, " ".join(f"{label}: {trial.evidence}" for label, trial in trials))
