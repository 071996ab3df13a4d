"""From what the user gave to a job for the coordinator."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from typing import Protocol

from loadgen.coordinator import demo
from loadgen.coordinator.job import Job
from loadgen.locust_plugin.options import CliArgs
from loadgen.plan.loading import load_plan
from loadgen.probes.own_server import reference_server
from loadgen.strategy.choose import strategy_for
from loadgen.summary.setting import command_line


class Commission(Protocol):
    def job(self, *, remote: bool, planned: bool) -> AbstractContextManager[Job]:
        """`remote` workers are not our forks. Without `planned`, Python tasks are the whole workload."""


class PlanCommission:
    def __init__(self, given: CliArgs) -> None:
        self.given = given
        self.plan = load_plan(given.plan_file, given.options)

    def resized(self, users: int | None, run_time_s: int | None) -> PlanCommission:
        """As if these had been -u and -t. The target stays as it was first read."""
        options = self.given.options
        options = replace(options, users=users or options.users, run_time_s=run_time_s or options.run_time_s)
        if options == self.given.options:
            return self
        resized = PlanCommission(replace(self.given, options=options))
        resized.plan = resized.plan.model_copy(update={"target": self.plan.target})
        return resized

    @contextmanager
    def job(self, *, remote: bool, planned: bool) -> Iterator[Job]:
        plan, notes, capacity = self.plan, [], None
        with ExitStack() as stack:
            if not plan.target.is_named:
                server = stack.enter_context(reference_server("--slots", str(demo.SLOTS), tls=True))
                plan = demo.aimed_at(plan, server)
                if planned and not plan.workload and not plan.subscribe:
                    plan = plan.model_copy(update={"workload": demo.WORKLOAD})
                capacity = demo.known_capacity(plan)
                notes.append(demo.notice(self.given.plan_file))
            yield Job(
                {"": plan},
                strategy_for(plan, nearby=plan.target.is_nearby),
                self.given.out,
                command_line(self.plan.target, self.given.options),
                self.given.check,
                notes,
                elaborate=lambda summary, *_: demo.beside_capacity(summary, capacity),
            )
