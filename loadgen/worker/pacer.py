"""Pacers decide when each turn begins: an open loop by a schedule, a closed loop when a user's last turn has ended."""

import heapq
import math
import random
from collections import deque
from collections.abc import Iterator
from itertools import cycle
from time import perf_counter

from gevent.event import Event

from loadgen.client.session import Outcome
from loadgen.metrics.window import Window
from loadgen.plan.model import Load
from loadgen.protocol.failure import Failure, Kind
from loadgen.strategy.schedule import due_times, iterations_for, load_at, share, think_times
from loadgen.strategy.step import Step
from loadgen.worker.alarm import Alarm
from loadgen.worker.dispatcher import RAISED
from loadgen.worker.floor import Floor, ignore_free_seat
from loadgen.worker.virtual_user import VirtualUser

# Waking for each call would cost more than the call, so at high rates those due within this time go out together.
_LEAST_SLEEP_S = 0.00015
# After this many turns, replies get a look in.
_BURST = 64
# A turn this late is dropped, which bounds the backlog of a generator that cannot keep up.
_MOST_LAG_S = 1.0
# Failures that come at once would otherwise make a closed loop spin.
_INSTANT_FAILURES = (Kind.CONNECT_FAILED, Kind.GENERATOR_LIMIT, Kind.PROXY, *RAISED)
_PAUSE_AFTER_THEM_S = 0.02
_RAMP_TICK_S = 0.05
_LOCUST_SPAWN_RATE = 1.0
# Allowance that went unused for this long is lost, so that it cannot pile up into a burst.
_CAP_SLACK_S = 0.02


class Pacer:
    def __init__(
        self, floor: Floor, seats: list[VirtualUser], step: Step, load: Load, place: tuple[int, int], seed: int
    ) -> None:
        self.spent = Event()
        """Set when it has begun all the turns that it may, before the time is up."""
        self.idle = Event()
        """Set when the last of those turns ends, where it can tell."""
        self._floor, self._seats, self._step, self._load, self._place = floor, list(seats), step, load, place
        self._seed = seed
        self._iterations_left = iterations_for(step, *place)
        self._alarm = Alarm(self._wake)

    def start(self, now: float, warmup: Window, scored: Window) -> None:
        raise NotImplementedError

    def use(self, window: Window) -> None:
        """The step has moved on to this window."""

    def stop(self) -> None:
        self._alarm.close()

    def _wake(self) -> None:
        raise NotImplementedError


class OpenPacer(Pacer):
    def start(self, now: float, warmup: Window, scored: Window) -> None:
        self._warmup, self._scored = warmup, scored
        self._started = now
        self._times_s = due_times(self._step, *self._place, self._load.arrivals, self._seed)
        self._next_s = next(self._times_s, math.inf)
        self._order = self._seat_order()
        self._wake()

    def _seat_order(self) -> Iterator[VirtualUser]:
        seats = [seat for seat in self._seats if not seat.leaving]
        if len({seat.lane for seat in seats}) == len(seats):
            return cycle(seats)
        # Users that share children, in a fixed order, would fall into step with the mix and give each child one tool.
        return cycle([seat for shift in range(min(len(seats), 61)) for seat in 4 * (seats[shift:] + seats[:shift])])

    def _wake(self) -> None:
        now = perf_counter()
        self._begin_due(now, _BURST)
        if self._next_s < math.inf:
            due = self._started + self._next_s
            self._alarm.set(due if due <= now else max(due, now + _LEAST_SLEEP_S))

    def _begin_due(self, now: float, most: float) -> None:
        floor, cap, warmup_s = self._floor, self._load.max_in_flight, self._step.warmup_s
        next_s, started = self._next_s, self._started
        while most > 0 and (due := started + next_s) <= now:
            seat = next(self._order, None)
            if seat is None:
                next_s = math.inf
                break
            if seat.leaving:
                self._order = self._seat_order()
                continue
            window = self._warmup
            if next_s >= warmup_s:
                window = self._scored
                self._iterations_left -= 1
            if self._iterations_left < 0:
                going = False
            elif floor.iterations >= cap or now - due > _MOST_LAG_S:
                going = seat.drop(due, window)
                most -= 0.01
            else:
                going = seat.begin(due, window)
                most -= 1
            next_s = next(self._times_s, math.inf) if going else math.inf
            if not going:
                self.spent.set()
        self._next_s = next_s

    def stop(self) -> None:
        """Whatever is already due is still sent or dropped, so that every due turn is counted."""
        super().stop()
        self._begin_due(perf_counter(), math.inf)
        self._next_s = math.inf


