"""Replies and event streams over Streamable HTTP."""

from collections import Counter

import gevent

from loadgen.probes.options import ToolCall
from loadgen.probes.raw_http import RawClient, RawReply, Received, opened, require_streamable
from loadgen.probes.server import ProbedServer, poll_until
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested, Verdict, worst
from loadgen.protocol.failure import excerpt
from loadgen.protocol.revision import STATELESS_REVISION
from loadgen.text import some
from loadgen.transport.base import backoff_s

STREAMS = 4
IDLE_S = 2.0
_TYPES = {"application/json": "JSON", "text/event-stream": "SSE"}
_NAME_ONE = "Name a tool that sends several progress notifications with --stream-tool."
_LEAST_STREAM_S = 0.3
_LONGEST_RETRY_S = 5.0


def replies(server: ProbedServer) -> Verdict:
    require_streamable(server)
    return worst((revision, _replies(server, revision)) for revision in server.revisions)


def _replies(server: ProbedServer, revision: str) -> Verdict:
    with opened(server, revision) as client:
        exchanges = {"tools/list": client.ask()}
        if call := _streaming(server):
            exchanges[call.tool] = client.ask(call.request(progress=True))
    for name, reply in exchanges.items():
        reply.require_complete()
        if reply.status != 200 or (reply.is_stream and not reply.answers):
            raise Blocked(f"{name} got {reply}, with no answer.")
        if reply.content_type not in _TYPES:
            return Verdict("fail", f'{name} was answered as "{reply.content_type}", which is neither JSON nor SSE.')
        if reply.invalid:
            return Verdict("fail", f"The reply to {name} holds what is not JSON-RPC: {excerpt(reply.invalid[0])}")
        if len(reply.answers) != 1:
            return Verdict("fail", f"The reply to {name} holds {len(reply.answers)} answers.")
        if not reply.served:
            raise Blocked(f"{name} got {reply}.")
    return Verdict(
        "pass", ", ".join(f"{_TYPES[each.content_type]} for {name}" for name, each in exchanges.items()) + "."
    )


def _streaming(server: ProbedServer) -> ToolCall | None:
    return server.options.streaming or server.options.slow or server.default_call


def _whole_stream(server: ProbedServer, client: RawClient, least_events: int) -> tuple[ToolCall, RawReply]:
    if not (call := _streaming(server)):
        raise NotTested(_NAME_ONE)
    reply = client.ask(call.request(progress=True))
    if not reply.served:
        raise Blocked(f"{call.tool} got {reply}, with no result.")
    if not reply.is_stream and server.options.streaming:
        raise NotApplicable(f"{call.tool} is answered in JSON, not as a stream.")
    if len(reply.progress) < least_events:
        raise NotTested(f"{call.tool} sent {len(reply.progress)} progress notifications. {_NAME_ONE}")
    return call, reply


def _amounts(messages: list[Received]) -> list[str]:
    amounts = [each.progress[1] for each in messages if each.progress]
    return [f"{amount:g}" if isinstance(amount, float) else str(amount) for amount in amounts]


def _listed(amounts: list[str]) -> str:
    return some(amounts, 12) or "none"


def _resumed(client: RawClient, dropped: RawReply, last_id: bytes, deadline_s: float) -> list[RawReply]:
    """A server may end any stream before the answer, a resumed one too. The client then comes back for more."""
    retry_s = dropped.events.retry_s
    parts: list[RawReply] = []
    while True:
        gevent.sleep(min(retry_s or backoff_s(len(parts)), _LONGEST_RETRY_S))
        parts.append(part := client.resume(dropped, last_id).await_answer(deadline_s))
        part.require_complete()
        if part.answers or not part.is_stream or parts[0].age_s >= deadline_s:
            return parts
        last_id, retry_s = part.events.last_id or last_id, part.events.retry_s or retry_s


def resume(server: ProbedServer) -> Verdict:
    require_streamable(server)
    with opened(server, server.handshake_revision) as client:
        call, whole = _whole_stream(server, client, 2)
        if not whole.events.last_id:
            return Verdict("info", "Events have no ids, so a call whose stream drops is lost. Resuming is optional.")
        dropped = client.post(call.request(progress=True))
        poll_until(lambda: dropped.progress or dropped.ended, server.deadline_s)
        dropped.hang_up()
        if not dropped.progress or not (last_id := dropped.progress[0].event_id):
            raise NotTested("The stream gave no event with an id to resume from.")
        # Events that came with the first, and have ids of their own, count as lost in the drop.
        seen = [each for each in dropped.progress if each.event_id == last_id]
        # The next call fills the server's store with another stream's events, and outlasts the dropped one.
        other = client.ask(call.request(progress=True))
        resumed = _resumed(client, dropped, last_id, server.deadline_s)
    if not resumed[-1].is_stream:
        return Verdict("info", f"Events have ids, but resuming got {resumed[-1]}, so the call was lost.")
    before, expected = _amounts(seen), _amounts(whole.progress)
    after = [amount for part in resumed for amount in _amounts(part.progress)]
    evidence = f"Dropped after progress {_listed(before)}; replayed {_listed(after)}"
    if foreign := [each for part in resumed for each in part.messages if each.call not in (None, str(dropped.id))]:
        return Verdict("fail", f"{evidence}, with {len(foreign)} messages of another stream.")
    if len(answers := resumed[-1].answers) != 1:
        return Verdict("fail", f"{evidence}, with {len(answers)} answers to the call.")
    if len(set(before + after)) < len(before + after) and len(set(expected)) == len(expected):
        return Verdict("fail", f"{evidence}: some came twice.")
    if expected != _amounts(other.progress):
        return Verdict("info", f"{evidence}, and the answer. The tool's progress varies, so a gap would not show.")
    if before + after != expected:
        return Verdict("fail", f"{evidence}, where an unbroken call sends {_listed(expected)}.")
    return Verdict("pass", f"{evidence} and the answer, and nothing else.")


