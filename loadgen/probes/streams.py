"""Replies and event streams over Streamable HTTP."""

from collections import Counter

import gevent

from loadgen.probes.aids import Use
from loadgen.probes.subject import Subject, comes_true
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested, Verdict, worst
from loadgen.probes.wire import Exchange, Heard, Wire, need_streamable, opened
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


def replies(subject: Subject) -> Verdict:
    need_streamable(subject)
    return worst((revision, _replies(subject, revision)) for revision in subject.revisions)


def _replies(subject: Subject, revision: str) -> Verdict:
    with opened(subject, revision) as wire:
        exchanges = {"tools/list": wire.ask()}
        if use := _streaming(subject):
            exchanges[use.tool] = wire.ask(use.request(progress=True))
    for name, reply in exchanges.items():
        reply.need_whole()
        if reply.status != 200 or (reply.is_stream and not reply.answers):
            raise Blocked(f"{name} got {reply}, with no answer.")
        if reply.content_type not in _TYPES:
            return Verdict("fail", f'{name} was answered as "{reply.content_type}", which is neither JSON nor SSE.')
        if reply.garbage:
            return Verdict("fail", f"The reply to {name} holds what is not JSON-RPC: {excerpt(reply.garbage[0])}")
        if len(reply.answers) != 1:
            return Verdict("fail", f"The reply to {name} holds {len(reply.answers)} answers.")
        if not reply.served:
            raise Blocked(f"{name} got {reply}.")
    return Verdict(
        "pass", ", ".join(f"{_TYPES[each.content_type]} for {name}" for name, each in exchanges.items()) + "."
    )


def _streaming(subject: Subject) -> Use | None:
    return subject.aids.streaming or subject.aids.slow or subject.ordinary


def _whole_stream(subject: Subject, wire: Wire, least_events: int) -> tuple[Use, Exchange]:
    if not (use := _streaming(subject)):
        raise NotTested(_NAME_ONE)
    reply = wire.ask(use.request(progress=True))
    if not reply.served:
        raise Blocked(f"{use.tool} got {reply}, with no result.")
    if not reply.is_stream and subject.aids.streaming:
        raise NotApplicable(f"{use.tool} is answered in JSON, which is no stream.")
    if len(reply.progress) < least_events:
        raise NotTested(f"{use.tool} sent {len(reply.progress)} progress notifications. {_NAME_ONE}")
    return use, reply


def _amounts(heard: list[Heard]) -> list[str]:
    amounts = [each.progress[1] for each in heard if each.progress]
    return [f"{amount:g}" if isinstance(amount, float) else str(amount) for amount in amounts]


def _listed(amounts: list[str]) -> str:
    return some(amounts, 12) or "none"


def _resumed(wire: Wire, dropped: Exchange, last_id: bytes, deadline_s: float) -> list[Exchange]:
    """A server may end any stream before the answer, a resumed one too. The client then comes back for more."""
    retry_s = dropped.events.retry_s
    parts: list[Exchange] = []
    while True:
        gevent.sleep(min(retry_s or backoff_s(len(parts)), _LONGEST_RETRY_S))
        parts.append(part := wire.resume(dropped, last_id).answered(deadline_s))
        part.need_whole()
        if part.answers or not part.is_stream or parts[0].age_s >= deadline_s:
            return parts
        last_id, retry_s = part.events.last_id or last_id, part.events.retry_s or retry_s


