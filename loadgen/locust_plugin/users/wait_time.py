"""A user's own `wait_time`, as the pacer needs it."""

import copy
import math
from collections.abc import Callable
from time import perf_counter

from locust import User

from loadgen.locust_plugin.private_api import restart_pacing

# Locust starts a user a second unless told otherwise.
_UNKNOWN_PAUSE_S = 1.0


def has_wait_time(user: User | type[User]) -> bool:
    wait_time = user.wait_time
    return getattr(wait_time, "__func__", wait_time) is not User.wait_time


def seconds_to_wait(user: User) -> float:
    seconds = user.wait_time()
    if not isinstance(seconds, int | float) or math.isnan(seconds):
        raise TypeError(f"it must return a number of seconds, not {seconds!r}")
    return max(0.0, seconds)


class WaitTime:
    def __init__(self, user: User, on_error: Callable[[Exception], None]) -> None:
        self.skip_next = False
        self._user, self._on_error = user, on_error

    def next_s(self) -> float:
        if self.skip_next:
            self.skip_next = False
            return 0.0
        try:
            return seconds_to_wait(self._user)
        except Exception as error:
            self._on_error(error)
            return math.inf

    def typical_s(self, *, may_sample: bool) -> Callable[[], float]:
        # A function of the user's own may count on being called once after each task.
        if not may_sample and getattr(self._user.wait_time, "__module__", "") != "locust.user.wait_time":
            return lambda: _UNKNOWN_PAUSE_S
        return self._sample_s

    def _sample_s(self) -> float:
        # `constant_pacing` keeps its state in the user.
        twin = WaitTime(copy.copy(self._user), lambda _: None)
        twin.restart(perf_counter())
        return seconds if (seconds := twin.next_s()) < math.inf else 0.0

    def restart(self, at: float) -> None:
        restart_pacing(self._user, at)