def streams(server: ProbedServer) -> Verdict:
    require_streamable(server)
    return worst((revision, _streams(server, revision)) for revision in server.revisions)


def _streams(server: ProbedServer, revision: str) -> Verdict:
    if not (call := _streaming(server)):
        raise NotTested(_NAME_ONE)
    with opened(server, revision) as client:
        listeners = [client.listen().await_headers(1.0) for _ in range(2)]
        calls = [client.post(call.request(progress=True)) for _ in range(STREAMS)]
        poll_until(lambda: all(call.ended or call.answers for call in calls), STREAMS * server.deadline_s)
        gevent.sleep(0.1)
    every = calls + listeners
    for one in every:
        one.require_complete()
    ids = {str(call.id) for call in calls}
    carried = [{(each.call, repr(each.progress)) for each in one.messages if each.call in ids} for one in every]
    copies = Counter(message for messages in carried for message in messages)
    if repeated := sum(times > 1 for times in copies.values()):
        return Verdict("fail", f"{repeated} of {len(copies)} messages came on more than one stream.")
    # The handshake era lets progress travel on the GET stream.
    strict = every if revision == STATELESS_REVISION else calls
    if strays := sum(each.call in ids - {str(one.id)} for one in strict for each in one.messages):
        return Verdict("fail", f"{strays} of {len(copies)} messages came on the stream of another request.")
    if unserved := [call for call in calls if not call.served]:
        raise NotTested(f"One of {STREAMS} calls at once got {unserved[0]}, with no result.")
    if (count := sum(one.is_stream for one in every)) < 2:
        return Verdict("not_applicable", "The server answers in JSON, so it had no two streams open.")
    return Verdict("pass", f"{len(copies)} messages on {count} streams, none on two.")


def buffering(server: ProbedServer) -> Verdict:
    with opened(server) as client:
        # A pause of our own makes events look bunched too, but hardly twice.
        for _ in range(2):
            call, reply = _whole_stream(server, client, 2)
            first_s, end_s = reply.progress[0].after_s, reply.answers[0].after_s
            if end_s < _LEAST_STREAM_S:
                raise NotTested(f"{call.tool} ends within {_LEAST_STREAM_S} s, too soon to tell. {_NAME_ONE}")
            told = f"The first of {len(reply.progress)} events came at {first_s:.2f} s and the answer at {end_s:.2f} s"
            if end_s - first_s > min(0.1, end_s / 10):
                return Verdict("pass", f"{told}.")
    return Verdict("fail", f"{told}, twice: the server, or a proxy on the way, holds the stream back.")


def idle(server: ProbedServer) -> Verdict:
    hold_s = server.options.idle_s or IDLE_S
    with opened(server) as client:
        stream = client.listen().await_headers(server.deadline_s)
        stream.ends_within(hold_s)
    stream.require_complete()
    if stream.status in (502, 504, 524):
        return Verdict(
            "fail",
            f"A gateway gave up on a quiet stream after {stream.ended_after_s or stream.age_s:.1f} s, with {stream}.",
        )
    if stream.status is None:
        raise NotTested(f"The request for a stream got {stream}.")
    if not stream.is_stream or any(each.message.error for each in stream.answers):
        if stream.status not in (200, 400, 404, 405):
            raise NotTested(f"The request for a stream got {stream}.")
        raise NotApplicable(f"The server offers no stream to listen on: {stream}.")
    if stream.connection_error:
        return Verdict("fail", f"A quiet stream was cut after {stream.ended_after_s:.1f} s: {stream.connection_error}")
    if stream.ended:
        return Verdict("info", f"A quiet stream was closed cleanly after {stream.ended_after_s:.1f} s.")
    if server.options.idle_s:
        return Verdict("pass", f"A quiet stream stayed open for {hold_s:g} s.")
    return Verdict("info", f"A quiet stream stayed open for {hold_s:g} s. Proxies often cut at 60 s: try --idle 70.")
