"""Greenlets that are used again, for flows and Python tasks. Making one costs more than a call does."""

from collections.abc import Callable
from typing import Any

import gevent
from greenlet import greenlet

_MOST_IDLE = 2000

Work = tuple[object, Callable[..., None], tuple[Any, ...]]


class Strands:
    def __init__(self) -> None:
        self._hub = gevent.get_hub()
        self._soon = self._hub.loop.run_callback
        self._idle: list[greenlet] = []
        self._groups: dict[greenlet, object] = {}

    def run(self, group: object, function: Callable[..., None], *arguments: Any) -> None:
        """It starts on the event loop's next turn."""
        self._soon(self._start, (group, function, arguments))

    def _start(self, work: Work) -> None:
        strand = self._idle.pop() if self._idle else None
        # One is false if it has died while idle, as of a timeout that a task left running.
        (strand or greenlet(self._serve, self._hub)).switch(work)

    def _serve(self, work: Work) -> None:
        strand = greenlet.getcurrent()
        while True:
            self._groups[strand], function, arguments = work
            try:
                function(*arguments)
            finally:
                self._groups.pop(strand, None)
            if len(self._idle) >= _MOST_IDLE:
                return
            self._idle.append(strand)
            del work, function, arguments
            work = self._hub.switch()

    def kill(self, group: object | None) -> None:
        """End the work of one group, or of all, including any that has yet to start. Each is told only once."""
        self._soon(self._kill, group)
        gevent.sleep(0)

    def _kill(self, group: object | None) -> None:
        for strand in [strand for strand, its in self._groups.items() if group is None or its is group]:
            if self._groups.pop(strand, None) is not None:
                strand.throw()
