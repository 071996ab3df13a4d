"""What the conductor is asked to do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from loadgen.load.strategy import Strategy
from loadgen.plan.model import Plan
from loadgen.report.ledger import Ledger
from loadgen.report.summary import Summary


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
    elaborate: Callable[[Summary, Ledger], Summary] = lambda summary, _: summary
    """Adds what is particular to this job to each summary, before it is written."""
