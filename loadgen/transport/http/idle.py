"""When a server closes idle connections. A request that crossed the close on the wire would look like a failure."""

import re
from collections import deque

_COMMON_TIMEOUTS_S = (2.0, 5.0, 6.0, 60.0, 75.0)
_ANNOUNCED = re.compile(rb"timeout=(\d{1,6})")
_LATE_BY_S = 0.1


class IdleTimeouts:
    def __init__(self) -> None:
        self._seen_s: deque[float] = deque(maxlen=4)
        self._longest_open_s = 0.0

    def saw_close(self, idle_s: float) -> None:
        self._seen_s.append(idle_s)

    def saw_open(self, idle_s: float) -> None:
        self._longest_open_s = max(self._longest_open_s, idle_s)

    def may_be_closing(self, idle_s: float, keep_alive_header: bytes = b"") -> bool:
        """A timeout that is only common or announced is ruled out once a connection has outlived it."""
        guesses_s = (*_COMMON_TIMEOUTS_S, *map(float, _ANNOUNCED.findall(keep_alive_header)))
        timeouts_s = (*self._seen_s, *(each for each in guesses_s if self._longest_open_s < each + _LATE_BY_S))
        return any(each - min(0.5, each / 4) < idle_s < each + _LATE_BY_S for each in timeouts_s)
