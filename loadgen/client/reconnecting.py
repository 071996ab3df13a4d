"""Keeps a session open: one that is lost is counted, and replaced with back-off."""

import random
from collections.abc import Callable
from time import perf_counter

import gevent
from gevent.event import AsyncResult
from gevent.pool import Group

from loadgen.client.session import Call, Session
from loadgen.metrics.meter import Count, Meter, Phase
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.base import backoff_s

# After a session has lasted this long, the back-off starts again from its shortest pause.
_HEALTHY_AFTER_S = 1.0


class ReconnectingSession:
    """A call that finds no session waits for the next attempt to open one, and fails if that does."""

    def __init__(self, open_session: Callable[[], Session], meter: Meter, first: Session | None = None) -> None:
        """`first` is a session that is already open."""
        self.session: Session | None = None
        self._open_session = open_session
        self._meter = meter
        self._waiting: dict[Call, None] = {}
        self._attempt: AsyncResult[Failure | None] = AsyncResult()
        self._failures = 0
        self._opened_at = 0.0
        self._closing = Group()
        self._opener: gevent.Greenlet[..., None] | None = None
        if first:
            self._keep(first)
        else:
            self._opener = gevent.spawn(self._open, None)

    @property
    def has_opened(self) -> bool:
        return self._opened_at > 0

    def wait(self) -> Failure | None:
        """Block until there is a session, or the next attempt to open one has failed."""
        return None if self.session else self._attempt.get()

    def start(self, call: Call) -> None:
        if self.session:
            self.session.start(call)
        else:
            call.holder = self
            self._waiting[call] = None

    def cancel(self, call: Call) -> None:
        self._waiting.pop(call, None)

    def _open(self, lost_at: float | None) -> None:
        while True:
            if self._failures:
                # Jitter keeps a fleet that lost its sessions together from returning together.
                gevent.sleep(backoff_s(self._failures - 1) * random.uniform(0.5, 1))
            started = perf_counter()
            try:
                session = self._open_session()
                break
            except Exception as error:
                # Whatever went wrong, calls are waiting to hear of it.
                failure = error if isinstance(error, Failure) else Failure(Kind.GENERATOR_ERROR, repr(error))
                self._failures += 1
                if failure.kind in (Kind.GENERATOR_LIMIT, Kind.GENERATOR_ERROR, Kind.TASK_EXCEPTION):
                    self._meter.notice("session-unopened", f"A session could not be opened: {failure.detail}.")
                else:
                    self._meter.count(Count.SESSIONS_REFUSED)
                self._settle(failure)
        self._meter.time(Phase.SESSION_OPEN, perf_counter() - started)
        if lost_at is not None:
            self._meter.time(Phase.RECOVERY, perf_counter() - lost_at)
        self._keep(session)

    def _keep(self, session: Session) -> None:
        self.session, self._opened_at = session, perf_counter()
        self._meter.count(Count.SESSIONS_OPENED)
        session.on_lost = self._replace
        if session.lost:
            self._replace(session.lost)
        self._settle(session.lost)

    def _settle(self, failure: Failure | None) -> None:
        attempt, self._attempt = self._attempt, AsyncResult()
        for call in list(self._waiting):
            # The end of one call may cancel another.
            if call not in self._waiting:
                continue
            del self._waiting[call]
            if failure:
                call.done(call, failure)
            else:
                self.start(call)
        attempt.set(failure)

    def _replace(self, failure: Failure) -> None:
        assert self.session
        lost_at = perf_counter()
        self._meter.count(Count.SESSIONS_LOST)
        if failure.kind == Kind.CHILD_EXIT:
            self._meter.count(Count.CHILD_CRASHES)
        self._meter.notice(
            "session-lost", f"A session was lost, with any calls that it held, and is being replaced: {failure}"
        )
        self._failures = 1 if lost_at - self._opened_at > _HEALTHY_AFTER_S else self._failures + 1
        self._closing.spawn(self.session.close)
        self.session = None
        self._opener = gevent.spawn(self._open, lost_at)

    def close(self, *, politely: bool = True) -> None:
        if self.session:
            self.session.on_lost = None
        if self._opener is not None:
            self._opener.kill()
        session, self.session = self.session, None
        closed = Failure(Kind.CANCELLED, "the session was closed")
        self._settle(closed)
        # There will be no other attempt to wait for.
        self._attempt.set(closed)
        if session:
            started = perf_counter()
            session.close(politely=politely)
            self._meter.count(Count.SESSIONS_CLOSED if politely else Count.SESSIONS_ABANDONED)
            if politely:
                self._meter.time(Phase.SESSION_CLOSE, perf_counter() - started)
        self._closing.join()
