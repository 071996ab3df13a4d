"""A Locust user's place in the load: it takes a turn whenever the pacer gives it one."""

from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from gevent.event import Event
from greenlet import GreenletExit, getcurrent

from loadgen.client.session import Outcome
from loadgen.metrics.tally import FLOW
from loadgen.metrics.window import Window
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Request
from loadgen.worker.caller import Caller, CallListener
from loadgen.worker.floor import Floor
from loadgen.worker.session_rotation import SessionRotation
from loadgen.workload.data.table import OutOfData

_CANCELLED = Failure(Kind.CANCELLED)


class Script(Protocol):
    """A flow, or a Python task."""

    @property
    def name(self) -> str: ...

    @property
    def cleans_up(self) -> bool: ...

    def run(self, caller: Caller) -> None: ...


class Pauses(Protocol):
    """A user's own `wait_time`."""

    def next_s(self) -> float: ...

    def typical_s(self, *, may_sample: bool) -> Callable[[], float]:
        """A source of pauses like its own, whose use leaves `next_s` as it was."""

    def restart(self, at: float) -> None:
        """The user's next turn, at that time, is the first of a step."""


class VirtualUser:
    next_iteration: Callable[[], Request | Script]
    on_error: Callable[[BaseException], Outcome]
    """What an exception that got out of a turn makes of it."""

    def __init__(self, floor: Floor, lane: SessionRotation, rank: int) -> None:
        self.lane = lane
        self.rank = rank
        self.iterations = 0
        self.began = 0.0
        self.last_calls = 1
        """Of the last turn that had a greenlet."""
        self.pauses: Pauses | None = None
        self.ready = Event()
        self.trouble: Failure | None = None
        self.leaving = False
        self._floor = floor
        self._begin_call = floor.dispatcher.begin
        self._then = self._end
        self.listen(None)

    def listen(self, listener: CallListener | None) -> None:
        self.listener = listener
        # A listener may block, so a call that it hears of needs a greenlet.
        self._direct = None if listener else self.lane.kept

    def begin(self, due: float | None, window: Window) -> bool:
        """False if the data has run out. With no `due`, the turn is due now."""
        floor = self._floor
        try:
            turn = self.next_iteration()
        except OutOfData as error:
            floor.out_of_data = str(error)
            return False
        self.iterations += 1
        floor.iterations += 1
        window.iterations += 1
        keeper = self._direct
        if keeper and type(turn) is Request:
            self._begin_call(keeper, turn, due, window, self._then)
        else:
            floor.strands.run(self._play, turn, due, window)
        return True

    def drop(self, due: float, window: Window) -> bool:
        try:
            turn = self.next_iteration()
        except OutOfData as error:
            self._floor.out_of_data = str(error)
            return False
        self._floor.dispatcher.drop(window, _key(turn), due)
        return True

    def _end(self, window: Window, outcome: Outcome) -> None:
        floor = self._floor
        self.iterations -= 1
        floor.iterations -= 1
        window.iterations -= 1
        floor.on_free(self, outcome)

    def _play(self, turn: Request | Script, due: float | None, window: Window) -> None:
        floor, strand = self._floor, getcurrent()
        outcome: Outcome = _CANCELLED
        late_s = perf_counter() - due if due else 0.0
        tenure = self.lane.enter()
        caller = Caller(floor.dispatcher, tenure.keeper, window, self.listener)
        floor.running[strand] = self, caller
        sent = None
        try:
            # Setting up a session is timed apart, so the turn's clock starts once it has one. The wait for one that
            # was lost is the server's doing, and counts.
            refusal = None if tenure.keeper.has_opened else tenure.keeper.wait()
            sent = perf_counter()
            caller.due = sent - late_s if due else None
            outcome = self._perform(turn, caller, refusal)
        finally:
            now = perf_counter()
            del floor.running[strand]
            if not (caller.calls and isinstance(turn, Request)):
                sent = sent or now
                floor.dispatcher.record(window, _key(turn), sent - late_s, sent, now, outcome)
            try:
                self.lane.leave(tenure, caller.calls)
            finally:
                self.last_calls = caller.calls
                self._end(window, outcome)

    def _perform(self, turn: Request | Script, caller: Caller, refusal: Failure | None) -> Outcome:
        try:
            if refusal:
                if self.listener and isinstance(turn, Request):
                    self.listener(turn, refusal, 0.0)
            elif isinstance(turn, Request):
                return caller.call(turn)
            else:
                caller.saves_for_clean_up = turn.cleans_up
                turn.run(caller)
        except OutOfData as error:
            self._floor.out_of_data = str(error)
            return _CANCELLED
        except GreenletExit, KeyboardInterrupt:
            raise
        except BaseException as error:
            outcome = self.on_error(error)
            return refusal or outcome
        return refusal or {}


def _key(turn: Request | Script) -> tuple[str, str]:
    return turn.method if isinstance(turn, Request) else FLOW, turn.name
