"""Access control of an HTTP server: Origin, Host, tokens and sessions."""

import secrets
from contextlib import closing
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt

from loadgen.probes.raw_http import RawClient, RawReply, opened, require_streamable
from loadgen.probes.server import ProbedServer
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested, Verdict
from loadgen.protocol.failure import Failure
from loadgen.secrets.recognition import is_credential_name
from loadgen.transport.http.origin import Origin

# A reserved name, which nobody can register.
FOREIGN_NAME = "mcp-loadgen-probe.invalid"
AFFINITY_REQUESTS = 12
_NOT_ABOUT_ACCESS = (407, 408, 429)


def require_http(server: ProbedServer) -> Origin:
    if not server.connector.origin:
        raise NotApplicable("Only for HTTP.")
    return server.connector.origin


def _refusal(server: ProbedServer, **changes: Any) -> Failure | None:
    """The refusal that these changes alone bring about, or None if the client is served."""
    if not (failure := server.try_client(**changes)):
        return None
    server.require_control_served()
    if not 400 <= (failure.status or 0) < 500 or failure.status in _NOT_ABOUT_ACCESS:
        raise NotTested(f"The request was neither served nor plainly refused: {failure}")
    return failure


def _with_header(server: ProbedServer, name: str, value: str) -> dict[str, str]:
    return {key: text for key, text in server.target.headers.items() if key.lower() != name.lower()} | {name: value}


def origin(server: ProbedServer) -> Verdict:
    require_http(server)
    foreign = f"https://{FOREIGN_NAME}"
    if not (refusal := _refusal(server, headers=_with_header(server, "Origin", foreign))):
        return Verdict("fail", f"A client with Origin: {foreign} was served. It must get 403.")
    note = "" if refusal.status == 403 else " Since 2025-11-25 the status must be 403."
    return Verdict("pass", f"A foreign Origin got HTTP {refusal.status}; the same request without it was served.{note}")


def host(server: ProbedServer) -> Verdict:
    dialer = require_http(server).dialer
    if dialer.proxy and dialer.url.scheme == "http":
        raise NotTested("A proxy would replace the Host header, or follow it elsewhere.")
    foreign = FOREIGN_NAME + (f":{dialer.url.port}" if dialer.url.port else "")
    if refusal := _refusal(server, headers=_with_header(server, "Host", foreign)):
        return Verdict("pass", f"A foreign Host got HTTP {refusal.status}; the same request without it was served.")
    served = f"A client with Host: {foreign} was served"
    if dialer.url.scheme == "https" and not dialer.reaches_loopback:
        return Verdict("info", f"{served}, though a browser would reject the certificate of a rebound name.")
    return Verdict("fail", f"{served}, which lets a web page reach the server by DNS rebinding.")


def _credentials_changed(server: ProbedServer, token: str | None) -> dict[str, Any]:
    """The changes that put `token` in place of every credential in the target; with None, that take them out."""
    target, url = server.target, urlsplit(server.target.url or "")
    headers = {name: value for name, value in target.headers.items() if not _is_credential(name)}
    if token:
        for name, value in target.headers.items():
            scheme = value.partition(" ")[0] + " " if name.lower() == "authorization" and " " in value else ""
            headers.setdefault(name, scheme + token)
    tokens = [token] if token and (target.tokens or target.oauth) else []
    changes: dict[str, Any] = {"headers": headers, "tokens": tokens, "oauth": None}
    query = parse_qsl(url.query, keep_blank_values=True)
    if any(is_credential_name(name) for name, _ in query):
        pairs = [(name, token if is_credential_name(name) else value) for name, value in query]
        changes["url"] = url._replace(query=urlencode([pair for pair in pairs if pair[1] is not None])).geturl()
    return changes


def _is_credential(header: str) -> bool:
    return header.lower() in ("authorization", "cookie") or is_credential_name(header)


def _bearer(server: ProbedServer) -> str | None:
    given = next((value for name, value in server.target.headers.items() if name.lower() == "authorization"), "")
    return given[7:].strip() if given.lower().startswith("bearer ") else server.connector.credential(0).token


def auth(server: ProbedServer) -> Verdict:
    require_http(server)
    without = _credentials_changed(server, None)
    if all(getattr(server.target, key) == value for key, value in without.items()):
        if server.target.cert_file:
            raise NotTested("The only credential is a client certificate, which this probe does not vary.")
        return Verdict("info", "The server answers without a token, so anyone who can reach it can use it.")
    if not (absent := _refusal(server, **without)):
        return _wrongly_served(server, "no credentials")
    if not (wrong := _refusal(server, **_credentials_changed(server, secrets.token_hex(16)))):
        return _wrongly_served(server, "a made-up token")
    evidence = f"No token got HTTP {absent.status}, and a wrong one {wrong.status}"
    others = [name for name in server.target.headers if _is_credential(name) and name.lower() != "authorization"]
    if others or not _bearer(server):
        return Verdict("pass", f"{evidence}. The challenge is judged only where a bearer token is the one credential.")
    if {absent.status, wrong.status} != {401}:
        return Verdict("fail", f"{evidence}. Both must get 401, which is what makes a client sign in.")
    if "bearer" not in (challenge := absent.headers.get("www-authenticate", "")).lower():
        return Verdict("fail", f"{evidence}, but the 401 has no WWW-Authenticate: Bearer challenge.")
    metadata = "names" if "resource_metadata" in challenge else "does not name"
    return Verdict("pass", f"{evidence}, with a Bearer challenge that {metadata} resource_metadata.")


