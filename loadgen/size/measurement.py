"""What sizing reads from one stored search: its safe load, and the replicas that carried it."""

from dataclasses import dataclass
from statistics import fmean

from loadgen.errors import CannotStart, ExitCode
from loadgen.metrics.tally import FLOW
from loadgen.strategy.capacity import Capacity, SafeLoad
from loadgen.strategy.step import Mode
from loadgen.summary.model import KneeSummary, SeriesFigures, StepFigures, Summary
from loadgen.text import printable

REPLICAS_LABEL = "replicas"


@dataclass(frozen=True)
class Measurement:
    name: str
    summary: KneeSummary
    capacity: Capacity
    safe: SafeLoad
    hold: StepFigures
    """The step that confirmed the safe load."""
    stated_replicas: int | None

    @property
    def replicas(self) -> int:
        return self.stated_replicas or 1

    @property
    def mode(self) -> Mode:
        return self.hold.mode

    @property
    def has_flows(self) -> bool:
        return any(series.method == FLOW for series in self.hold.series)

    @property
    def rate(self) -> float:
        """The safe load in iterations a second."""
        if self.mode == "rate":
            return self.safe.load
        flows = [series.goodput or 0.0 for series in self.hold.series if series.method == FLOW]
        return sum(flows) / self._flow_share if flows else self.safe.goodput

    @property
    def cycle_s(self) -> float:
        """In a closed loop, one iteration and the pause after it, by Little's law."""
        return self.safe.load / self.rate

    @property
    def think_s(self) -> float:
        """Measured, since a locustfile's `wait_time` is not in the plan."""
        return max(0.0, self.cycle_s - (self._iteration_s(self.hold) or 0.0))

    @property
    def quickest_iteration_s(self) -> float:
        """The least mean of a step that passed. Agents ask the most of a server when it is that quick."""
        steps = (step for step in self.summary.steps if step.passed or step is self.hold)
        return min(filter(None, map(self._iteration_s, steps)), default=0.0)

    @property
    def _flow_share(self) -> float:
        """Of the iterations. Python tasks are all flows, and are not in the plan."""
        entries = [entry for entry in self.summary.plan.get("workload", ()) if isinstance(entry, dict)]
        of_flows = sum(entry.get("weight", 1) for entry in entries if entry.get("flow"))
        return of_flows / sum(entry.get("weight", 1) for entry in entries) if of_flows else 1.0

    def _iteration_s(self, step: StepFigures) -> float | None:
        flows_s = _mean_s([series for series in step.series if series.method == FLOW])
        calls_s = (step.latency_ms.mean or 0.0) / 1000
        if flows_s is None:
            return None if self.has_flows else calls_s
        return self._flow_share * flows_s + (1 - self._flow_share) * calls_s


def _mean_s(series: list[SeriesFigures]) -> float | None:
    timed = [each.latency_ms for each in series if each.latency_ms.count]
    return fmean([each.mean or 0.0 for each in timed], [each.count for each in timed]) / 1000 if timed else None


def measurement_of(name: str, summary: Summary, replicas: int | None) -> Measurement:
    """`replicas` overrides what the run recorded. Raises CannotStart for a run that cannot be sized from."""
    name = printable(name)
    if not isinstance(summary, KneeSummary):
        advice = "Only a search finds one: `loadgen run` with no rate, users or stages."
        raise CannotStart(f"{name} is a {summary.kind} run, which has no safe load. {advice}")
    if summary.status != "complete" or summary.exit_code == ExitCode.INVALID:
        why = printable(summary.verdict, 1000) or f"Its status is {summary.status}."
        raise CannotStart(f"{name} is not a valid measurement, so it has no safe load to size by. {why}")
    if summary.capacity is None:
        raise CannotStart(f"{name} has no safe load, since an earlier release stored it. Run the search again.")
    safe = summary.capacity.safe
    hold = summary.step_at(safe.step) if safe else None
    if not safe or not hold or min(safe.load, safe.goodput) <= 0:
        why = printable(summary.capacity.unconfirmed or "no hold confirmed one", 1000)
        raise CannotStart(f"{name} has no safe load: {why}. A knee or a peak is no load to plan on.")
    replicas = replicas or _labelled_replicas(name, summary) or summary.target.children
    if replicas is None and any(delay.kind == "scale_out" for delay in summary.capacity.delays):
        raise CannotStart(f"The server scaled out during {name}. Say with --replicas how many it ended with.")
    return Measurement(name, summary, summary.capacity, safe, hold, replicas)


def _labelled_replicas(name: str, summary: Summary) -> int | None:
    label = (summary.environment.labels or {}).get(REPLICAS_LABEL)
    if label is not None and not (label.strip().isdecimal() and len(label) < 8 and int(label)):
        raise CannotStart(f'{name} has the label replicas="{printable(label, 40)}", not a count. Give --replicas.')
    return None if label is None else int(label)
