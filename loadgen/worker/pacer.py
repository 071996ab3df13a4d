"""Pacers decide when each iteration starts: an open loop by a schedule, a closed loop when a user's last has ended."""

import heapq
import math
import random
from collections import deque
from time import perf_counter

from gevent.event import Event

from loadgen.client.session import Outcome
from loadgen.messages import Begin
from loadgen.plan.model import Load
from loadgen.protocol.failure import Failure, Kind
from loadgen.strategy.schedule import iterations_for, load_at, share
from loadgen.strategy.step import Step
from loadgen.worker.alarm import Alarm
from loadgen.worker.context import WorkerContext, ignore_end
from loadgen.worker.dispatcher import EXCEPTION_KINDS
from loadgen.worker.users.virtual_user import VirtualUser
from loadgen.worker.users.workload import Workload
from loadgen.workload.think import think_times

# Waking for each call would cost more than the call, so at high rates those due within this time go out together.
_LEAST_SLEEP_S = 0.00015
# After this many iterations, the event loop gets to read replies.
_BURST = 64
# An iteration this late is dropped, which bounds the backlog of a generator that cannot keep up.
_MOST_LAG_S = 1.0
# Failures that come at once would otherwise make a closed loop spin.
_INSTANT_FAILURES = (Kind.CONNECT_FAILED, Kind.GENERATOR_LIMIT, Kind.PROXY, *EXCEPTION_KINDS)
PAUSE_AFTER_INSTANT_FAILURE_S = 0.02
_RAMP_TICK_S = 0.05
_LOCUST_SPAWN_RATE = 1.0
# A cap's allowance that went unused for this long is lost, so that it cannot pile up into a burst.
_CAP_SLACK_S = 0.02


class Pacer:
    def __init__(
        self, context: WorkerContext, order: Begin, load: Load, users: list[VirtualUser], workload: Workload
    ) -> None:
        self.warmup = context.new_window(order.number, scored=False)
        self.scored = context.new_window(order.number, scored=True)
        self.window = self.warmup if order.step.warmup_s else self.scored
        """Where a closed loop's iterations are counted. An open loop chooses by each one's due time."""
        self.exhausted = Event()
        """Set when it has started all the iterations that it may, before the time is up."""
        self.idle = Event()
        """Set when the last of those ends, where it can tell."""
        self._context, self._load, self._users, self._workload = context, load, list(users), workload
        self._step, self._shard = order.step, order.shard
        self._seed = load.seed * 1_000_003 + order.number
        self._iterations_left = iterations_for(order.step, *order.shard)
        self._alarm = Alarm(self._wake)

    def start(self, now: float) -> None:
        self._started = now
        self._wake()

    def stop(self) -> None:
        self._alarm.close()

    def _wake(self) -> None:
        raise NotImplementedError

    def _wake_at(self, due: float, now: float) -> None:
        if due < math.inf:
            self._alarm.set(due if due <= now else max(due, now + _LEAST_SLEEP_S))


class OpenPacer(Pacer):
    def start(self, now: float) -> None:
        self._times_s, self._users_due = self._workload.schedule(self._step, self._shard, self._users, self._seed)
        self._next_s = next(self._times_s, math.inf)
        super().start(now)

    def _wake(self) -> None:
        now = perf_counter()
        self._start_due(now, _BURST)
        self._wake_at(self._started + self._next_s, now)

    def _start_due(self, now: float, most: float) -> None:
        context, warmup_s = self._context, self._step.warmup_s
        cap = self._step.max_in_flight or self._load.max_in_flight
        next_s, started = self._next_s, self._started
        while most > 0 and (due := started + next_s) <= now:
            window = self.warmup
            if next_s >= warmup_s:
                window = self.scored
                self._iterations_left -= 1
            user = next(self._users_due, None)
            if user is None or self._iterations_left < 0:
                going = False
            elif context.iterations >= cap or now - due > _MOST_LAG_S:
                going = user.drop(due, window)
                most -= 0.01
            else:
                going = user.start(due, window)
                most -= 1
            next_s = next(self._times_s, math.inf) if going else math.inf
            if user and not going:
                self.exhausted.set()
        self._next_s = next_s

    def stop(self) -> None:
        """Whatever is already due is still sent or dropped, so that every due iteration is counted."""
        super().stop()
        self._start_due(perf_counter(), math.inf)
        self._next_s = math.inf


