"""The probes, in the order that they run."""

from collections.abc import Collection, Mapping

from loadgen.plan.model import Plan
from loadgen.report.summary import ProbeFinding


def run_probes(
    plan: Plan, variables: Mapping[str, str], *, only: Collection[str] | None = None, ours: bool = False
) -> list[ProbeFinding]:
    return [ProbeFinding(name=name, verdict="not_tested", evidence="There is no such probe.") for name in only or ()]