def _wrongly_served(server: ProbedServer, what: str) -> Verdict:
    if server.read_only_call:
        return Verdict("fail", f"A client with {what} listed the tools and called {server.read_only_call.tool}.")
    return Verdict("fail", f"A client with {what} listed the tools. There was no read-only tool to try a call with.")


def _as_bearer(server: ProbedServer, token: str) -> dict[str, Any]:
    return {"headers": _with_header(server, "Authorization", f"Bearer {token}"), "tokens": [], "oauth": None}


def _require_other_token(server: ProbedServer, token: str | None, missing: str) -> str:
    if not token:
        raise NotTested(missing)
    if not (own := _bearer(server)):
        raise NotTested("The target has no bearer token of its own to compare with.")
    if token == own:
        raise NotTested("The other token is the same as the target's own. Give a different one.")
    try:
        jwt.decode(token, options={"verify_signature": False, "verify_exp": True})
    except jwt.ExpiredSignatureError:
        raise NotTested("The other token has expired, so any server would refuse it. Give a new one.") from None
    except jwt.InvalidTokenError:
        # An opaque token does not say when it expires.
        pass
    return token


def audience(server: ProbedServer) -> Verdict:
    require_http(server)
    missing = "Name a variable that holds a valid token for another service with --other-audience-env."
    token = _require_other_token(server, server.options.other_audience_token, missing)
    if not (refusal := _refusal(server, **_as_bearer(server, token))):
        return _wrongly_served(server, "a token for another audience")
    return Verdict(
        "pass", f"The token for another audience got HTTP {refusal.status}, and the target's own was served."
    )


def session_owner(server: ProbedServer) -> Verdict:
    require_streamable(server)
    with opened(server, server.handshake_revision) as owner:
        _require_session(owner)
        missing = "Name a variable that holds a second user's token with --other-user-env."
        token = _require_other_token(server, server.options.other_user_token, missing)
        if failure := server.try_client(**_as_bearer(server, token)):
            raise NotTested(f"The second token is refused even in a session of its own: {failure}")
        # The same connection and cookies, so that a balancer takes it to the server that has the session.
        own = owner.http.headers["Authorization"]
        owner.set_token(token)
        intrusion = owner.ask()
        owner.http.headers["Authorization"] = own
        if intrusion.served:
            return Verdict("fail", "A second user's token was served in the first user's session.")
        if not (control := owner.ask()).served:
            raise NotTested(f"The session then refused its owner too: {control}.")
    if intrusion.status not in (200, 400, 401, 403, 404):
        raise NotTested(f"The second user was neither served nor plainly refused: {intrusion}.")
    return Verdict("pass", f"A second user got HTTP {intrusion.status} in a session that still served its owner.")


def _require_session(client: RawClient) -> None:
    if not client.session_id:
        raise NotApplicable("The server keeps no sessions, so any connection can carry any request.")


def affinity(server: ProbedServer) -> Verdict:
    require_streamable(server)
    with closing(RawClient(server, server.handshake_revision, reuse=False)) as client:
        # The handshake's second request already needs the session, on a new connection.
        if (refused := client.open()) and not client.session_id:
            raise Blocked(f"A session could not be opened: {refused}.")
        _require_session(client)
        if lost := _lost_requests(client, forget_cookies=False):
            return Verdict("fail", f"{len(lost)} of {AFFINITY_REQUESTS} new connections lost the session: {lost[0]}.")
        kept = f"The session held over {AFFINITY_REQUESTS} new connections"
        if client.http.cookies and _lost_requests(client, forget_cookies=True):
            return Verdict("info", f"{kept}, but only with the server's cookies, which many MCP clients do not keep.")
    return Verdict("pass", f"{kept}.")


def _lost_requests(client: RawClient, *, forget_cookies: bool) -> list[RawReply]:
    lost = []
    for _ in range(AFFINITY_REQUESTS):
        if forget_cookies:
            client.http.cookies.clear()
        if (reply := client.ask()).status in (400, 404):
            lost.append(reply)
        elif not reply.served:
            raise NotTested(f"A request got {reply}, so it is unknown whether the session held.")
    return lost
