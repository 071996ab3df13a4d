"""Limits of an HTTP server, tested up to small bounds. Finding none is not a failure."""

from contextlib import ExitStack, closing
from time import perf_counter

import gevent

from loadgen.probes.raw_http import RawClient, RawReply, opened
from loadgen.probes.server import ProbedServer
from loadgen.probes.verdict import SHEDDING, Blocked, NotApplicable, NotTested, Verdict
from loadgen.protocol.failure import retry_after_s

BODY_MIB = (1, 8)
REQUESTS = 100
CONNECTIONS = 64
HELD_STREAMS = 32
_RATE_WITHIN_S = 10.0
_LONGEST_WAIT_S = 5.0


def _require_served(reply: RawReply) -> None:
    if not reply.served:
        raise Blocked(f"An ordinary request got {reply}, so a refusal would prove nothing.")


def body_limit(server: ProbedServer) -> Verdict:
    with opened(server) as client:
        # White space makes a request larger and changes nothing else.
        _require_served(client.ask(padding=64))
        for mib in BODY_MIB:
            if (reply := client.ask(padding=mib << 20)).served:
                continue
            if not (after := client.ask()).served and after.status not in SHEDDING:
                return Verdict("fail", f"A body of {mib} MiB got {reply}, and an ordinary request then got {after}.")
            if reply.status in (400, 403, 413) or (reply.status is None and reply.connection_error):
                refusal = f"got HTTP {reply.status}" if reply.status else "was cut off"
                return Verdict("pass", f"A body of {mib} MiB {refusal}, and the server went on serving.")
            if reply.status == 500:
                return Verdict("fail", f"A body of {mib} MiB got {reply}, where 413 would tell a client the cause.")
            raise NotTested(f"A body of {mib} MiB got {reply}.")
    return Verdict("info", f"No limit was found: a body of {BODY_MIB[-1]} MiB was served.")


def connection_limit(server: ProbedServer) -> Verdict:
    with opened(server) as first, ExitStack() as held:
        _require_served(first.ask())
        for count in range(1, CONNECTIONS):
            client = held.enter_context(closing(RawClient(server, first.revision)))
            # One session on many connections, so that a limit on sessions is not taken for this one.
            client.session_id, client.http.cookies = first.session_id, first.http.cookies
            reply, client.session_id = client.ask(), None
            if not reply.served:
                return _judge_refusal(reply, first, f"With {count} connections open, the next")
            if reply.headers.get("connection", "").lower() == "close" or not reply.ends_within(1.0):
                raise NotTested("The server does not keep connections alive, so none can be held.")
    return Verdict("info", f"No limit was found: {CONNECTIONS} connections were open at once.")


def stream_limit(server: ProbedServer) -> Verdict:
    with opened(server) as first, ExitStack() as held:
        _require_served(first.ask())
        streams: list[RawReply] = []
        for count in range(HELD_STREAMS):
            # The handshake era allows a session one such stream.
            client = held.enter_context(closing(RawClient(server, first.revision)))
            reply = client.open() or client.listen().await_headers(server.deadline_s)
            if not reply.is_stream or any(each.message.error for each in reply.messages):
                if not streams and reply.status in (200, 400, 404, 405):
                    raise NotApplicable(f"The server offers no stream to listen on: {reply}.")
                return _judge_refusal(reply, first, f"With {count} streams open, the next")
            streams.append(reply)
        gevent.sleep(0.1)
        for stream in streams:
            stream.require_complete()
        if ended := sum(stream.ended for stream in streams):
            return Verdict("info", f"The server ended {ended} of {HELD_STREAMS} streams soon after opening them.")
    return Verdict("info", f"No limit was found: {HELD_STREAMS} streams were open at once.")


def _judge_refusal(reply: RawReply, first: RawClient, which: str) -> Verdict:
    if not (control := first.ask()).served:
        raise NotTested(f"{which} got {reply}, and the first failed too ({control}), so it may be a rate limit.")
    if reply.status in SHEDDING or reply.connection_error or reply.answers:
        return Verdict("pass", f"{which} got {reply}, while the first was still served.")
    return Verdict("info", f"{which} got {reply}, which is not a clear refusal. The first was still served.")


def rate_limit(server: ProbedServer) -> Verdict:
    with opened(server) as client:
        started, served = perf_counter(), 0
        while served < REQUESTS and perf_counter() - started < _RATE_WITHIN_S:
            if not (reply := client.ask()).served:
                return _judge_rate(reply, served, perf_counter() - started)
            served += 1
        took_s = perf_counter() - started
    return Verdict("info", f"No limit was found: {served} listings in {took_s:.1f} s were all served.")


def _judge_rate(reply: RawReply, served: int, took_s: float) -> Verdict:
    evidence = f"After {served} listings in {took_s:.1f} s, the next got"
    if reply.status != 429:
        return Verdict("info", f"{evidence} {reply}, where a rate limit would say 429.")
    retry_after = reply.headers.get("retry-after", "")
    # The probes that follow would otherwise meet the limit too.
    gevent.sleep(min(retry_after_s(reply.headers, 1.0), _LONGEST_WAIT_S))
    return Verdict(
        "pass", f"{evidence} HTTP 429, with {f'Retry-After: {retry_after}' if retry_after else 'no Retry-After'}."
    )
