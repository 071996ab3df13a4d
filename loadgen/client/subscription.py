"""Listening for change events: on the GET stream, or by `subscriptions/listen`, which is sent again when it ends."""

import random

import gevent

from loadgen.client.negotiation import ensure_get_stream
from loadgen.client.session import Call, Outcome, Session
from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import METHOD_NOT_FOUND, list_in, member
from loadgen.protocol.request import Json, Request
from loadgen.protocol.revision import STATELESS_REVISION
from loadgen.transport.base import Promise

_LIST_CHANGES = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")
_PAUSE_BEFORE_REOPENING_S = 0.25


def listen(session: Session, uris: list[str]) -> None:
    """Hold open the stream of change events, and subscribe to those resources. Blocks. Raises Failure."""
    stateless = session.revision == STATELESS_REVISION
    try:
        if stateless:
            _subscribe(session, uris)
        else:
            ensure_get_stream(session)
            for uri in uris:
                session.round_trip(Request("resources/subscribe", {"uri": uri}), session.target.open_timeout)
    except Failure as failure:
        unknown = failure.error.get("code") == METHOD_NOT_FOUND or failure.status in (404, 405, 501)
        if uris or not (stateless and unknown):
            wanted = f"subscribe to {', '.join(uris)}" if uris else "listen"
            raise Failure(failure.kind, f"cannot {wanted}: {failure.detail}", error=failure.error) from None
        session.meter.notice("no-listen", "The server offers no subscriptions/listen, so no stream is held open.")


def _subscribe(session: Session, uris: list[str]) -> None:
    opened = Promise("acknowledgement of the subscription")

    def on_acknowledged(params: object) -> None:
        granted = list_in(member(params, "notifications"), "resourceSubscriptions")
        if refused := [uri for uri in uris if uri not in granted]:
            opened.settle(Failure(Kind.NO_REPLY, f"the server will not send updates of {refused[0]}"))
        elif opened.settle():
            session.meter.count(Count.STREAMS_OPENED)

    def on_end(_: Call, outcome: Outcome) -> None:
        early = Failure(Kind.NO_REPLY, "the subscription ended before it was acknowledged")
        opened.settle(outcome if isinstance(outcome, Failure) else early)
        if not opened.failure:
            session.meter.count(Count.STREAMS_CLOSED)
            gevent.spawn_later(_PAUSE_BEFORE_REOPENING_S * random.uniform(0.5, 1), _subscribe_again, session, uris)

    wanted: Json = dict.fromkeys(_LIST_CHANGES, True) | ({"resourceSubscriptions": uris} if uris else {})
    call = Call(Request("subscriptions/listen", {"notifications": wanted}), on_end, one_round=True)
    session.on_subscribed = on_acknowledged
    session.start(call)
    try:
        opened.wait(session.target.open_timeout)
    except Failure:
        session.cancel_request(call)
        raise


def _subscribe_again(session: Session, uris: list[str]) -> None:
    if not session.lost:
        text = "A subscription ended and was opened again. Updates in between were missed."
        session.meter.notice("subscription-ended", text)
        try:
            _subscribe(session, uris)
        except Failure as failure:
            session.lose(failure)
