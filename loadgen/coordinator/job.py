"""What the coordinator is asked to do. A plan's run and a matrix each extend it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from loadgen.messages import Checked
from loadgen.plan.model import Plan
from loadgen.plan.options import Options
from loadgen.strategy.base import Strategy
from loadgen.summary.aggregator import Aggregator
from loadgen.summary.model import Summary


class Job:
    def __init__(self, options: Options, plans: dict[str, Plan], strategy: Strategy) -> None:
        """`plans` is keyed by `Step.case`."""
        self.options, self.plans, self.strategy = options, plans, strategy
        self.out, self.check_only = options.out, bool(options.check)
        self.command = ""
        """The command line, without its secrets."""
        self.notes: list[str] = []
        """Printed before any load."""
        self.warnings: list[str] = []

    @contextmanager
    def started(self, *, remote: bool, runs_plan: bool) -> Iterator[None]:
        """Keeps the job's own servers running. Without `runs_plan`, Python tasks are the whole workload."""
        yield

    def afterwards(self, checked: dict[str, Checked], checkpoint: Callable[[str], None]) -> None:
        """More to do once the load is over. `checkpoint` prints a line, and raises if the run was interrupted."""

    def elaborate(self, summary: Summary, aggregator: Aggregator, checked: dict[str, Checked]) -> Summary:
        """Adds what is particular to this job to each summary, before it is written."""
        return summary
