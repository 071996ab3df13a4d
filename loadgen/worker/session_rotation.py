"""A succession of sessions, as `load.session_life` and `load.abandon` ask. It serves one user, or a pool's few."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from loadgen.client.reconnecting import ReconnectingSession
from loadgen.plan.model import Load


@dataclass(eq=False)
class SessionLease:
    keeper: ReconnectingSession
    calls: int = 0
    visitors: int = 0


class SessionRotation:
    def __init__(self, new_keeper: Callable[[], ReconnectingSession], load: Load, abandons: Callable[[], bool]) -> None:
        self._new_keeper = new_keeper
        self._abandons = abandons
        self._life = {"kept": math.inf, "per-flow": 1}.get(str(load.session_life)) or int(load.session_life)
        self._tenures: set[SessionLease] = set()
        self._current = None if load.session_life == "per-flow" else self._begin()
        self.kept = self._current.keeper if self._current and self._life == math.inf else None
        """The one session, where it is never renewed."""

    def _begin(self) -> SessionLease:
        tenure = SessionLease(self._new_keeper())
        self._tenures.add(tenure)
        return tenure

    @property
    def keeper(self) -> ReconnectingSession | None:
        return self._current.keeper if self._current else None

    def enter(self) -> SessionLease:
        """A session for one turn, which counts as one call until it leaves."""
        tenure = self._current = self._current or self._begin()
        tenure.calls += 1
        tenure.visitors += 1
        self._retire_if_spent(tenure)
        return tenure

    def leave(self, tenure: SessionLease, calls: int = 1) -> None:
        """The last turn to leave a spent session closes it, and blocks for that."""
        tenure.calls += max(0, calls - 1)
        tenure.visitors -= 1
        self._retire_if_spent(tenure)
        if tenure is not self._current and not tenure.visitors:
            self._end(tenure)

    def _retire_if_spent(self, tenure: SessionLease) -> None:
        if tenure is self._current and tenure.calls >= self._life:
            self._current = None

    def _end(self, tenure: SessionLease) -> None:
        if tenure in self._tenures:
            self._tenures.remove(tenure)
            tenure.keeper.close(politely=not self._abandons())

    def close(self) -> None:
        self._current = None
        for tenure in list(self._tenures):
            self._end(tenure)
