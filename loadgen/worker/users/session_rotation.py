"""One session after another, as `load.session_life` and `load.abandon` ask, for one user or for a few that share."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from loadgen.client.reconnecting import ReconnectingSession
from loadgen.plan.model import Load


@dataclass(eq=False)
class SessionLease:
    session: ReconnectingSession
    calls: int = 0
    holders: int = 0


class SessionRotation:
    def __init__(self, new: Callable[[], ReconnectingSession], load: Load, abandons: Callable[[], bool]) -> None:
        self._new_session, self._abandons = new, abandons
        self._most_calls = {"kept": math.inf, "per-flow": 1}.get(str(load.session_life)) or int(load.session_life)
        self._leases: set[SessionLease] = set()
        self._current = None if load.session_life == "per-flow" else self._open()
        self.first = self._current.session if self._current else None
        """The session that the user starts with."""
        self.kept = self.first if self._most_calls == math.inf else None
        """The only session, where it is never renewed."""

    def _open(self) -> SessionLease:
        self._leases.add(lease := SessionLease(self._new_session()))
        return lease

    def acquire(self) -> SessionLease:
        """A session for one iteration, which counts as one call until it is released."""
        lease = self._current = self._current or self._open()
        lease.holders += 1
        self._count(lease, 1)
        return lease

    def release(self, lease: SessionLease, calls: int = 1) -> None:
        """The last holder of a session that is used up closes it, and blocks for that."""
        lease.holders -= 1
        self._count(lease, max(0, calls - 1))
        if lease is not self._current and not lease.holders:
            self._close(lease)

    def _count(self, lease: SessionLease, calls: int) -> None:
        lease.calls += calls
        if lease is self._current and lease.calls >= self._most_calls:
            self._current = None

    def _close(self, lease: SessionLease) -> None:
        if lease in self._leases:
            self._leases.remove(lease)
            lease.session.close(politely=not self._abandons())

    def close(self) -> None:
        self._current = None
        for lease in list(self._leases):
            self._close(lease)
