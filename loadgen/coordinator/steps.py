"""Runs each step that a strategy proposes on the fleet, the same way for one process or many."""

import math
import uuid
from collections.abc import Callable
from functools import partial
from time import perf_counter

from msgspec.structs import replace

from loadgen.coordinator.fleet import Fleet, InvalidRun, WorkerState
from loadgen.coordinator.job import Job
from loadgen.coordinator.result_writer import ResultWriter
from loadgen.errors import CannotStart, ExitCode
from loadgen.messages import Begin, Checked, Done, Halt, Order, Preflight, Prepare, Resize
from loadgen.metrics import fmt
from loadgen.metrics.meter import Readings
from loadgen.metrics.worker_report import WorkerReport
from loadgen.plan.model import Load, Plan
from loadgen.strategy.base import Conclusion
from loadgen.strategy.choose import refuse_beyond_reach
from loadgen.strategy.schedule import share
from loadgen.strategy.search import CapacitySearch
from loadgen.strategy.step import Step, StepResult
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.workload.data.table import DataTable
from loadgen.workload.preflight.mistakes import check_templates
from loadgen.workload.tables import read_tables, reserve_for_preflight

_LOOK_EVERY_S = 0.25
_ENOUGH_OF_A_DURATION = 0.9
_LAST_WAIT_IN_A_BUDGET_S = 1.0


