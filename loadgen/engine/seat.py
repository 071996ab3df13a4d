"""A Locust user's place in the load: it takes a turn whenever the pacer gives it one."""

import traceback
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Protocol

from gevent.event import Event

from loadgen.client.session import Outcome
from loadgen.engine.caller import Caller
from loadgen.engine.dispatcher import Dispatcher
from loadgen.engine.lane import Lane
from loadgen.engine.strands import Strands
from loadgen.measure.tally import FLOW
from loadgen.measure.window import Window
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Request
from loadgen.workload.data import OutOfData

_CANCELLED = Failure(Kind.CANCELLED)


class Script(Protocol):
    """A flow, or a Python task."""

    @property
    def name(self) -> str: ...

    def run(self, caller: Caller) -> None: ...


class Floor:
    """What a worker's seats share."""

    def __init__(self, dispatcher: Dispatcher, unscored: Window) -> None:
        self.dispatcher = dispatcher
        self.unscored = unscored
        self.turns = 0
        """Now in flight."""
        self.strands = Strands()
        self.on_free: Callable[[Seat, Outcome], None] = ignore_free_seat
        self.out_of_data: str | None = None

    def cancel(self, window: Window | None = None) -> None:
        """End on purpose the turns of one window, or all of them."""
        self.strands.kill(window)
        self.dispatcher.cancel(window)


def ignore_free_seat(seat: Seat, outcome: Outcome) -> None:
    pass


class Seat:
    def __init__(self, floor: Floor, lane: Lane, next_turn: Callable[[], Request | Script], rank: int) -> None:
        self.lane = lane
        self.next_turn = next_turn
        self.rank = rank
        self.turns = 0
        self.began = 0.0
        self.think_s: Callable[[], float] | None = None
        """The user's own `wait_time`."""
        self.ready = Event()
        self.trouble: Failure | None = None
        self.leaving = False
        self._floor = floor
        self._begin_call = floor.dispatcher.begin
        self._then = self._end

    def begin(self, due: float | None, window: Window) -> bool:
        """False if the data has run out. With no `due`, the turn is due now."""
        floor = self._floor
        try:
            turn = self.next_turn()
        except OutOfData as error:
            floor.out_of_data = str(error)
            return False
        self.turns += 1
        floor.turns += 1
        window.turns += 1
        keeper = self.lane.kept
        if keeper and type(turn) is Request:
            self._begin_call(keeper, turn, due, window, self._then)
        else:
            floor.strands.run(window, self._play, turn, due, window)
        return True

    def drop(self, due: float, window: Window) -> bool:
        try:
            turn = self.next_turn()
        except OutOfData as error:
            self._floor.out_of_data = str(error)
            return False
        self._floor.dispatcher.drop(window, _key(turn), due)
        return True

    def _end(self, window: Window, outcome: Outcome) -> None:
        floor = self._floor
        self.turns -= 1
        floor.turns -= 1
        window.turns -= 1
        floor.on_free(self, outcome)

    def _play(self, turn: Request | Script, due: float | None, window: Window) -> None:
        dispatcher = self._floor.dispatcher
        outcome: Outcome = _CANCELLED
        late_s = perf_counter() - due if due else 0.0
        tenure = self.lane.enter()
        caller = None
        try:
            # Setting up a session is timed apart, so the turn's clock starts once it has one. The wait for one that
            # was lost is the server's doing, and counts.
            refusal = None if tenure.keeper.has_opened else tenure.keeper.wait()
            sent = perf_counter()
            if refusal:
                outcome = refusal
            else:
                caller = Caller(dispatcher, tenure.keeper, window, sent - late_s if due else None)
                outcome = self._perform(turn, caller)
        finally:
            now = perf_counter()
            if not caller:
                sent = now
            if not (caller and isinstance(turn, Request)):
                dispatcher.record(window, _key(turn), sent - late_s, sent, now, outcome)
            try:
                self.lane.leave(tenure, caller.calls if caller else 0)
            finally:
                self._end(window, outcome)

    def _perform(self, turn: Request | Script, caller: Caller) -> Outcome:
        try:
            if isinstance(turn, Request):
                return caller.call(turn)
            turn.run(caller)
        except Failure as failure:
            return failure
        except OutOfData as error:
            self._floor.out_of_data = str(error)
            return _CANCELLED
        except Exception as error:
            return task_exception(error)
        return {}


def _key(turn: Request | Script) -> tuple[str, str]:
    return turn.method if isinstance(turn, Request) else FLOW, turn.name


def task_exception(error: Exception) -> Failure:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return Failure(Kind.TASK_EXCEPTION, f"{error!r} at {Path(frame.filename).name}:{frame.lineno}")
