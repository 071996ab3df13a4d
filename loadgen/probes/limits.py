"""Limits of an HTTP server, sought up to small bounds. To find none there is no fault."""

from contextlib import ExitStack, closing
from time import perf_counter

import gevent

from loadgen.probes.subject import Subject
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested, Verdict
from loadgen.probes.wire import Exchange, Wire, opened
from loadgen.protocol.failure import retry_after_s

BODY_MIB = (1, 8)
REQUESTS = 100
CONNECTIONS = 64
HELD_STREAMS = 32
_RATE_WITHIN_S = 10.0
_LONGEST_WAIT_S = 5.0
_SHEDDING = (429, 503)


def _need_served(reply: Exchange) -> None:
    if not reply.served:
        raise Blocked(f"An ordinary request got {reply}, so a refusal shows nothing.")


def body_limit(subject: Subject) -> Verdict:
    with opened(subject) as wire:
        # White space makes a request larger and changes nothing else.
        _need_served(wire.ask(padding=64))
        for mib in BODY_MIB:
            if (reply := wire.ask(padding=mib << 20)).served:
                continue
            if not (after := wire.ask()).served and after.status not in _SHEDDING:
                return Verdict("fail", f"A body of {mib} MiB got {reply}, and an ordinary request then got {after}.")
            if reply.status in (400, 403, 413) or (reply.status is None and reply.broken):
                refusal = f"got HTTP {reply.status}" if reply.status else "was cut off"
                return Verdict("pass", f"A body of {mib} MiB {refusal}, and the server went on serving.")
            if reply.status == 500:
                return Verdict("fail", f"A body of {mib} MiB got {reply}, where 413 would tell a client the cause.")
            raise NotTested(f"A body of {mib} MiB got {reply}.")
    return Verdict("info", f"No limit up to our bound: a body of {BODY_MIB[-1]} MiB was served.")


def connection_limit(subject: Subject) -> Verdict:
    with opened(subject) as first, ExitStack() as held:
        _need_served(first.ask())
        for count in range(1, CONNECTIONS):
            wire = held.enter_context(closing(Wire(subject, first.revision)))
            # One session on many connections, so that a limit on sessions is not taken for this one.
            wire.session_id, wire.client.cookies = first.session_id, first.client.cookies
            reply, wire.session_id = wire.ask(), None
            if not reply.served:
                return _judge_refusal(reply, first, f"With {count} connections open, the next")
            if reply.headers.get("connection", "").lower() == "close" or not reply.ends_within(1.0):
                raise NotTested("The server does not keep connections alive, so none can be held.")
    return Verdict(
        "info", f"No limit up to our bound: {CONNECTIONS} connections were each served, and we held them all."
    )


def stream_limit(subject: Subject) -> Verdict:
    with opened(subject) as first, ExitStack() as held:
        _need_served(first.ask())
        streams: list[Exchange] = []
        for count in range(HELD_STREAMS):
            # The handshake era allows a session one such stream.
            wire = held.enter_context(closing(Wire(subject, first.revision)))
            reply = wire.open() or wire.listen().headed(subject.deadline_s)
            if not reply.is_stream or any(each.message.error for each in reply.heard):
                if not streams and reply.status in (200, 400, 404, 405):
                    raise NotApplicable(f"The server offers no stream to listen on: {reply}.")
                return _judge_refusal(reply, first, f"With {count} streams open, the next")
            streams.append(reply)
        gevent.sleep(0.1)
        for stream in streams:
            stream.need_whole()
        if ended := sum(stream.ended for stream in streams):
            return Verdict("info", f"The server ended {ended} of {HELD_STREAMS} streams soon after opening them.")
    return Verdict("info", f"No limit up to our bound: {HELD_STREAMS} streams were open at once.")


def _judge_refusal(reply: Exchange, first: Wire, which: str) -> Verdict:
    if not (control := first.ask()).served:
        raise NotTested(f"{which} got {reply}, but so did the first ({control}): perhaps a limit on rate.")
    if reply.status in _SHEDDING or reply.broken or reply.answers:
        return Verdict("pass", f"{which} got {reply}, while the first was still served.")
    return Verdict("info", f"{which} got {reply}, which is no plain refusal. The first was still served.")


def rate_limit(subject: Subject) -> Verdict:
    with opened(subject) as wire:
        started, served = perf_counter(), 0
        while served < REQUESTS and perf_counter() - started < _RATE_WITHIN_S:
            if not (reply := wire.ask()).served:
                return _judge_rate(reply, served, perf_counter() - started)
            served += 1
        took_s = perf_counter() - started
    return Verdict("info", f"No limit up to our bound: {served} listings in {took_s:.1f} s were all served.")


def _judge_rate(reply: Exchange, served: int, took_s: float) -> Verdict:
    story = f"After {served} listings in {took_s:.1f} s, the next got"
    if reply.status != 429:
        return Verdict("info", f"{story} {reply}, where a rate limit would say 429.")
    retry_after = reply.headers.get("retry-after", "")
    # The probes that follow would otherwise meet the limit too.
    gevent.sleep(min(retry_after_s(reply.headers, 1.0), _LONGEST_WAIT_S))
    return Verdict(
        "pass", f"{story} HTTP 429, with {f'Retry-After: {retry_after}' if retry_after else 'no Retry-After'}."
    )
