"""`subscriptions/listen`: the stateless era's stream of change events, opened again whenever it ends."""

import random
from collections.abc import Callable

import gevent
from gevent.event import AsyncResult

from loadgen.client.session import Call, Outcome, Session
from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Json, Request

_LIST_CHANGES = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")
_PAUSE_BEFORE_REOPENING_S = 0.25


class Subscription:
    def __init__(self, session: Session, uris: list[str], lose: Callable[[Failure], None]) -> None:
        """`lose` is told if it cannot be opened again."""
        self._session = session
        self._uris = uris
        self._lose = lose
        self._opened: AsyncResult[Failure | None] = AsyncResult()

    def open(self) -> None:
        """Blocks. Raises Failure."""
        self._opened = AsyncResult()
        wanted: Json = dict.fromkeys(_LIST_CHANGES, True)
        if self._uris:
            wanted["resourceSubscriptions"] = self._uris
        call = Call(Request("subscriptions/listen", {"notifications": wanted}), self._on_end, one_round=True)
        self._session.start(call)
        self._opened.wait(self._session.target.open_timeout)
        self._settle(Failure(Kind.TIMEOUT, "the subscription was not acknowledged"))
        if failure := self._opened.get():
            self._session.withdraw(call)
            raise failure

    def acknowledge(self, params: object) -> None:
        match params:
            case {"notifications": {"resourceSubscriptions": list(granted)}}:
                refused = [uri for uri in self._uris if uri not in granted]
            case _:
                refused = self._uris
        self._settle(Failure(Kind.NO_REPLY, f"the server will not send updates of {refused[0]}") if refused else None)

    def _settle(self, failure: Failure | None) -> None:
        if not self._opened.ready():
            self._opened.set(failure)
            if not failure:
                self._session.meter.count(Count.STREAMS_OPENED)

    def _on_end(self, _: Call, outcome: Outcome) -> None:
        early = Failure(Kind.NO_REPLY, "the subscription ended before it was acknowledged")
        self._settle(outcome if isinstance(outcome, Failure) else early)
        if self._opened.value is None:
            self._session.meter.count(Count.STREAMS_CLOSED)
            if not self._session.lost:
                gevent.spawn_later(_PAUSE_BEFORE_REOPENING_S * random.uniform(0.5, 1), self._reopen)

    def _reopen(self) -> None:
        if self._session.lost:
            return
        text = "A subscription ended and was opened again. Updates in between were missed."
        self._session.meter.notice("subscription-ended", text)
        try:
            self.open()
        except Failure as failure:
            self._lose(failure)
