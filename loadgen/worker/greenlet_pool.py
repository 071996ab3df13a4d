"""Greenlets that are used again, for flows and Python tasks. Making one costs more than a call does."""

from collections.abc import Callable
from typing import Any

import gevent
from greenlet import greenlet

_MOST_IDLE = 2000

type Work = tuple[Callable[..., None], tuple[Any, ...]]


class GreenletPool:
    def __init__(self) -> None:
        self._hub = gevent.get_hub()
        self._soon = self._hub.loop.run_callback
        self._idle: list[greenlet] = []

    def run(self, function: Callable[..., None], *arguments: Any) -> None:
        """It starts on the event loop's next turn."""
        self._soon(self._start, (function, arguments))

    def _start(self, work: Work) -> None:
        pooled = self._idle.pop() if self._idle else None
        # A dead greenlet is falsy. A timeout that a task left running can kill an idle one.
        (pooled or greenlet(self._serve, self._hub)).switch(work)

    def _serve(self, work: Work) -> None:
        pooled = greenlet.getcurrent()
        while True:
            function, arguments = work
            function(*arguments)
            if len(self._idle) >= _MOST_IDLE:
                return
            self._idle.append(pooled)
            del work, function, arguments
            work = self._hub.switch()
