"""What the coordinator is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from loadgen.messages import Checked
from loadgen.metrics.aggregator import Aggregator
from loadgen.plan.model import Plan
from loadgen.strategy.base import Strategy
from loadgen.summary.model import Summary


@dataclass
class Job:
    plans: dict[str, Plan]
    """By `Step.case`, each with a target that is fit to be sent to the workers."""
    strategy: Strategy
    out: Path | None = None
    command: str = ""
    check_only: bool = False
    notes: list[str] = field(default_factory=list)
    """Said before any load."""
    warnings: list[str] = field(default_factory=list)
    afterwards: Callable[[dict[str, Checked], Callable[[str], None]], None] = lambda *_: None
    """More to do once the load is over. It is given what preflight found, and a function that says a line, if any, and
    raises if the run has been interrupted."""
    elaborate: Callable[[Summary, Aggregator, dict[str, Checked]], Summary] = lambda summary, *_: summary
    """Adds what is particular to this job to each summary, before it is written."""
