"""Drives a strategy over the fleet, the same way for one process or many."""

import math
import uuid
from collections.abc import Callable
from functools import partial
from time import perf_counter

from loadgen.coordinator.fleet import Fleet, Invalid
from loadgen.coordinator.job import Job
from loadgen.errors import CannotStart
from loadgen.messages import Begin, Checked, Halt, Preflight, Prepare, Resize
from loadgen.metrics.meter import Readings
from loadgen.plan.model import Load, Plan
from loadgen.strategy.base import Conclusion
from loadgen.strategy.choose import refuse_beyond_reach
from loadgen.strategy.schedule import share
from loadgen.strategy.step import Step, StepResult
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.workload.data.table import DataTable
from loadgen.workload.preflight.mistakes import check_templates
from loadgen.workload.tables import read_tables, reserve_for_preflight

_LOOK_EVERY_S = 0.25


class Coordinator:
    def __init__(
        self,
        job: Job,
        fleet: Fleet,
        aggregator: Aggregator,
        on_progress: Callable[[StepRecord], None],
        on_step: Callable[[StepRecord], None],
        on_users_ready: Callable[[int], None],
    ) -> None:
        self.checked: dict[str, Checked] = {}
        self.history: list[StepResult] = []
        self.warnings = list(job.warnings)
        self._job, self._fleet, self._aggregator = job, fleet, aggregator
        self._on_progress, self._on_step, self._on_users_ready = on_progress, on_step, on_users_ready
        self._started = perf_counter()
        self._run_id = uuid.uuid4().hex
        self._tables: dict[str, dict[str, DataTable]] = {}
        self._taken_up: tuple[str, int | None] | None = None
        self._preparations = 0
        self._users: list[int] = []
        self._unsettled: dict[int, StepRecord] = {}
        self._unshown: list[StepRecord] = []
        self._lost_so_far = 0

    def preflight(self) -> None:
        for case, plan in self._job.plans.items():
            refuse_beyond_reach(plan.load, len(self._fleet.members))
            tables = read_tables(plan)
            check_templates(plan, tables)
            reserved, self._tables[case] = reserve_for_preflight(plan, tables)
            order = Preflight(
                self._run_id, plan.model_dump_json(), reserved, _has_a_rate(plan.load) and not self._job.check_only
            )
            try:
                answers = self._fleet.ask(dict.fromkeys(self._fleet.members[:1], order))
            except CannotStart as error:
                raise CannotStart(f"{case}: {error}" if len(self._job.plans) > 1 else str(error)) from None
            if not answers or not isinstance(answers[0], Checked):
                raise Invalid("The worker that ran preflight was lost.")
            self.checked[case] = answers[0]
            self.warnings += answers[0].warnings
        self._aggregator.between_windows = Readings()

    def conduct(self) -> Conclusion:
        """Raises Invalid, Interrupted, and CannotStart."""
        strategy = self._job.strategy
        while isinstance(step := strategy.next(self.history), Step):
            # Writing a step up takes a moment, which must be neither a gap in the load nor in a scored window.
            if not step.warmup_s:
                self._show_settled()
            self._seat(step)
            if reason := self._asked_to_end(step):
                raise Invalid(reason)
            self._follow(self._begin(step))
            self._heed_users(step)
            if out_of_data := next((each.out_of_data for each in self._fleet.members if each.out_of_data), None):
                self.warnings.append(f"The run ended early. {out_of_data}")
                if isinstance(strategy.next(self.history), Step):
                    raise Invalid(out_of_data)
        self._show_settled()
        conclusion = strategy.next(self.history)
        assert isinstance(conclusion, Conclusion)
        return conclusion

    @property
    def _load_is_fixed(self) -> bool:
        return self._job.strategy.kind in ("steady", "stages")

    def _asked_to_end(self, step: Step) -> str | None:
        """Why the users' own code leaves no way to go on, if it does."""
        members = self._fleet.members
        stopped = sum(member.users_stopped for member in members)
        if self._fleet.stop_asked or not stopped:
            return self._fleet.stop_asked
        if stopped >= sum(self._users):
            return "Every user stopped itself (StopUser)."
        if step.mode != "rate":
            unknown = "A user stopped itself (StopUser), so the number of users under test is not the one offered."
            return None if self._load_is_fixed else unknown
        if any(member.users_stopped >= users for member, users in zip(members, self._users, strict=False)):
            return "Every user of one worker stopped itself (StopUser), so its part of the rate cannot be offered."
        return None

    def _heed_users(self, step: Step) -> None:
        reason = self._asked_to_end(step)
        goes_on = not self._load_is_fixed or isinstance(self._job.strategy.next(self.history), Step)
        if reason and self.history and not self.history[-1].seconds:
            raise Invalid(f"{reason} That was within the warm-up, which is not scored: `load.warmup: 0` has none.")
        if reason and goes_on:
            raise Invalid(reason)
        if reason:
            self.warnings.append(f"The run ended early. {reason}")
        elif not goes_on and (stopped := sum(member.users_stopped for member in self._fleet.members)):
            effect = "the others kept the rate" if step.mode == "rate" else "the load was lower from then on"
            self.warnings.append(f"{stopped:,} of {sum(self._users):,} users stopped themselves (StopUser); {effect}.")

    def _show_settled(self) -> None:
        """A step's figures are false until its last, slowest answers are in."""
        while self._unshown and self._unshown[0].settled:
            if not (record := self._unshown.pop(0)).void:
                self._on_step(record)

    def _seat(self, step: Step) -> None:
        fleet, plan = self._fleet, self._job.plans[step.case]
        fleet.in_step = False
        if (step.case, step.entry) != self._taken_up:
            self._prepare(step)
        while True:
            self._note_losses(may_repeat=not self._aggregator.steps or self._may_go_on(plan))
            users = _users(step, plan, len(fleet.members))
            if users == self._users:
                return
            per_s = plan.load.open_rate and plan.load.open_rate / len(users)
            answers = fleet.ask(
                {
                    member: Resize(count, per_s, step.mode == "rate")
                    for member, count in zip(fleet.members, users, strict=True)
                },
                # An `on_start` may wait for this.
                None if self._aggregator.steps or self._users else partial(self._on_users_ready, sum(users)),
            )
            self._users = users
            refusals = [answer.refusal for answer in answers if not isinstance(answer, Checked) and answer.refusal]
            if refusals and not self._aggregator.steps:
                raise CannotStart(f"No session could be opened: {refusals[0]}")

    def _prepare(self, step: Step) -> None:
        checked, members = self.checked[step.case], self._fleet.members
        self._preparations += 1
        orders = {}
        for index, member in enumerate(members):
            place = index, len(members)
            tables = {name: table.for_worker(*place) for name, table in self._tables[step.case].items()}
            # Unique values must not start over when a plan is taken up again.
            run_id = f"{self._run_id}{self._preparations}"
            orders[member] = Prepare(run_id, checked.plan, checked.route, checked.catalog, tables, place, step.entry)
        self._fleet.ask(dict(orders))
        self._taken_up, self._users = (step.case, step.entry), []
        self._aggregator.server_samplers = len(members) if checked.route.transport == "stdio" else 1

    def _begin(self, step: Step) -> int:
        members = self._fleet.members
        cap = self._job.plans[step.case].load.max_in_flight * len(members)
        number = self._aggregator.begin(step, perf_counter() - self._started, len(members), cap)
        self._unsettled[number] = self._aggregator.steps[number]
        for index, member in enumerate(members):
            self._fleet.tell(member, Begin(number, step, (index, len(members))))
        self._fleet.in_step = True
        return number

    def _follow(self, number: int) -> None:
        """Until the next step may begin."""
        fleet, strategy, record = self._fleet, self._job.strategy, self._aggregator.steps[number]
        result, halted = record.result, False

        def sent() -> bool:
            return all(member.sent >= number for member in fleet.members)

        def must_halt() -> bool:
            return not (halted or sent()) and bool(self._asked_to_end(result.step))

        done = self._all_settled if result.step.drain else sent
        while not (fleet.wait(lambda: done() or must_halt(), _LOOK_EVERY_S) and done()):
            self._all_settled()
            self._show_settled()
            self._on_progress(record)
            if not halted and not sent():
                result.in_flight = self._aggregator.in_flight
                result.stopped_early = strategy.cut_short(self.history, result)
                halted = bool(result.stopped_early) or len(fleet.lost) > self._lost_so_far or must_halt()
                if halted:
                    fleet.tell_all(Halt())
        self._all_settled()
        if self._note_losses(may_repeat=self._may_go_on(self._job.plans[result.step.case])):
            return
        self.history.append(self._aggregator.refresh(record))
        record.judgement = strategy.judge(self.history)
        self._unshown.append(record)

    def _all_settled(self) -> bool:
        for number, record in list(self._unsettled.items()):
            if all(number in member.settled for member in self._fleet.members):
                record.void = len(self._fleet.members) < record.workers
                record.settled = True
                del self._unsettled[number]
                if record.judgement:
                    # It was judged while answers were still to come.
                    place = next(index for index, each in enumerate(self.history) if each is record.result)
                    record.judgement = self._job.strategy.judge(self.history[: place + 1])
        return not self._unsettled

    def _may_go_on(self, plan: Plan) -> bool:
        # A worker's stdio servers go with it, and what is left is another system.
        return self._job.strategy.repeats_lost_steps and not plan.target.is_stdio

    def _note_losses(self, *, may_repeat: bool) -> bool:
        lost, self._lost_so_far = self._fleet.lost[self._lost_so_far :], len(self._fleet.lost)
        if not lost:
            return False
        for record in self._unsettled.values():
            record.void = True
        names = ", ".join(member.name for member in lost)
        loss = f"Worker {names} was lost" if len(lost) == 1 else f"Workers {names} were lost"
        if not (may_repeat and self._fleet.members):
            raise Invalid(f"{loss}. A step that loses a worker is not scored.")
        self.warnings.append(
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
    # Each of a pool's children must carry the same part of the rate.
    pool = plan.target.pool if plan.target.is_stdio and isinstance(plan.target.pool, int) else 1
    return [math.ceil(max(1, share(plan.load.sessions, index, workers)) / pool) * pool for index in range(workers)]
