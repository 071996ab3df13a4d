"""A timer for the event loop that is good to some tens of microseconds on Linux.

The loop's own timers round up to a millisecond, which an open loop would add to every latency.
"""

import os
import sys
from collections.abc import Callable
from time import CLOCK_MONOTONIC, perf_counter
from typing import Any

import gevent


class LoopAlarm:
    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring = ring
        self._loop = gevent.get_hub().loop
        self._watcher: Any = self._loop.timer(0)

    def set(self, at_s: float) -> None:
        """Ring once when `perf_counter` reaches `at_s`, in place of any time set before."""
        self._watcher.close()
        self._watcher = self._loop.timer(max(0.0, at_s - perf_counter()))
        self._watcher.start(self._ring, update=True)

    def close(self) -> None:
        self._watcher.close()


class TimerFdAlarm(LoopAlarm):
    def __init__(self, ring: Callable[[], None]) -> None:
        self._fd = os.timerfd_create(CLOCK_MONOTONIC, flags=os.TFD_NONBLOCK | os.TFD_CLOEXEC)
        self._ring = ring
        self._is_set = False
        self._watcher = gevent.get_hub().loop.io(self._fd, 1)
        self._watcher.start(self._expire)

    def set(self, at_s: float) -> None:
        self._is_set = True
        # Setting it clears the expiry too, which saves reading it.
        os.timerfd_settime(self._fd, flags=os.TFD_TIMER_ABSTIME, initial=at_s)

    def _expire(self) -> None:
        self._is_set = False
        try:
            self._ring()
        finally:
            if not self._is_set and self._fd >= 0:
                os.timerfd_settime(self._fd, initial=0)

    def close(self) -> None:
        if self._fd >= 0:
            self._watcher.close()
            os.close(self._fd)
            self._fd = -1


Alarm = TimerFdAlarm if sys.platform == "linux" else LoopAlarm
