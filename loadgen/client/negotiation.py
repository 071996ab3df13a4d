"""Finding out which era a server speaks. Preflight does it once, and every later session goes straight there."""

from contextlib import suppress

from loadgen.client.fast import FastSession
from loadgen.protocol.dialect import HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION

# An older stdio server may ignore the probe. A newer one that is merely slow is caught by its answer to `initialize`.
_STDIO_PROBE_S = 3.0
_NO_VERDICT_STATUSES = (401, 403, 407, 421, 429)
_OLDER_SERVER_KINDS = (Kind.JSONRPC_ERROR, Kind.MALFORMED, Kind.NO_REPLY, Kind.TIMEOUT)


def negotiate(session: FastSession, wanted: str) -> None:
    """`wanted` is a revision or "auto". Raises Failure."""
    if wanted == STATELESS_REVISION:
        _discover_if_offered(session)
    elif wanted != "auto":
        session.initialize(wanted)
    elif not _is_stateless(session, _STDIO_PROBE_S if session.target.command else session.target.open_timeout):
        try:
            session.initialize(HANDSHAKE_REVISIONS[-1])
        except Failure as failure:
            late = failure.error.get("code") == UNSUPPORTED_REVISION
            if not (late and _is_stateless(session, session.target.open_timeout)):
                raise


def _discover_if_offered(session: FastSession) -> None:
    """Discovery is optional, so a server's refusal of it is left for the first real request to confirm."""
    with suppress(_Declined):
        _probe(session, session.target.open_timeout)


class _Declined(Exception):
    """The server is there, and did not take the probe as a stateless server would."""


def _is_stateless(session: FastSession, timeout_s: float) -> bool:
    try:
        offered = _probe(session, timeout_s)
    except _Declined:
        return False
    return STATELESS_REVISION in offered


def _probe(session: FastSession, timeout_s: float, *, retry: bool = True) -> list[object]:
    """The revisions that the server offers."""
    try:
        offered = session.discover(timeout_s).get("supportedVersions")
    except Failure as failure:
        code, data = failure.error.get("code"), failure.error.get("data")
        if code == UNSUPPORTED_REVISION:
            supported = data.get("supported") if isinstance(data, dict) else None
            supported = supported if isinstance(supported, list) else []
            if retry and STATELESS_REVISION in supported:
                return _probe(session, timeout_s, retry=False)
            if any(revision in supported for revision in HANDSHAKE_REVISIONS):
                return supported
            raise Failure(failure.kind, f"we share no revision with the server, which has {supported}") from None
        refused = 400 <= (failure.status or 0) < 500 and failure.status not in _NO_VERDICT_STATUSES
        if code not in (HEADER_MISMATCH, MISSING_CAPABILITY) and (refused or failure.kind in _OLDER_SERVER_KINDS):
            raise _Declined from None
        raise
    return offered if isinstance(offered, list) else []
