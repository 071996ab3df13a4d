"""What one worker's calls share during a run: measurements, secrets, and the iterations in flight."""

import os
from collections.abc import Callable, Iterable
from time import perf_counter
from typing import Any

import gevent
from gevent.pool import Group
from greenlet import greenlet

from loadgen import messages
from loadgen.client.connector import Connector
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Outcome
from loadgen.metrics.meter import Meter
from loadgen.metrics.tally import Series
from loadgen.metrics.window import Window
from loadgen.plan.credentials import learn_secrets
from loadgen.plan.model import Plan, Target
from loadgen.plan.resolution import resolve
from loadgen.secrets.redaction import Redactor
from loadgen.text import printable
from loadgen.worker.alarm import Alarm
from loadgen.worker.caller import Caller, CallListener
from loadgen.worker.dispatcher import Dispatcher
from loadgen.worker.greenlet_pool import GreenletPool

CLEAN_UP_S = 7.0
_LAST_ANSWER_S = 3.0
# Not a round number, so that ticks do not keep landing on a schedule's calls.
_TICK_S = 0.0237


def wait_until(done: Callable[[], object], timeout_s: float, poll_s: float = 0.005) -> bool:
    give_up = perf_counter() + timeout_s
    while not done():
        if perf_counter() > give_up:
            return False
        gevent.sleep(poll_s)
    return True


def ignore_end(user: object, outcome: Outcome) -> None:
    pass


class WorkerContext:
    def __init__(self, send: Callable[[messages.Reply], None] = lambda _: None) -> None:
        self.send = send
        """To the coordinator. It may block."""
        self.meter = Meter()
        self.redact = Redactor()
        self.safe = self.redact.safe
        self.dispatcher = Dispatcher(self.meter, self.redact)
        self.loop_lags_s: list[float] = []
        self._series: set[Series] = set()
        self.unscored = Window(self._series)
        """For the calls that belong to no step."""
        self.windows = [self.unscored]
        self.iterations = 0
        """Now in flight."""
        self.on_iteration_end: Callable[[Any, Outcome], None] = ignore_end
        """Set by a closed loop's pacer, and given the virtual user."""
        self.greenlets = GreenletPool()
        self.running: dict[greenlet, Caller] = {}
        """The iterations that have a greenlet."""
        self.calls_per_iteration = 1.0
        """A moving average, kept only where calls are capped."""
        self.out_of_data: str | None = None
        self.failed = False
        self.cancelled = False
        """Every iteration has been cancelled, so nothing waits for one any more."""
        self._sending = Group()
        self._alarm = Alarm(self._tick)
        self._set_tick(perf_counter())

    def new_window(self, step: int, *, scored: bool) -> Window:
        self.windows.append(Window(self._series, step, scored=scored))
        return self.windows[-1]

    def resolve(self, target: Target | Plan) -> Target:
        learn_secrets(self.redact, target, os.environ)
        return resolve(target.target if isinstance(target, Plan) else target, os.environ)

    def connector(self, resolved: Target, session_headers: Callable[[], dict[str, str]]) -> Connector:
        return Connector(resolved, self.meter, self.redact.add, session_headers)

    def caller(self, session: ReconnectingSession, listener: CallListener | None = None) -> Caller:
        """For calls that belong to no step."""
        return Caller(self.dispatcher, session, self.unscored, listener)

    def safe_lines(self, message: str) -> str:
        """Like `safe`, but it keeps the message's lines and their indents."""
        lines = self.redact(message).split("\n")
        return "\n".join(" " * (len(line) - len(line.lstrip(" "))) + printable(line.strip(), 1000) for line in lines)

    def send_soon(self, reply: messages.Reply) -> None:
        """For the event loop, which must not block."""
        self._sending.spawn(self.send, reply)

    def end_run(self, reason: str) -> None:
        """What has run so far is judged."""
        self.send_soon(messages.StopAsked(self.safe(reason)))

    def fail_run(self, reason: str) -> None:
        """The run ends with no valid result."""
        if not self.failed:
            self.failed = True
            self.send_soon(messages.Failed(self.safe(reason)))

    def cancel(self, *windows: Window) -> None:
        """End the iterations of some windows, or of all. Blocks for a bounded time, so that they can clean up."""

        def callers() -> list[Caller]:
            return [caller for caller in self.running.values() if not windows or caller.window in windows]

        # Lets those that have yet to start do so.
        gevent.sleep(0)
        for caller in callers():
            caller.cancelled = caller.has_clean_up
        # A flow's `finally` steps may need what its call in flight returns.
        self.interrupt(caller for caller in callers() if caller.thinking or not caller.has_clean_up)
        wait_until(lambda: all(caller.cleaning_up for caller in callers()), _LAST_ANSWER_S)
        self.interrupt(callers())
        if not wait_until(lambda: not callers(), CLEAN_UP_S):
            self.meter.notice(
                "clean-up",
                f"The clean-up of {len(callers()):,} cancelled flows or tasks was cut short after {CLEAN_UP_S:g} s, so "
                "what they made may be left on the server.",
            )
            for caller in callers():
                caller.cleaning_up = False
            self.interrupt(callers())
        for caller in callers():
            caller.cancelled = caller.closed = True
            self.fail_run("A task went on after it was cancelled. Catch Exception, not BaseException or GreenletExit.")
        self.dispatcher.cancel(*windows)
        # An iteration that has ended may still be closing its session.
        wait_until(lambda: self.failed or not any(each.iterations for each in windows or self.windows), CLEAN_UP_S)

    def interrupt(self, callers: Iterable[Caller]) -> None:
        """Raise GreenletExit in the iterations of these callers, unless they are already cleaning up."""
        chosen = set(callers)

        def throw() -> None:
            for running, caller in list(self.running.items()):
                if caller in chosen and not caller.cleaning_up:
                    caller.cleaning_up = True
                    running.throw()

        gevent.get_hub().loop.run_callback(throw)
        gevent.sleep(0)

    def _set_tick(self, now: float) -> None:
        self._tick_due = now + _TICK_S
        self._alarm.set(self._tick_due)

    def _tick(self) -> None:
        now = perf_counter()
        self.loop_lags_s.append(now - self._tick_due)
        self._set_tick(now)
        self.dispatcher.expire(now)
        for window in self.windows:
            window.fold()

    def close(self) -> None:
        self._alarm.close()
        self._sending.join()
