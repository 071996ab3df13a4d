"""Opening a session in its revision. Preflight finds out which that is, and every later session goes straight there."""

from contextlib import suppress
from time import perf_counter

import gevent

from loadgen.client.answers import capabilities
from loadgen.client.fast import FastSession
from loadgen.client.session import Session
from loadgen.metrics.meter import Phase
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import (
    HEADER_MISMATCH,
    METHOD_NOT_FOUND,
    MISSING_CAPABILITY,
    UNSUPPORTED_REVISION,
    list_in,
)
from loadgen.protocol.request import Json, Request
from loadgen.protocol.revision import CLIENT_INFO, HANDSHAKE_REVISIONS, STATELESS_REVISION

# An older stdio server may ignore the probe. A newer one that is merely slow shows itself once it has started.
_STDIO_PROBE_S = 3.0
_PAUSE_BEFORE_SECOND_PROBE_S = 0.2
_NO_VERDICT_STATUSES = (401, 403, 407, 421, 429)
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)
_OLDER_SERVER_KINDS = (Kind.JSONRPC_ERROR, Kind.MALFORMED, Kind.NO_REPLY, Kind.TIMEOUT)


def begin(session: Session, revision: str) -> None:
    """Make it ready for calls, in a revision that the server is known to speak. Blocks. Raises Failure."""
    if revision != STATELESS_REVISION:
        _initialize(session, revision)
    elif session.target.is_stdio:
        # Any answer shows that the child has started, which the first call would otherwise wait for.
        try:
            _discover(session, session.target.open_timeout)
        except Failure as failure:
            if failure.kind != Kind.JSONRPC_ERROR:
                raise
    else:
        session.use_revision(revision)


def _discover(session: Session, timeout_s: float) -> Json:
    started = perf_counter()
    session.use_revision(STATELESS_REVISION)
    session.server = session.round_trip(Request("server/discover"), timeout_s)
    session.meter.time(Phase.DISCOVER, perf_counter() - started)
    return session.server


def _initialize(session: Session, revision: str) -> None:
    started = perf_counter()
    session.use_revision("")
    declared = capabilities(session.target.answers)
    params = {"protocolVersion": revision, "capabilities": declared, "clientInfo": CLIENT_INFO}
    session.server = session.round_trip(Request("initialize", params), session.target.open_timeout)
    agreed = session.server.get("protocolVersion")
    if agreed not in HANDSHAKE_REVISIONS:
        raise Failure(Kind.MALFORMED, f"the server answered with the unknown revision {agreed!r}")
    session.use_revision(agreed)
    session.send_initialized()
    session.meter.time(Phase.INITIALIZE, perf_counter() - started)
    if declared:
        # A server may send its requests on the GET stream alone. One that refuses the stream sends them elsewhere.
        with suppress(Failure):
            ensure_get_stream(session)


def ensure_get_stream(session: Session) -> None:
    if not session.has_get_stream:
        session.open_get_stream()
        session.has_get_stream = True


def negotiate(session: FastSession, wanted: str) -> None:
    """`wanted` is a revision or "auto". Raises Failure."""
    if wanted == "auto":
        _detect(session)
    elif wanted == STATELESS_REVISION:
        _confirm_stateless(session)
    else:
        _initialize(session, wanted)


def is_stateless_refusal(failure: Failure) -> bool:
    """Whether it is an error that only the stateless era has."""
    return failure.error.get("code") in (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION)


def _detect(session: FastSession) -> None:
    timeout_s = session.target.open_timeout
    offered = _probe(session, min(_STDIO_PROBE_S, timeout_s) if session.target.is_stdio else timeout_s)
    if STATELESS_REVISION in offered:
        return
    shared = [revision for revision in HANDSHAKE_REVISIONS if revision in offered]
    try:
        _initialize(session, (shared or HANDSHAKE_REVISIONS)[-1])
    except Failure as failure:
        took_the_probe = session.late_discovery or failure.error.get("code") == UNSUPPORTED_REVISION
        if not (took_the_probe and STATELESS_REVISION in _probe(session, timeout_s)):
            raise
    else:
        # Which era is measured must not depend on how fast the server started.
        if STATELESS_REVISION in list_in(session.late_discovery, "supportedVersions"):
            _discover(session, timeout_s)


def _confirm_stateless(session: FastSession) -> None:
    offered = _probe(session, session.target.open_timeout)
    if not (STATELESS_REVISION in offered if offered else _lists_statelessly(session)):
        instead = f"offers {', '.join(map(str, offered))}" if offered else "does not speak it"
        raise Failure(Kind.MALFORMED, f"target.protocol is {STATELESS_REVISION}, but the server {instead}")


def _lists_statelessly(session: FastSession) -> bool:
    """Some older servers answer with no handshake, and their figures must not be put down to the newer revision."""
    try:
        return "resultType" in session.round_trip(Request("tools/list"), session.target.open_timeout)
    except Failure as failure:
        if failure.status in (404, 405) and not failure.error:
            raise
        refused = 400 <= (failure.status or 0) < 500 and failure.status not in _NO_VERDICT_STATUSES
        if is_stateless_refusal(failure) or not (refused or failure.kind in _OLDER_SERVER_KINDS):
            raise
        return failure.error.get("code") == METHOD_NOT_FOUND


def _probe(session: FastSession, timeout_s: float, *, retry: bool = True) -> list[object]:
    """The revisions that the server offers: none, if it did not take the probe as a stateless server would."""
    try:
        return list_in(_discover(session, timeout_s), "supportedVersions")
    except Failure as failure:
        if not is_stateless_refusal(failure):
            return _after_failed_probe(session, failure, timeout_s, retry=retry)
        if failure.error["code"] != UNSUPPORTED_REVISION:
            # Discovery is optional. If the trouble is not with discovery alone, the next request reports it.
            return [STATELESS_REVISION]
        supported = list_in(failure.error, "data", "supported")
        if retry and STATELESS_REVISION in supported:
            return _probe(session, timeout_s, retry=False)
        if any(revision in HANDSHAKE_REVISIONS for revision in supported):
            return [revision for revision in supported if revision != STATELESS_REVISION]
        raise Failure(failure.kind, f"the server accepts none of our revisions, and lists {supported}") from None


def _after_failed_probe(session: FastSession, failure: Failure, timeout_s: float, *, retry: bool) -> list[object]:
    """Servers and gateways refuse a method that they do not know in every way. A real fault fails `initialize` too."""
    status = failure.status or 0
    dropped = failure.kind == Kind.CONNECTION_LOST
    if session.lost or not (status >= 400 or dropped or failure.kind in _OLDER_SERVER_KINDS):
        raise failure
    if retry and (dropped or status >= 500 or status in _TRANSIENT_STATUSES):
        # One transient error must not decide which era is measured.
        gevent.sleep(_PAUSE_BEFORE_SECOND_PROBE_S)
        return _probe(session, timeout_s, retry=False)
    if dropped or status in _TRANSIENT_STATUSES:
        text = f"server/discover failed twice ({failure.kind}), so the server may speak {STATELESS_REVISION} too."
        session.meter.notice("discover", f"{text} Set target.protocol to choose the revision.")
    return []
