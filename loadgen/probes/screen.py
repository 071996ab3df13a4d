"""The findings in a terminal, and what they add up to."""

from collections import Counter
from collections.abc import Collection, Sequence

from loadgen.errors import ExitCode
from loadgen.report.layout import wrapped
from loadgen.summary.model import ProbeFinding
from loadgen.text import some

_NAMED = 6
_SHOWN_AS = {"pass": "pass", "fail": "FAIL", "info": "info", "not_tested": "not tested", "not_applicable": "n/a"}


def line(finding: ProbeFinding) -> str:
    start = f"  {_SHOWN_AS[finding.verdict]:<11}{finding.name:<17}"
    return wrapped(finding.evidence, start, " " * len(start))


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
