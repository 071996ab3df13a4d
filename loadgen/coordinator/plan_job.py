"""The job of `loadgen run`. With no target it is the demo: the reference server, whose capacity is known."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from loadgen.coordinator.job import Job
from loadgen.coordinator.own_server import reference_server
from loadgen.metrics import fmt
from loadgen.plan.loading import load_plan
from loadgen.plan.model import Entry, Plan
from loadgen.plan.options import Options
from loadgen.strategy.choose import strategy_for
from loadgen.summary.model import KneeSummary, Summary
from loadgen.summary.setting import command_line

_DEMO_SLOTS = 8
_DEMO_HOLD_S = 15.0
_DEMO_WORKLOAD = [Entry(tool="delayed_result", args={"ms": 40})]


class PlanJob(Job):
    def __init__(self, options: Options, plan: Plan | None = None) -> None:
        self.plan = plan = plan or load_plan(options.plan_file, options)
        super().__init__(
            options, {"": plan}, strategy_for(plan, nearby=plan.target.is_nearby or not plan.target.is_named)
        )
        self.command = command_line(plan.target, options)
        self._known_capacity: float | None = None

    def resized(self, users: int | None, run_time_s: int | None) -> PlanJob:
        """A fresh job, as if these had been -u and -t. The target stays as it was first read."""
        old = self.options
        options = replace(old, users=users or old.users, run_time_s=run_time_s or old.run_time_s)
        # A plan that came through a pipe cannot be read twice.
        plan = self.plan if options == old else load_plan(options.plan_file, options)
        return PlanJob(options, plan.model_copy(update={"target": self.plan.target}))

    @contextmanager
    def started(self, *, remote: bool, runs_plan: bool) -> Iterator[None]:
        plan = self.plan
        if plan.target.is_named:
            yield
            return
        with reference_server("--slots", str(_DEMO_SLOTS), tls=True) as server:
            address = {name: getattr(server, name) for name in ("url", "ca_file", "proxy", "pid")}
            workload = plan.workload or (_DEMO_WORKLOAD if runs_plan and not plan.subscribe else [])
            plan = plan.model_copy(update={"target": plan.target.model_copy(update=address), "workload": workload})
            self.notes.append(self._demo_notice())
            if self.strategy.kind == "knee" and "hold" not in plan.load.model_fields_set:
                usual = fmt.duration(plan.load.hold)
                self.notes.append(f"The demo uses short holds, to end in about a minute. The default is {usual}.")
                plan = plan.model_copy(update={"load": plan.load.model_copy(update={"hold": _DEMO_HOLD_S})})
            self.plans, self.strategy = {"": plan}, strategy_for(plan, nearby=True)
            match workload:
                case [Entry(tool="delayed_result", args={"ms": int(ms) | float(ms)})] if ms > 0:
                    self._known_capacity = _DEMO_SLOTS * 1000 / ms
            yield

    def _demo_notice(self) -> str:
        text = f"No target was named, so this is a demo: the reference server, with {_DEMO_SLOTS} slots."
        if not self.options.plan_file and Path("plan.yaml").is_file():
            # To read it unasked could put load on somebody's server.
            return f"{text} To run the plan in this folder, name it: loadgen run plan.yaml"
        return f"{text} For your own, add -H URL, --mcp-stdio COMMAND or --mcp-plan FILE."

    def elaborate(self, summary: Summary, *_: object) -> Summary:
        capacity = self._known_capacity
        if capacity is None or not summary.target.address:
            return summary
        verdict = summary.verdict
        if isinstance(summary, KneeSummary) and (knee := summary.knee) and knee.over == "rate":
            verdict += f" The reference server's known capacity is {fmt.number(capacity)}/s"
            verdict += f", so the knee is at {knee.value / capacity:.0%} of it." if knee.value else "."
        target = structs.replace(summary.target, known_capacity=capacity)
        return structs.replace(summary, verdict=verdict, target=target)
