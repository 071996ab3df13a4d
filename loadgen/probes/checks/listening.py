"""How an HTTP server listens: on which addresses, with what TLS, and what happens when it is told to stop."""

import os
import signal
import ssl
import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import gevent
import httpx
import psutil

from loadgen.metrics.process_tree import families
from loadgen.plan.target import is_loopback_address
from loadgen.probes.checks.access import require_http
from loadgen.probes.raw_http import http_client, target_url
from loadgen.probes.server import ProbeCall, ProbedServer, poll_until
from loadgen.probes.verdict import NotApplicable, NotTested, Verdict
from loadgen.protocol.failure import Failure
from loadgen.transport.http.dialer import port_of
from loadgen.transport.http.trust import tls_context

STOP_WITHIN_S = 10.0
_RENEW_WITHIN_DAYS = 14
_ISSUER_NAMES = ("organizationName", "commonName")


class ListeningSocket(NamedTuple):
    address: str
    port: int
    pid: int | None


def listeners(pid: int | None) -> list[ListeningSocket]:
    """The TCP socket table. macOS shows it whole only to root; to others, the part of a process that they name."""
    try:
        sockets: list[tuple[Any, int | None]] = [(each, each.pid) for each in psutil.net_connections("tcp")]
    except psutil.AccessDenied:
        if not pid:
            raise NotTested("The socket table cannot be read. Name the server's process with --mcp-pid.") from None
        sockets = [(each, process.pid) for process in families([pid]) for each in process.net_connections("tcp")]
    return [ListeningSocket(it.laddr.ip, it.laddr.port, owner) for it, owner in sockets if it.status == "LISTEN"]


def judge_bind(table: Sequence[ListeningSocket], host: str, port: int) -> Verdict:
    """Another program may have the same port on another address, so only the owners of the target's sockets count."""
    on_port = [each for each in table if each.port == port]
    named = [each for each in on_port if each.address == host]
    wildcards = ("::",) if ":" in host else ("0.0.0.0", "::")
    reached = named or [each for each in on_port if is_loopback_address(each.address) or each.address in wildcards]
    if not reached:
        raise NotTested(f"No socket here listens on port {port}. It may be forwarded, as to a container.")
    owners = {each.pid for each in reached} - {None}
    own = sorted({each.address for each in on_port if each in reached or each.pid in owners})
    if exposed := [address for address in own if not is_loopback_address(address)]:
        return Verdict("fail", f"Port {port} is bound to {', '.join(exposed)}, so other machines can reach it.")
    return Verdict("pass", f"Port {port} is bound to {', '.join(own)} only.")


def bind(server: ProbedServer) -> Verdict:
    dialer = require_http(server).dialer
    if not dialer.reaches_loopback:
        raise NotApplicable("The target is not reached on loopback, so it is not a local server.")
    return judge_bind(listeners(server.target.pid), dialer.url.hostname or "", port_of(dialer.url))


def tls(server: ProbedServer) -> Verdict:
    dialer = require_http(server).dialer
    if dialer.url.scheme == "http":
        if dialer.reaches_loopback or server.target.is_nearby:
            return Verdict("info", "Plain HTTP, on loopback.")
        return Verdict("fail", "Plain HTTP to another machine: tokens and data can be read on the way.")
    version, certificate = _handshake(server, server.tls)
    days = (ssl.cert_time_to_seconds(certificate["notAfter"]) - time.time()) / 86400
    issuer = ", ".join(value for part in certificate["issuer"] for key, value in part if key in _ISSUER_NAMES)
    evidence = f"{version}. The certificate is verified, from {issuer or 'an unnamed CA'}, with {days:,.0f} days left."
    try:
        old_version, _ = _handshake(server, _old_tls(server))
    except httpx.ConnectError as error:
        if any(sign in str(error) for sign in ("NO_PROTOCOLS_AVAILABLE", "NO_CIPHERS_AVAILABLE")):
            return Verdict("info", f"{evidence} Our OpenSSL cannot offer TLS 1.1 to see whether that is refused.")
        _handshake(server, server.tls)
        return Verdict("info" if days < _RENEW_WITHIN_DAYS else "pass", f"{evidence} TLS 1.1 and older are refused.")
    return Verdict("fail", f"{old_version} is accepted, which is obsolete. At best: {evidence}")


def _old_tls(server: ProbedServer) -> ssl.SSLContext:
    context = tls_context(server.target)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), suppress(ssl.SSLError):
        context.minimum_version, context.maximum_version = ssl.TLSVersion.TLSv1, ssl.TLSVersion.TLSv1_1
        context.set_ciphers("ALL:@SECLEVEL=0")
    return context


def _handshake(server: ProbedServer, context: ssl.SSLContext) -> tuple[str, Any]:
    """The request carries neither a header of the target's nor its query."""
    url = target_url(server).partition("?")[0]
    with (
        http_client(server, verify=context) as client,
        client.stream("OPTIONS", url, timeout=server.deadline_s) as reply,
    ):
        connection = reply.extensions["network_stream"].get_extra_info("ssl_object")
        return connection.version(), connection.getpeercert()


def drain(server: ProbedServer) -> Verdict:
    port = port_of(require_http(server).dialer.url)
    if not (pid := server.options.server_pid):
        raise NotTested("Only a server that we started is stopped. Give its command with --start.")
    call, work_s = server.slow_call(server.options.long or server.options.slow, 0.3)
    family = {process.pid for process in families([pid])}
    with server.session() as session:
        pending, counter = ProbeCall(session, call.request()), server.options.running
        if not (counter and poll_until(lambda: server.read(session, counter), work_s / 2)):
            gevent.sleep(max(0.0, work_s / 2 - pending.age_s))
        if pending.took_s is not None:
            raise NotTested(f"{call.tool} ended before the signal could be sent.")
        os.kill(pid, signal.SIGTERM)
        if isinstance(outcome := pending.outcome(work_s + server.deadline_s), Failure):
            return Verdict("fail", f"A call in flight at SIGTERM was lost: {outcome}")

    def has_stopped() -> bool:
        return not any(each.port == port and each.pid in family for each in listeners(pid))

    answered = "A call in flight at SIGTERM was answered"
    if poll_until(has_stopped, STOP_WITHIN_S):
        return Verdict("pass", f"{answered}, and the server stopped listening.")
    return Verdict("fail", f"{answered}, but {STOP_WITHIN_S:g} s later the server still listens.")
