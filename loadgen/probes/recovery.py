"""Losing a process or a reply, without doing anything twice."""

import signal
import uuid
from time import perf_counter

import gevent

from loadgen.client.session import Session
from loadgen.metrics.process_tree import families
from loadgen.probes.aids import Gauge, Use
from loadgen.probes.stdio import child_of, need_stdio
from loadgen.probes.subject import LIST_TOOLS, Flight, Subject, comes_true
from loadgen.probes.verdict import Blocked, NotTested, Verdict
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.stdio.watchdog import signal_all
from loadgen.workload.values import mapping

_SETTLE_S = 0.3
_NAME_A_WRITE = "Name a tool that writes with --write-tool, and one that counts its effects with --count-tool."


def kill(subject: Subject) -> Verdict:
    need_stdio(subject)
    write, effects = subject.aids.write, subject.aids.effects
    slow = None if write and effects else _slow(subject)
    with subject.session() as session:
        before = None
        if write and effects:
            flight, _, before = _write_once(subject, session, _keyed(subject, write), effects)
        else:
            flight = _in_flight(session, slow)
        pid = child_of(session).pid
        if flight.took_s is not None:
            raise NotTested("The call was answered before the server could be killed. Name a slower tool.")
        signal_all([pid], families([pid]), signal.SIGKILL)
        killed = perf_counter()
        outcome = flight.outcome(flight.age_s + subject.deadline_s)
        if not isinstance(outcome, Failure) or outcome.kind != Kind.CHILD_EXIT:
            raise NotTested("The call was not in flight when the server was killed.")
    story = "Killed in mid-call: the call ended as child_exit, and was not sent again."
    try:
        with subject.session() as session:
            subject.result(session, LIST_TOOLS)
            story += f" A new process, started when we asked for one, answered after {perf_counter() - killed:.2f} s."
            if before is None or not effects:
                return Verdict("pass", f"{story} Effects were not counted: see --write-tool and --count-tool.")
            gevent.sleep(_SETTLE_S)
            after = subject.read(session, effects)
    except Failure as failure:
        return Verdict("fail", f"After the server was killed in mid-call, a new process failed: {failure}")
    if after > before:
        return Verdict("fail", f"The write was repeated after a kill: the count went from {before:g} to {after:g}.")
    if after < before:
        return Verdict("info", f"{story} The count fell from {before:g} to {after:g}, so a repeat would not show.")
    return Verdict("pass", f"{story} The write took effect once.")


def _slow(subject: Subject) -> tuple[Use, float] | None:
    try:
        return subject.lasting(subject.aids.slow, 0.2)
    except NotTested:
        return None


def _in_flight(session: Session, slow: tuple[Use, float] | None) -> Flight:
    if not slow:
        # A stopped process keeps any request in flight.
        pid = child_of(session).pid
        signal_all([pid], families([pid]), signal.SIGSTOP)
    flight = Flight(session, slow[0].request() if slow else LIST_TOOLS)
    gevent.sleep(slow[1] / 4 if slow else 0.05)
    return flight


def idempotency(subject: Subject) -> Verdict:
    write, effects, key = subject.aids.write, subject.aids.effects, subject.aids.key_argument
    if not write or not effects:
        raise NotTested(_NAME_A_WRITE)
    if not _takes_key(subject, write):
        raise NotTested(f'{write.tool} has no argument "{key}". Name its idempotency key with --key-arg.')
    write = _keyed(subject, write)
    with subject.session() as session:
        flight, before, once = _write_once(subject, session, write, effects)
        flight.abandon()
        if subject.target.is_stdio:
            retry, twice = _retried(subject, session, write, effects, flight.age_s)
    if not subject.target.is_stdio:
        # A client that lost its connection may well have lost its session too.
        with subject.session() as session:
            retry, twice = _retried(subject, session, write, effects, flight.age_s)
    counts = f"the count went {before:g}, {once:g}, {twice:g}"
    story = f"The reply to {write.tool} was dropped and the call repeated with the same key"
    if twice > once:
        return Verdict("fail", f"{story}. It took effect twice: {counts}.")
    if twice < once:
        raise NotTested(f"{story}, but {counts}, which is no count of effects.")
    if retry:
        return Verdict("info", f"{story}. It took effect once, but the repeat failed: {retry}")
    return Verdict("pass", f"{story}. It took effect once: {counts}.")


def _takes_key(subject: Subject, write: Use) -> bool:
    schema = mapping(mapping(subject.catalog.tool(write.tool)).get("inputSchema"))
    return subject.aids.key_argument in mapping(schema.get("properties")) | write.arguments


def _keyed(subject: Subject, write: Use) -> Use:
    key = {subject.aids.key_argument: str(uuid.uuid4())} if _takes_key(subject, write) else {}
    return write._replace(arguments=write.arguments | key)


def _write_once(subject: Subject, session: Session, write: Use, effects: Gauge) -> tuple[Flight, float, float]:
    """Start the write, and return once it shows, with the counts before and after."""
    before = subject.read(session, effects)
    gevent.sleep(_SETTLE_S)
    if subject.read(session, effects) != before:
        raise NotTested("The count of effects moves by itself, so it says nothing of our write.")
    flight = Flight(session, write.request())

    def shows() -> bool:
        if flight.took_s is not None and isinstance(outcome := flight.outcome(0), Failure):
            raise Blocked(f"{write.tool} failed: {outcome}")
        return subject.read(session, effects) > before

    if not comes_true(shows, subject.deadline_s):
        raise NotTested(f"A call to {write.tool} did not raise the count of effects.")
    return flight, before, subject.read(session, effects)


def _retried(
    subject: Subject, session: Session, write: Use, effects: Gauge, lag_s: float
) -> tuple[Failure | None, float]:
    """A second effect is given as long to show as the first took."""
    outcome = Flight(session, write.request()).outcome(subject.deadline_s)
    gevent.sleep(lag_s + _SETTLE_S)
    return outcome if isinstance(outcome, Failure) else None, subject.read(session, effects)
