"""What a worker's seats share, and the cancelling of their turns."""

from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

import gevent
from greenlet import greenlet

from loadgen.client.session import Outcome
from loadgen.engine.caller import Caller
from loadgen.engine.dispatcher import Dispatcher
from loadgen.engine.strands import Strands
from loadgen.measure.meter import Meter
from loadgen.measure.window import Window

if TYPE_CHECKING:
    from loadgen.engine.seat import Seat

LAST_ANSWER_S = 3.0
CLEAN_UP_S = 7.0
UNSTOPPABLE = "A task went on after it was cancelled. Let GreenletExit through: catch Exception, not BaseException."
_POLL_S = 0.005


def ignore_free_seat(seat: Seat, outcome: Outcome) -> None:
    pass


def wait_until(done: Callable[[], object], timeout_s: float) -> bool:
    give_up = perf_counter() + timeout_s
    while not done():
        if perf_counter() > give_up:
            return False
        gevent.sleep(_POLL_S)
    return True


class Floor:
    def __init__(self, dispatcher: Dispatcher, unscored: Window, meter: Meter) -> None:
        self.dispatcher = dispatcher
        self.unscored = unscored
        self.turns = 0
        """Now in flight."""
        self.strands = Strands()
        self.running: dict[greenlet, tuple[Seat, Caller]] = {}
        """The turns that have a greenlet."""
        self.calls_a_turn = 1.0
        """Of late, where calls are capped."""
        self.on_free: Callable[[Seat, Outcome], None] = ignore_free_seat
        self.out_of_data: str | None = None
        self.closed = False
        """Every turn has been cancelled, so nothing waits for one any more."""
        self._meter = meter

    def cancel(self, *windows: Window) -> bool:
        """End the turns of some windows, or of all, with a bounded time to clean up. False if some went on."""

        def turns() -> dict[greenlet, Caller]:
            return {
                strand: caller
                for strand, (_, caller) in self.running.items()
                if not windows or caller.window in windows
            }

        # Lets those that have yet to start do so.
        gevent.sleep(0)
        saving = {strand: caller for strand, caller in turns().items() if caller.saves_for_clean_up}
        for caller in saving.values():
            caller.winding_down = True
        self.interrupt(turns(), lambda caller: caller.thinking or not caller.saves_for_clean_up)
        wait_until(
            lambda: all(each.cleaning_up or strand not in self.running for strand, each in saving.items()),
            LAST_ANSWER_S,
        )
        self.interrupt(turns())
        if not wait_until(lambda: not turns(), CLEAN_UP_S):
            self._meter.notice(
                "clean-up",
                f"The clean-up of {len(turns()):,} cancelled flows or tasks was cut short after {CLEAN_UP_S:g} s, so "
                "what they made may be left on the server.",
            )
            for caller in turns().values():
                caller.cleaning_up = False
            self.interrupt(turns())
        for caller in turns().values():
            caller.winding_down = caller.closed = True
        for window in windows or (None,):
            self.dispatcher.cancel(window)
        return not turns()

    def interrupt(self, turns: dict[greenlet, Caller], chosen: Callable[[Caller], bool] = bool) -> None:
        """Raise GreenletExit in those that are not yet cleaning up."""

        def throw() -> None:
            for strand, caller in turns.items():
                # Its greenlet may have gone on to another turn.
                if self.running.get(strand, (None, None))[1] is caller and chosen(caller) and not caller.cleaning_up:
                    caller.cleaning_up = True
                    strand.throw()

        gevent.get_hub().loop.run_callback(throw)
        gevent.sleep(0)