class ClosedPacer(Pacer):
    def start(self, now: float, warmup: Window, scored: Window) -> None:
        self._window = warmup if self._step.warmup_s else scored
        self._started = now
        self._resting: list[tuple[float, int, VirtualUser]] = []
        self._parked = [seat for seat in reversed(self._seats) if not seat.iterations]
        self._active = 0
        self._rng = random.Random(f"{self._seed}/{self._place[0]}")
        self._think_s = think_times(self._load.think, self._rng) if self._step.mode == "agents" else None
        self._back_to_back = not (self._think_s or self._step.spacing_s or any(seat.pauses for seat in self._seats))
        self._floor.on_free = self._on_free
        if not self._iterations_left:
            self.spent.set()
        self._wake()

    def use(self, window: Window) -> None:
        self._window = window

    def _on_free(self, seat: VirtualUser, outcome: Outcome) -> None:
        if seat.rank >= self._active:
            self._parked.append(seat)
        elif (self._back_to_back and type(outcome) is dict) or seat.leaving:
            self._begin(seat, None)
        else:
            think_s = seat.pauses.next_s if seat.pauses else self._think_s
            pause_s = _PAUSE_AFTER_THEM_S if isinstance(outcome, Failure) and outcome.kind in _INSTANT_FAILURES else 0
            pause_s = max(pause_s, think_s() if think_s else 0.0)
            now = perf_counter()
            due = max(now + pause_s, seat.began + self._step.spacing_s)
            if due <= now:
                self._begin(seat, None)
            else:
                self._rest(seat, due)
                if self._resting[0][2] is seat:
                    self._set_alarm(now)

    def _begin(self, seat: VirtualUser, due: float | None) -> None:
        window = self._window
        if seat.leaving or (window.scored and self._iterations_left <= 0):
            if not window.iterations:
                self.idle.set()
            return
        if not self._back_to_back:
            seat.began = due or perf_counter()
        if not seat.begin(due, window):
            self.spent.set()
        elif window.scored:
            self._iterations_left -= 1
            if self._iterations_left <= 0:
                self.spent.set()

    def _rest(self, seat: VirtualUser, due: float) -> None:
        heapq.heappush(self._resting, (due, seat.rank, seat))

    def _wake(self) -> None:
        now = perf_counter()
        self._follow_ramp(now)
        for _ in range(_BURST):
            if not self._resting or self._resting[0][0] > now:
                break
            due, _, seat = heapq.heappop(self._resting)
            if seat.rank >= self._active:
                self._parked.append(seat)
            else:
                # An agent is due when its thinking ends. A plain closed loop has no schedule to be late for.
                self._begin(seat, due if seat.pauses or self._think_s else None)
        self._set_alarm(now)

    def _follow_ramp(self, now: float) -> None:
        active = share(round(load_at(self._step, now - self._started)), *self._place)
        if active != self._active:
            self._active = active
            joining = [seat for seat in self._parked if seat.rank < active]
            self._parked = [seat for seat in self._parked if seat.rank >= active]
            for seat in joining:
                due = now + self._time_left_thinking_s(seat)
                if seat.pauses:
                    seat.pauses.restart(due)
                self._rest(seat, due)

    def _time_left_thinking_s(self, seat: VirtualUser) -> float:
        """As if the agent had been at work for ever: one is found in a long pause more often than in a short one."""
        as_in_locust = self._step.mode == "concurrency"
        think_s = seat.pauses.typical_s(may_sample=not as_in_locust) if seat.pauses else self._think_s
        if not think_s or self._step.spacing_s or self._step.load == 1:
            return 0.0
        pauses_s = [think_s() for _ in range(16)]
        left_s = self._rng.choices(pauses_s, pauses_s)[0] * self._rng.random() if sum(pauses_s) > 0 else 0.0
        if as_in_locust:
            # No user's first task comes later than Locust would have spawned it.
            index, workers = self._place
            return min(left_s, (seat.rank * workers + index) / (self._load.open_rate or _LOCUST_SPAWN_RATE))
        return left_s

    def _next_due(self) -> float:
        return self._resting[0][0] if self._resting else math.inf

    def _set_alarm(self, now: float) -> None:
        due = self._next_due()
        if self._step.ramp_from is not None:
            due = min(due, now + _RAMP_TICK_S)
        if due < math.inf:
            self._alarm.set(due if due <= now else max(due, now + _LEAST_SLEEP_S))

    def stop(self) -> None:
        super().stop()
        if self._floor.on_free == self._on_free:
            self._floor.on_free = ignore_free_seat


class CappedPacer(ClosedPacer):
    """A closed loop within `Step.max_calls_per_s`. A turn is charged the usual number of calls, and put right later."""

    def start(self, now: float, warmup: Window, scored: Window) -> None:
        assert self._step.max_calls_per_s
        users = math.ceil(max(self._step.load, self._step.ramp_from or 0))
        self._call_s = users / max(1, share(users, *self._place)) / self._step.max_calls_per_s
        self._free_at = now
        self._held: deque[VirtualUser] = deque()
        self._charged: dict[VirtualUser, float] = {}
        super().start(now, warmup, scored)

    def _on_free(self, seat: VirtualUser, outcome: Outcome) -> None:
        calls, seat.last_calls = seat.last_calls, 1
        self._floor.calls_per_iteration += (calls - self._floor.calls_per_iteration) / 8
        self._free_at += (calls - self._charged.pop(seat, calls)) * self._call_s
        super()._on_free(seat, outcome)

    def _begin(self, seat: VirtualUser, due: float | None) -> None:
        now = perf_counter()
        if self._held or self._free_at > now:
            self._held.append(seat)
            self._set_alarm(now)
        else:
            self._release(seat, due, now)

    def _release(self, seat: VirtualUser, due: float | None, now: float) -> None:
        calls = self._charged[seat] = self._floor.calls_per_iteration
        self._free_at = max(self._free_at, now - _CAP_SLACK_S) + calls * self._call_s
        super()._begin(seat, due)

    def _wake(self) -> None:
        now = perf_counter()
        for _ in range(_BURST):
            if self._held and self._free_at <= now:
                # The time that it was held is no latency.
                self._release(self._held.popleft(), None, now)
        super()._wake()

    def _next_due(self) -> float:
        return min(super()._next_due(), self._free_at if self._held else math.inf)


def pacer_for(step: Step) -> type[Pacer]:
    return OpenPacer if step.mode == "rate" else CappedPacer if step.max_calls_per_s else ClosedPacer
