"""The findings in a terminal."""

from collections import Counter
from collections.abc import Sequence

from loadgen.report.layout import wrapped
from loadgen.report.summary import ProbeFinding

_SHOWN_AS = {"pass": "pass", "fail": "FAIL", "info": "info", "not_tested": "not tested", "not_applicable": "n/a"}


def line(finding: ProbeFinding) -> str:
    start = f"  {_SHOWN_AS[finding.verdict]:<11}{finding.name:<17}"
    return wrapped(finding.evidence, start, " " * len(start))


def verdict_of(findings: Sequence[ProbeFinding]) -> str:
    counts = Counter(finding.verdict for finding in findings)
    failed = ", ".join(finding.name for finding in findings if finding.verdict == "fail")
    opening = f"{counts['fail']} failed: {failed}." if failed else "No probe failed."
    return f"{opening} {counts['pass']} passed, {counts['info']} for information, {counts['not_tested']} not tested."
