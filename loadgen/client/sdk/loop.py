"""The process's one asyncio loop. It runs in one greenlet, and all of its waiting is done by gevent."""

import asyncio
import atexit
import os
import selectors
from collections.abc import Callable, Coroutine
from contextvars import Context
from functools import cache, partial
from time import perf_counter
from typing import Any

import gevent
from gevent.event import Event
from gevent.util import wrap_errors

from loadgen.protocol.failure import Failure

# The longest that a busy loop keeps gevent, and with it the sockets and the pacer, waiting between its own passes.
_SLICE_S = 0.0005


class _Waiter(selectors.SelectSelector):
    """gevent reads every descriptor, so there is nothing to select: the loop waits for its timers or to be woken."""

    def __init__(self) -> None:
        super().__init__()
        self.woken = Event()
        self._slice_ends = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout != 0 or perf_counter() > self._slice_ends:
            self.woken.clear()
            self.woken.wait(timeout)
            self._slice_ends = perf_counter() + _SLICE_S
        return []


class Loop:
    def __init__(self) -> None:
        self._waiter = _Waiter()
        self._loop = asyncio.SelectorEventLoop(self._waiter)
        gevent.spawn(self._loop.run_forever)
        self.wake = self._waiter.woken.set
        """To be called after touching an asyncio object from another greenlet."""
        # After a second Ctrl-C there are unfinished tasks, and each would be reported as it is collected.
        atexit.register(self._loop.set_exception_handler, lambda *_: None)

    def spawn[T](self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        self.wake()
        # An empty context, or a task would inherit the variables of whichever call set it off.
        return self._loop.create_task(work, context=Context())

    def soon(self, callback: Callable[..., object], *arguments: object) -> None:
        self.wake()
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
        greenlet = gevent.spawn(partial(wrap_errors((Failure,), blocking), *arguments))
        greenlet.rawlink(lambda _: self.soon(ended.set))
        try:
            await ended.wait()
        finally:
            greenlet.kill(block=False)
        if isinstance(outcome := greenlet.get(), Failure):
            raise outcome
        return outcome


def process_loop() -> Loop:
    return _loop_of(os.getpid())


@cache
def _loop_of(pid: int) -> Loop:
    """A forked worker needs one of its own."""
    return Loop()