class ClosedPacer(Pacer):
    def start(self, now: float) -> None:
        self._waiting: list[tuple[float, int, VirtualUser]] = []
        # A ramp has not reached these yet, or has passed them.
        self._inactive = [user for user in reversed(self._users) if not user.iterations]
        self._active_below = 0
        self._rng = random.Random(f"{self._seed}/{self._shard.worker}")
        self._think_s = think_times(self._load.think, self._rng) if self._step.mode == "agents" else None
        self._back_to_back = not (self._think_s or self._step.spacing_s or any(user.pauses for user in self._users))
        self._context.on_iteration_end = self._on_iteration_end
        if not self._iterations_left:
            self.exhausted.set()
        super().start(now)

    def _on_iteration_end(self, user: VirtualUser, outcome: Outcome) -> None:
        if user.rank >= self._active_below:
            self._inactive.append(user)
        elif (self._back_to_back and type(outcome) is dict) or user.stopped:
            self._start_iteration(user, None)
        else:
            think_s = user.pauses.next_s if user.pauses else self._think_s
            pause_s = think_s() if think_s else 0.0
            if isinstance(outcome, Failure) and outcome.kind in _INSTANT_FAILURES:
                pause_s = max(pause_s, PAUSE_AFTER_INSTANT_FAILURE_S)
            now = perf_counter()
            due = max(now + pause_s, user.started_at + self._step.spacing_s)
            if due <= now:
                self._start_iteration(user, None)
            else:
                heapq.heappush(self._waiting, (due, user.rank, user))
                if self._waiting[0][2] is user:
                    self._wake_at(self._next_due(now), now)

    def _start_iteration(self, user: VirtualUser, due: float | None) -> None:
        window = self.window
        if user.stopped or (window.scored and self._iterations_left <= 0):
            if not window.iterations:
                self.idle.set()
            return
        if not self._back_to_back:
            user.started_at = due or perf_counter()
        if not user.start(due, window):
            self.exhausted.set()
        elif window.scored:
            self._iterations_left -= 1
            if self._iterations_left <= 0:
                self.exhausted.set()

    def _wake(self) -> None:
        now = perf_counter()
        self._follow_ramp(now)
        for _ in range(_BURST):
            if not self._waiting or self._waiting[0][0] > now:
                break
            due, _, user = heapq.heappop(self._waiting)
            if user.rank >= self._active_below:
                self._inactive.append(user)
            else:
                # An agent is due when its thinking ends. A plain closed loop has no schedule to be late for.
                self._start_iteration(user, due if user.pauses or self._think_s else None)
        self._wake_at(self._next_due(now), now)

    def _follow_ramp(self, now: float) -> None:
        active = share(round(load_at(self._step, now - self._started)), *self._shard)
        if active != self._active_below:
            self._active_below = active
            for user in (user for user in self._inactive if user.rank < active):
                due = now + self._first_pause_s(user)
                if user.pauses:
                    user.pauses.restart(due)
                heapq.heappush(self._waiting, (due, user.rank, user))
            self._inactive = [user for user in self._inactive if user.rank >= active]

    def _first_pause_s(self, user: VirtualUser) -> float:
        """A random part of a length-biased pause, so that users start in their steady state and not all at once."""
        as_in_locust = self._step.mode == "concurrency"
        think_s = user.pauses.typical_s(may_sample=not as_in_locust) if user.pauses else self._think_s
        if not think_s or self._step.spacing_s or self._step.load == 1:
            return 0.0
        pauses_s = [think_s() for _ in range(16)]
        left_s = self._rng.choices(pauses_s, pauses_s)[0] * self._rng.random() if sum(pauses_s) > 0 else 0.0
        # No user's first task comes later than Locust would have spawned it.
        return min(left_s, user.number / (self._load.open_rate or _LOCUST_SPAWN_RATE)) if as_in_locust else left_s

    def _next_due(self, now: float) -> float:
        due = self._waiting[0][0] if self._waiting else math.inf
        return due if self._step.ramp_from is None else min(due, now + _RAMP_TICK_S)

    def stop(self) -> None:
        super().stop()
        if self._context.on_iteration_end == self._on_iteration_end:
            self._context.on_iteration_end = ignore_end


class CappedPacer(ClosedPacer):
    """A closed loop within `Step.max_calls_per_s`. An iteration is charged the average calls, and corrected later."""

    def start(self, now: float) -> None:
        assert self._step.max_calls_per_s
        users = math.ceil(max(self._step.load, self._step.ramp_from or 0))
        self._call_s = users / max(1, share(users, *self._shard)) / self._step.max_calls_per_s
        self._allowed_at = now
        self._held: deque[VirtualUser] = deque()
        self._charged: dict[VirtualUser, float] = {}
        super().start(now)

    def _on_iteration_end(self, user: VirtualUser, outcome: Outcome) -> None:
        calls, user.last_calls = user.last_calls, 1
        self._context.calls_per_iteration += (calls - self._context.calls_per_iteration) / 8
        self._allowed_at += (calls - self._charged.pop(user, calls)) * self._call_s
        super()._on_iteration_end(user, outcome)

    def _start_iteration(self, user: VirtualUser, due: float | None) -> None:
        now = perf_counter()
        if self._held or self._allowed_at > now:
            self._held.append(user)
            self._wake_at(self._next_due(now), now)
        else:
            self._release(user, due, now)

    def _release(self, user: VirtualUser, due: float | None, now: float) -> None:
        calls = self._charged[user] = self._context.calls_per_iteration
        self._allowed_at = max(self._allowed_at, now - _CAP_SLACK_S) + calls * self._call_s
        super()._start_iteration(user, due)

    def _wake(self) -> None:
        now = perf_counter()
        for _ in range(_BURST):
            if self._held and self._allowed_at <= now:
                # It is due now: the wait for the cap is not latency.
                self._release(self._held.popleft(), None, now)
        super()._wake()

    def _next_due(self, now: float) -> float:
        return min(super()._next_due(now), self._allowed_at if self._held else math.inf)


def pacer_for(step: Step) -> type[Pacer]:
    return OpenPacer if step.mode == "rate" else CappedPacer if step.max_calls_per_s else ClosedPacer