class StepLoop:
    def __init__(
        self, job: Job, fleet: Fleet, aggregator: Aggregator, results: ResultWriter, on_spawned: Callable[[int], None]
    ) -> None:
        self.checked: dict[str, Checked] = {}
        self._job, self._fleet, self._aggregator, self._results = job, fleet, aggregator, results
        self._on_spawned = on_spawned
        self._load_is_fixed = job.strategy.kind in ("steady", "stages")
        self._search = job.strategy if isinstance(job.strategy, CapacitySearch) else None
        self._started, self._run_id = perf_counter(), uuid.uuid4().hex
        self._history: list[StepResult] = []
        self._tables: dict[str, dict[str, DataTable]] = {}
        self._prepared: tuple[str, int | None] | None = None
        self._preparations = self._losses_seen = 0
        self._users: list[int] = []
        self._unsettled: dict[int, StepRecord] = {}
        self._unshown: list[StepRecord] = []
        self._with_warmup: Aggregator | None = None
        """Scores the first step's warm-up, in case the run ends within it or soon after."""

    def preflight(self) -> None:
        for case, plan in self._job.plans.items():
            refuse_beyond_reach(plan.load, len(self._fleet.members))
            check_templates(plan, tables := read_tables(plan))
            reserved, self._tables[case] = reserve_for_preflight(plan, tables)
            at_a_rate = _has_a_rate(plan.load) and not self._job.check_only
            order = Preflight(self._run_id, plan.model_dump_json(), reserved, at_a_rate)
            try:
                answers = self._fleet.ask(dict.fromkeys(self._fleet.members[:1], order))
            except CannotStart as error:
                raise CannotStart(f"{case}: {error}" if len(self._job.plans) > 1 else str(error)) from None
            if not answers or not isinstance(answers[0], Checked):
                raise InvalidRun("The worker that ran preflight was lost.")
            self.checked[case] = answers[0]
            self._results.warnings += answers[0].warnings
        self._aggregator.between_windows = Readings()

    def run(self) -> Conclusion:
        """Raises InvalidRun, RunInterrupted, and CannotStart."""
        while isinstance(step := self._job.strategy.next(self._history), Step):
            # Writing a step up takes a moment, which must be neither a gap in the load nor in a scored window.
            if not step.warmup_s:
                self._show_settled()
            self._start_users(step)
            if reason := self._stop_reason(step):
                raise InvalidRun(reason)
            self._await_step(self._begin(step))
            self._check_early_end(step)
        if self._unsettled:
            # The last step did not wait for its answers, and cancelling them would leave out its slowest calls.
            self._fleet.broadcast(Halt())
            has_budget = any(plan.load.budget for plan in self._job.plans.values())
            self._fleet.wait(self._all_settled, _LAST_WAIT_IN_A_BUDGET_S if has_budget else math.inf)
        self._show_settled()
        if step.exit_code == ExitCode.OK:
            self._refuse_if_data_fell_short()
        return step

    def _refuse_if_data_fell_short(self) -> None:
        if not any(member.out_of_data for member in self._fleet.members):
            return
        last = self._history[-1]
        load, planned_s = self._job.plans[last.step.case].load, last.step.seconds
        if (load.duration or load.stages) and last.seconds < _ENOUGH_OF_A_DURATION * planned_s < math.inf:
            raise InvalidRun(
                f"The data lasted for {fmt.duration(last.seconds)} of {fmt.duration(planned_s)}. "
                "Add rows, shorten the run, or give it no duration."
            )

    def found_so_far(self, how: str) -> Conclusion | None:
        """What a search has found by its whole steps. `how` says why it goes no further."""
        return self._search.interrupted(self._history, how) if self._search and self._history else None

    def _start_users(self, step: Step) -> None:
        fleet, plan, is_first = self._fleet, self._job.plans[step.case], not self._aggregator.steps
        fleet.in_step = False
        if (step.case, step.entry) != self._prepared:
            self._prepare(step)
        while True:
            self._note_losses(may_repeat=is_first or self._can_lose_a_worker(plan))
            if (users := _users(step, plan, len(fleet.members))) == self._users:
                return
            per_s = plan.load.open_rate and plan.load.open_rate / len(users)
            orders = [Resize(count, per_s, step.mode == "rate") for count in users]
            # An `on_start` may wait for this.
            on_spawned = partial(self._on_spawned, sum(users)) if is_first and not self._users else None
            answers, self._users = fleet.ask(dict(zip(fleet.members, orders, strict=True)), on_spawned), users
            refusals = [answer.refusal for answer in answers if isinstance(answer, Done) and answer.refusal]
            if refusals and is_first:
                raise CannotStart(f"No session could be opened: {refusals[0]}")

    def _prepare(self, step: Step) -> None:
        checked = self.checked[step.case]
        self._preparations += 1
        # Unique values must not start over when a plan is prepared again.
        run_id = f"{self._run_id}{self._preparations}"
        orders: dict[WorkerState, Order] = {}
        for member, shard in self._fleet.shards():
            tables = {name: table.for_worker(*shard) for name, table in self._tables[step.case].items()}
            orders[member] = Prepare(run_id, checked.plan, checked.route, checked.catalog, tables, shard, step.entry)
        self._fleet.ask(orders)
        self._prepared, self._users = (step.case, step.entry), []
        self._aggregator.server_samplers = len(orders) if checked.route.transport == "stdio" else 1

    def _begin(self, step: Step) -> int:
        workers, at_s = len(self._fleet.members), perf_counter() - self._started
        cap = (step.max_in_flight or self._job.plans[step.case].load.max_in_flight) * workers
        number = self._aggregator.begin(step, at_s, workers, cap)
        self._unsettled[number] = self._aggregator.steps[number]
        self._unsettled[number].result.start_s = at_s
        self._with_warmup = Aggregator() if self._load_is_fixed and step.warmup_s and not number else None
        if self._with_warmup:
            self._with_warmup.begin(replace(step, warmup_s=0.0), at_s, workers, cap)
        for member, shard in self._fleet.shards():
            self._fleet.send(member, Begin(number, step, shard))
        self._fleet.in_step = True
        return number

    def note_warmup(self, member: WorkerState, report: WorkerReport) -> None:
        if self._with_warmup:
            first = self._aggregator.steps[0].result
            if first.seconds >= min(first.step.warmup_s, first.step.seconds / 2):
                self._with_warmup = None
        if self._with_warmup and report.step == 0:
            parts = [replace(part, scored=True) for part in report.parts]
            self._with_warmup.take(member.name, replace(report, scoring=member.sent < 0, parts=parts))

    def _await_step(self, number: int) -> None:
        """Until the next step may begin."""
        fleet, strategy, record = self._fleet, self._job.strategy, self._aggregator.steps[number]
        result, halted = record.result, False

        def sent() -> bool:
            return all(member.sent >= number for member in fleet.members)

        def must_halt() -> bool:
            return not (halted or sent()) and bool(self._stop_reason(result.step))

        done = self._all_settled if result.step.drain else sent
        while not (fleet.wait(lambda: done() or must_halt(), _LOOK_EVERY_S) and done()):
            self._all_settled()
            self._show_settled()
            self._aggregator.progress = self._search.progress(self._history, result) if self._search else None
            self._results.show_progress(record)
            if not halted and not sent():
                result.in_flight = self._aggregator.in_flight
                result.stopped_early = strategy.cut_short(self._history, result)
                if halted := bool(result.stopped_early) or len(fleet.lost) > self._losses_seen or must_halt():
                    fleet.broadcast(Halt())
        self._all_settled()
        if self._note_losses(may_repeat=self._can_lose_a_worker(self._job.plans[result.step.case])):
            return
        if self._with_warmup and record.settled and self._early_end(result.step):
            record = self._aggregator.steps[0] = self._with_warmup.steps[0]
            record.settled = True
            self._with_warmup.post()
            self._results.warnings.append("The run ended too soon to leave out its warm-up, so the figures include it.")
        if self._search and (reason := self._early_end(result.step)):
            # A step that was cut off would pass for a whole one.
            record.void = True
            raise InvalidRun(f"The run ended early. {reason}")
        self._history.append(self._aggregator.refresh(record))
        record.judgement = strategy.judge(self._history)
        self._unshown.append(record)

    def _stop_reason(self, step: Step) -> str | None:
        """Why the users' own code leaves no way to go on, if it does."""
        members = self._fleet.members
        stopped = sum(member.users_stopped for member in members)
        if self._fleet.stop_asked or not stopped:
            return self._fleet.stop_asked
        if stopped >= sum(self._users):
            return "Every user stopped itself (StopUser)."
        if step.mode != "rate":
            fewer = "A user stopped itself (StopUser), so the search would have fewer users than it reports."
            return None if self._load_is_fixed else fewer
        if any(member.users_stopped >= users for member, users in zip(members, self._users, strict=False)):
            return "Every user of one worker stopped itself (StopUser), so its part of the rate cannot be offered."
        return None

    def _early_end(self, step: Step) -> str | None:
        out_of_data = (member.out_of_data for member in self._fleet.members if member.out_of_data)
        return self._stop_reason(step) or next(out_of_data, None)

    def _check_early_end(self, step: Step) -> None:
        is_last = self._load_is_fixed and isinstance(self._job.strategy.next(self._history), Conclusion)
        if reason := self._early_end(step):
            if not is_last:
                raise InvalidRun(f"The run ended early. {reason}")
            self._results.warnings.append(f"The run ended early. {reason}")
        elif is_last and (stopped := sum(member.users_stopped for member in self._fleet.members)):
            effect = "the others kept the rate" if step.mode == "rate" else "the load was lower from then on"
            text = f"{stopped:,} of {sum(self._users):,} users stopped themselves (StopUser); {effect}."
            self._results.warnings.append(text)

    def _all_settled(self) -> bool:
        for number, record in list(self._unsettled.items()):
            if all(number in member.settled for member in self._fleet.members):
                record.void, record.settled = len(self._fleet.members) < record.workers, True
                del self._unsettled[number]
                if record.judgement:
                    # It was judged while answers were still to come.
                    index = next(index for index, each in enumerate(self._history) if each is record.result)
                    record.judgement = self._job.strategy.judge(self._history[: index + 1])
        return not self._unsettled

    def _show_settled(self) -> None:
        """A step's figures are false until its last, slowest answers are in."""
        while self._unshown and self._unshown[0].settled:
            self._results.show_step(self._unshown.pop(0))

    def _can_lose_a_worker(self, plan: Plan) -> bool:
        # A lost worker takes its stdio servers with it, which changes the capacity under test.
        return self._job.strategy.repeats_lost_steps and not plan.target.is_stdio

    def _forget_unfinished_steps(self) -> None:
        """A step that did not wait for its answers is already in the history, and later ones were chosen by it."""
        records = self._aggregator.steps
        # One that has been judged and is void has lost its worker only now.
        spoiled = (n for n, record in enumerate(records) if n in self._unsettled or (record.void and record.judgement))
        for record in records[next(spoiled, len(records)) :]:
            record.void, record.judgement = True, None
            self._history = [result for result in self._history if result is not record.result]

    def _note_losses(self, *, may_repeat: bool) -> bool:
        lost, self._losses_seen = self._fleet.lost[self._losses_seen :], len(self._fleet.lost)
        if not lost:
            return False
        self._forget_unfinished_steps()
        names = ", ".join(member.name for member in lost)
        loss = f"Worker {names} was lost" if len(lost) == 1 else f"Workers {names} were lost"
        if not (may_repeat and self._fleet.members):
            raise InvalidRun(f"{loss}. A step that loses a worker is not scored.")
        self._results.warnings.append(
            f"{loss}. Any step under way was not scored, and the other {len(self._fleet.members)} carried on. "
            "The totals lack a lost worker's last calls."
        )
        return True


def _has_a_rate(load: Load) -> bool:
    if load.stages:
        return any(stage.rate is not None for stage in load.stages)
    return load.knee == "rate" if load.knee else load.concurrency is None and load.agents is None


def _users(step: Step, plan: Plan, workers: int) -> list[int]:
    """How many each worker needs for the step."""
    if step.mode != "rate":
        return [share(math.ceil(max(step.load, step.ramp_from or 0)), index, workers) for index in range(workers)]
    # Each stdio server of a pool must carry the same part of the rate.
    pool = plan.target.pool if plan.target.is_stdio and isinstance(plan.target.pool, int) else 1
    return [math.ceil(max(1, share(plan.load.sessions, index, workers)) / pool) * pool for index in range(workers)]
