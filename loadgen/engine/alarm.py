"""A timer for the event loop that is good to some tens of microseconds on Linux.

The loop's own timers round up to a millisecond, which an open loop would add to every latency.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import gevent

_CLOCK_MONOTONIC = 1
_ABSOLUTE = 1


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
        # `os.timerfd_create` arrives only in Python 3.13.
        libc = ctypes.CDLL(None, use_errno=True)
        self._fd = libc.timerfd_create(_CLOCK_MONOTONIC, os.O_NONBLOCK | os.O_CLOEXEC)
        if self._fd < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._set_time = libc.timerfd_settime
        self._interval_and_time = (ctypes.c_long * 4)()
        self._ring = ring
        self._is_set = False
        self._watcher = gevent.get_hub().loop.io(self._fd, 1)
        self._watcher.start(self._expire)

    def set(self, at_s: float) -> None:
        self._is_set = True
        self._arm(int(at_s), int(at_s % 1 * 1e9))

    def _arm(self, seconds: int, nanoseconds: int) -> None:
        # Arming clears the expiry too, which saves reading it.
        self._interval_and_time[2:] = [seconds, nanoseconds]
        self._set_time(self._fd, _ABSOLUTE, self._interval_and_time, None)

    def _expire(self) -> None:
        self._is_set = False
        try:
            self._ring()
        finally:
            if not self._is_set and self._fd >= 0:
                self._arm(0, 0)

    def close(self) -> None:
        if self._fd >= 0:
            self._watcher.close()
            os.close(self._fd)
            self._fd = -1


Alarm = TimerFdAlarm if sys.platform == "linux" else LoopAlarm
