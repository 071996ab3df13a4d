"""What a worker's seats share, and the cancelling of their turns."""

from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING

import gevent
from greenlet import greenlet

from loadgen.client.session import Outcome
from loadgen.metrics.meter import Meter
from loadgen.metrics.window import Window
from loadgen.worker.caller import Caller
from loadgen.worker.dispatcher import Dispatcher
from loadgen.worker.greenlet_pool import GreenletPool

if TYPE_CHECKING:
    from loadgen.worker.virtual_user import VirtualUser

LAST_ANSWER_S = 3.0
CLEAN_UP_S = 7.0
UNSTOPPABLE = "A task went on after it was cancelled. Let GreenletExit through: catch Exception, not BaseException."
_POLL_S = 0.005


def ignore_free_seat(seat: VirtualUser, outcome: Outcome) -> None:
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
        self.iterations = 0
        """Now in flight."""
        self.strands = GreenletPool()
        self.running: dict[greenlet, tuple[VirtualUser, Caller]] = {}
        """The turns that have a greenlet."""
        self.calls_per_iteration = 1.0
        """Of late, where calls are capped."""
        self.on_free: Callable[[VirtualUser, Outcome], None] = ignore_free_seat
        self.out_of_data: str | None = None
        self.closed = False
        """Every turn has been cancelled, so nothing waits for one any more."""
        self._meter = meter

    def cancel(self, *windows: Window) -> bool:
        """End the turns of some windows, or of all, with a bounded time to clean up. False if some went on."""

        def iterations() -> dict[greenlet, Caller]:
            return {
                strand: caller
                for strand, (_, caller) in self.running.items()
                if not windows or caller.window in windows
            }

        # Lets those that have yet to start do so.
        gevent.sleep(0)
        saving = {strand: caller for strand, caller in iterations().items() if caller.saves_for_clean_up}
        for caller in saving.values():
            caller.winding_down = True
        self.interrupt(iterations(), lambda caller: caller.thinking or not caller.saves_for_clean_up)
        wait_until(
            lambda: all(each.cleaning_up or strand not in self.running for strand, each in saving.items()),
            LAST_ANSWER_S,
        )
        self.interrupt(iterations())
        if not wait_until(lambda: not iterations(), CLEAN_UP_S):
            self._meter.notice(
                "clean-up",
                f"The clean-up of {len(iterations()):,} cancelled flows or tasks was cut short after {CLEAN_UP_S:g} s, so "
                "what they made may be left on the server.",
            )
            for caller in iterations().values():
                caller.cleaning_up = False
            self.interrupt(iterations())
        for caller in iterations().values():
            caller.winding_down = caller.closed = True
        for window in windows or (None,):
            self.dispatcher.cancel(window)
        return not iterations()

    def interrupt(self, iterations: dict[greenlet, Caller], chosen: Callable[[Caller], bool] = bool) -> None:
        """Raise GreenletExit in those that are not yet cleaning up."""

        def throw() -> None:
            for strand, caller in iterations.items():
                # Its greenlet may have gone on to another turn.
                if self.running.get(strand, (None, None))[1] is caller and chosen(caller) and not caller.cleaning_up:
                    caller.cleaning_up = True
                    strand.throw()

        gevent.get_hub().loop.run_callback(throw)
        gevent.sleep(0)
