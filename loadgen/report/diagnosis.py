"""Why a search ended where it did, as far as its figures can tell."""

from statistics import fmean
from typing import Literal, NamedTuple

from loadgen.metrics import fmt
from loadgen.summary.model import KneeSummary, StepFigures

_FULL_SHARE = 0.85
_IDLE_SHARE = 0.5

RULES = {
    "errors": "Errors rose",
    "backlog": "Answers fell behind",
    "latency": "Latency rose",
    "objective": "An objective was missed",
    "throughput": "Goodput stopped rising",
    "generator": "The generator fell behind",
}

type Cause = Literal["generator", "limiter", "machine", "core", "waiting", "unclear", "unsampled"]


class Diagnosis(NamedTuple):
    step: StepFigures
    """The step that failed."""
    cause: Cause
    answer: str
    evidence: str


def lightest_step(summary: KneeSummary) -> StepFigures | None:
    """A step that was run to measure light load has more calls than a scout."""
    passed = (step for step in summary.steps if step.passed and step.ok)
    return min(passed, key=lambda step: (step.purpose != "light", step.load), default=None)


def diagnose(summary: KneeSummary) -> Diagnosis | None:
    """None where no step failed, or the failure did not repeat."""
    knee = summary.knee
    if not knee or knee.outcome == "unstable" or not (step := summary.step_at(knee.failed_step)):
        return None
    if knee.outcome == "generator_limited":
        return Diagnosis(step, "generator", "The generator was the limit", "The server's own limit was not reached.")
    if knee.outcome == "rate_limited":
        evidence = "A rate limit is its policy. What it could carry without one is unknown."
        return Diagnosis(step, "limiter", "The server refused calls", evidence)
    if step.server_cpu_cores is None:
        evidence = "Set `target.pid` or `target.metrics_url` to learn whether it was computing or waiting."
        return Diagnosis(step, "unsampled", "The server's CPU was not sampled", evidence)
    return _by_cpu(summary, step, step.server_cpu_cores)


def _by_cpu(summary: KneeSummary, step: StepFigures, used: float) -> Diagnosis:
    # A server that collapses can use less CPU in the step that fails than in the last that passed.
    held = summary.step_at(summary.knee.step if summary.knee else None)
    busiest = held if held and (held.server_cpu_cores or 0) > used else step
    used, environment = busiest.server_cpu_cores or 0.0, summary.environment
    processes = summary.target.children or 1
    seen = f"At {busiest.load_text} the server used {fmt.number(used)} cores"
    seen += f" over {processes} processes" if processes > 1 else ""

    cores = environment.cores if environment.network != "remote" else None
    ours = fmean([point.generator_cpu_cores or 0.0 for point in busiest.slices] or [0.0])
    # More than all of the cores means a fleet on several machines.
    if cores and used >= _IDLE_SHARE and _FULL_SHARE * cores <= used + ours <= 1.1 * cores:
        evidence = f"{seen} and the generator {fmt.number(ours)}, of the {cores} that they share."
        return Diagnosis(step, "machine", "The machine ran out of CPU", evidence)
    # With a process for each session, a sum that comes to one core is a coincidence.
    if _FULL_SHARE <= used / processes <= 1.15 and summary.target.children_per_worker != "per-session":
        evidence = f"{seen}. One core a process is the ceiling of an event loop or an interpreter lock."
        return Diagnosis(step, "core", "The server kept a whole core busy", evidence)
    if cores and (environment.machine_cpu_cores or 0) >= _FULL_SHARE * cores:
        evidence = f"{seen}, but the machine was busy with other work, so it may have been waiting for a core."
        return Diagnosis(step, "unclear", "The CPU figures are inconclusive", evidence)
    if used / processes < _IDLE_SHARE:
        evidence = (
            f"{seen}. Look for a pool, a lock, a slow dependency or a CPU quota; processes that were not sampled "
            "may have been busy."
        )
        return Diagnosis(step, "waiting", "The server was mostly waiting", evidence)
    evidence = f"{seen}. Compare that with the cores that it may use."
    return Diagnosis(step, "unclear", "The CPU figures are inconclusive", evidence)