def resume(subject: Subject) -> Verdict:
    need_streamable(subject)
    with opened(subject, subject.handshake_revision) as wire:
        use, whole = _whole_stream(subject, wire, 2)
        if not whole.events.last_id:
            return Verdict("info", "Events have no ids, so a call whose stream drops is lost. Resuming is optional.")
        dropped = wire.post(use.request(progress=True))
        comes_true(lambda: dropped.progress or dropped.ended, subject.deadline_s)
        dropped.hang_up()
        if not dropped.progress or not (last_id := dropped.progress[0].event_id):
            raise NotTested("The stream gave no event with an id to resume from.")
        # Events that came with the first, and have ids of their own, count as lost in the drop.
        seen = [each for each in dropped.progress if each.event_id == last_id]
        # The next call fills the server's store with another stream's events, and outlasts the dropped one.
        other = wire.ask(use.request(progress=True))
        resumed = _resumed(wire, dropped, last_id, subject.deadline_s)
    if not resumed[-1].is_stream:
        return Verdict("info", f"Events have ids, but resuming got {resumed[-1]}, so the call was lost.")
    before, expected = _amounts(seen), _amounts(whole.progress)
    after = [amount for part in resumed for amount in _amounts(part.progress)]
    story = f"Dropped after progress {_listed(before)}; replayed {_listed(after)}"
    if foreign := [each for part in resumed for each in part.heard if each.call not in (None, str(dropped.id))]:
        return Verdict("fail", f"{story}, with {len(foreign)} messages of another stream.")
    if len(answers := resumed[-1].answers) != 1:
        return Verdict("fail", f"{story}, with {len(answers)} answers to the call.")
    if len(set(before + after)) < len(before + after) and len(set(expected)) == len(expected):
        return Verdict("fail", f"{story}: some came twice.")
    if expected != _amounts(other.progress):
        return Verdict("info", f"{story}, and the answer. The tool's progress varies, so a gap would not show.")
    if before + after != expected:
        return Verdict("fail", f"{story}, where an unbroken call sends {_listed(expected)}.")
    return Verdict("pass", f"{story} and the answer, and nothing else.")


def streams(subject: Subject) -> Verdict:
    need_streamable(subject)
    return worst((revision, _streams(subject, revision)) for revision in subject.revisions)


def _streams(subject: Subject, revision: str) -> Verdict:
    if not (use := _streaming(subject)):
        raise NotTested(_NAME_ONE)
    with opened(subject, revision) as wire:
        listeners = [wire.listen().headed(1.0) for _ in range(2)]
        calls = [wire.post(use.request(progress=True)) for _ in range(STREAMS)]
        comes_true(lambda: all(call.ended or call.answers for call in calls), STREAMS * subject.deadline_s)
        gevent.sleep(0.1)
    every = calls + listeners
    for one in every:
        one.need_whole()
    ids = {str(call.id) for call in calls}
    carried = [{(each.call, repr(each.progress)) for each in one.heard if each.call in ids} for one in every]
    copies = Counter(message for messages in carried for message in messages)
    if repeated := sum(times > 1 for times in copies.values()):
        return Verdict("fail", f"{repeated} of {len(copies)} messages came on more than one stream.")
    # The handshake era lets progress travel on the GET stream.
    strict = every if revision == STATELESS_REVISION else calls
    if strays := sum(each.call in ids - {str(one.id)} for one in strict for each in one.heard):
        return Verdict("fail", f"{strays} of {len(copies)} messages came on the stream of another request.")
    if unserved := [call for call in calls if not call.served]:
        raise NotTested(f"One of {STREAMS} calls at once got {unserved[0]}, with no result.")
    if (count := sum(one.is_stream for one in every)) < 2:
        return Verdict("not_applicable", "The server answers in JSON, so it had no two streams open.")
    return Verdict("pass", f"{len(copies)} messages on {count} streams, none on two.")


def buffering(subject: Subject) -> Verdict:
    with opened(subject) as wire:
        # A pause of our own makes events look bunched too, but hardly twice.
        for _ in range(2):
            use, reply = _whole_stream(subject, wire, 2)
            first_s, end_s = reply.progress[0].after_s, reply.answers[0].after_s
            if end_s < _LEAST_STREAM_S:
                raise NotTested(f"{use.tool} ends within {_LEAST_STREAM_S} s, too soon to tell. {_NAME_ONE}")
            told = f"The first of {len(reply.progress)} events came at {first_s:.2f} s and the answer at {end_s:.2f} s"
            if end_s - first_s > min(0.1, end_s / 10):
                return Verdict("pass", f"{told}.")
    return Verdict("fail", f"{told}, twice: the server, or a proxy on the way, holds the stream back.")


def idle(subject: Subject) -> Verdict:
    hold_s = subject.aids.idle_s or IDLE_S
    with opened(subject) as wire:
        stream = wire.listen().headed(subject.deadline_s)
        stream.ends_within(hold_s)
    stream.need_whole()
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
    if stream.broken:
        return Verdict("fail", f"A quiet stream was cut after {stream.ended_after_s:.1f} s: {stream.broken}")
    if stream.ended:
        return Verdict("info", f"A quiet stream was ended in good order after {stream.ended_after_s:.1f} s.")
    if subject.aids.idle_s:
        return Verdict("pass", f"A quiet stream stayed open for {hold_s:g} s.")
    return Verdict("info", f"A quiet stream stayed open for {hold_s:g} s. Proxies often cut at 60 s: try --idle 70.")
