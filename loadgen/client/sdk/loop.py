"""The process's one asyncio loop. It runs in one greenlet, and all of its waiting is done by gevent."""

import asyncio
import atexit
import os
import selectors
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import cache
from time import perf_counter
from typing import Any

import gevent
from gevent.event import AsyncResult, Event

from loadgen.protocol.failure import Failure, Kind

# The longest that a busy loop keeps gevent, and with it the sockets and the pacer, waiting between its own turns.
_TURN_S = 0.0005


class _Waiter(selectors.SelectSelector):
    """gevent reads every descriptor, so there is nothing to select: the loop waits for its timers or a nudge."""

    def __init__(self) -> None:
        super().__init__()
        self.nudged = Event()
        self._turn_ends = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0 or perf_counter() > self._turn_ends:
            self.nudged.clear()
            self.nudged.wait(timeout)
            self._turn_ends = perf_counter() + _TURN_S
        return []


class Loop:
    def __init__(self) -> None:
        self._waiter = _Waiter()
        self._loop = asyncio.SelectorEventLoop(self._waiter)
        gevent.spawn(self._loop.run_forever)
        self.nudge = self._waiter.nudged.set
        """To be called after touching an asyncio object from another greenlet."""
        # After a second Ctrl-C there are unfinished tasks, and each would be reported as it is collected.
        atexit.register(self._loop.set_exception_handler, lambda *_: None)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.nudge()
        # An empty context, or a task would inherit the variables of whichever call set it off.
        return self._loop.create_task(work, context=Context())

    def soon(self, callback: Callable[..., object], *arguments: object) -> None:
        self.nudge()
        self._loop.call_soon(callback, *arguments)

    def join(self, tasks: set[asyncio.Task[Any]], timeout_s: float) -> None:
        """Block a greenlet until the tasks have ended, or the time is up."""
        if tasks:
            ended = Event()
            self.spawn(asyncio.wait(set(tasks))).add_done_callback(lambda _: ended.set())
            ended.wait(timeout_s)

    async def in_greenlet[T](self, blocking: Callable[..., T], *arguments: object) -> T:
        """Await a function of ours that blocks, and that may raise Failure."""
        ended = asyncio.Event()

        def run() -> T | Failure:
            try:
                return blocking(*arguments)
            except Failure as failure:
                return failure
            finally:
                self.soon(ended.set)

        greenlet = gevent.spawn(run)
        try:
            await ended.wait()
        except asyncio.CancelledError:
            greenlet.kill(block=False)
            raise
        outcome: T | Failure = greenlet.get()
        if isinstance(outcome, Failure):
            raise outcome
        return outcome


class Milestone:
    """Something that a greenlet waits for, and the loop reaches or fails to. Only the first word counts."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.outcome: AsyncResult[Failure | None] = AsyncResult()
        self.settled = self.outcome.ready

    def settle(self, failure: Failure | None = None) -> None:
        if not self.settled():
            self.outcome.set(failure)

    def wait(self, timeout_s: float) -> None:
        """Raises Failure."""
        failure = self.outcome.wait(timeout_s)
        if not self.settled():
            raise Failure(Kind.TIMEOUT, f"no {self._what} within {timeout_s:g} s")
        if failure:
            raise failure


def process_loop() -> Loop:
    return _loop_of(os.getpid())


@cache
def _loop_of(pid: int) -> Loop:
    return Loop()
