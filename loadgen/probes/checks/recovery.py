"""Losing a process or a reply, without doing anything twice."""

import signal
import uuid
from time import perf_counter

import gevent

from loadgen.client.session import Session
from loadgen.metrics.process_tree import families
from loadgen.probes.checks.stdio import child_of, require_stdio
from loadgen.probes.options import CountingTool, ToolCall
from loadgen.probes.server import LIST_TOOLS, ProbeCall, ProbedServer, poll_until
from loadgen.probes.verdict import Blocked, NotTested, Verdict
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.stdio.watchdog import signal_all
from loadgen.workload.values import mapping

_SETTLE_S = 0.3
_NAME_A_WRITE = "Name a tool that writes with --write-tool, and one that counts its effects with --count-tool."


def kill(server: ProbedServer) -> Verdict:
    require_stdio(server)
    write, effects = server.options.write, server.options.effects
    slow = None if write and effects else _slow(server)
    with server.session() as session:
        before = None
        if write and effects:
            pending, _, before = _write_once(server, session, _keyed(server, write), effects)
        else:
            pending = _in_flight(session, slow)
        pid = child_of(session).pid
        if pending.took_s is not None:
            raise NotTested("The call was answered before the server could be killed. Name a slower tool.")
        signal_all([pid], families([pid]), signal.SIGKILL)
        killed = perf_counter()
        outcome = pending.outcome(pending.age_s + server.deadline_s)
        if not isinstance(outcome, Failure) or outcome.kind != Kind.CHILD_EXIT:
            raise NotTested("The call was not in flight when the server was killed.")
    evidence = "Killed in mid-call: the call ended as child_exit, and was not sent again."
    try:
        with server.session() as session:
            server.result(session, LIST_TOOLS)
            evidence += (
                f" A new process, started when we asked for one, answered after {perf_counter() - killed:.2f} s."
            )
            if before is None or not effects:
                return Verdict("pass", f"{evidence} Effects were not counted: see --write-tool and --count-tool.")
            gevent.sleep(_SETTLE_S)
            after = server.read(session, effects)
    except Failure as failure:
        return Verdict("fail", f"After the server was killed in mid-call, a new process failed: {failure}")
    if after > before:
        return Verdict("fail", f"The write was repeated after a kill: the count went from {before:g} to {after:g}.")
    if after < before:
        return Verdict("info", f"{evidence} The count fell from {before:g} to {after:g}, so a repeat would not show.")
    return Verdict("pass", f"{evidence} The write took effect once.")


def _slow(server: ProbedServer) -> tuple[ToolCall, float] | None:
    try:
        return server.slow_call(server.options.slow, 0.2)
    except NotTested:
        return None


def _in_flight(session: Session, slow: tuple[ToolCall, float] | None) -> ProbeCall:
    if not slow:
        # A stopped process keeps any request in flight.
        pid = child_of(session).pid
        signal_all([pid], families([pid]), signal.SIGSTOP)
    pending = ProbeCall(session, slow[0].request() if slow else LIST_TOOLS)
    gevent.sleep(slow[1] / 4 if slow else 0.05)
    return pending


def idempotency(server: ProbedServer) -> Verdict:
    write, effects, key = server.options.write, server.options.effects, server.options.key_argument
    if not write or not effects:
        raise NotTested(_NAME_A_WRITE)
    if not _takes_key(server, write):
        raise NotTested(f'{write.tool} has no argument "{key}". Name its idempotency key with --key-arg.')
    write = _keyed(server, write)
    with server.session() as session:
        pending, before, once = _write_once(server, session, write, effects)
        pending.abandon()
        if server.target.is_stdio:
            retry, twice = _retried(server, session, write, effects, pending.age_s)
    if not server.target.is_stdio:
        # A client that lost its connection may well have lost its session too.
        with server.session() as session:
            retry, twice = _retried(server, session, write, effects, pending.age_s)
    counts = f"the count went {before:g}, {once:g}, {twice:g}"
    evidence = f"The reply to {write.tool} was dropped and the call repeated with the same key"
    if twice > once:
        return Verdict("fail", f"{evidence}. It took effect twice: {counts}.")
    if twice < once:
        raise NotTested(f"{evidence}, but {counts}, so --count-tool does not count its effects.")
    if retry:
        return Verdict("info", f"{evidence}. It took effect once, but the repeat failed: {retry}")
    return Verdict("pass", f"{evidence}. It took effect once: {counts}.")


def _takes_key(server: ProbedServer, write: ToolCall) -> bool:
    schema = mapping(mapping(server.catalog.tool(write.tool)).get("inputSchema"))
    return server.options.key_argument in mapping(schema.get("properties")) | write.arguments


def _keyed(server: ProbedServer, write: ToolCall) -> ToolCall:
    key = {server.options.key_argument: str(uuid.uuid4())} if _takes_key(server, write) else {}
    return write._replace(arguments=write.arguments | key)


def _write_once(
    server: ProbedServer, session: Session, write: ToolCall, effects: CountingTool
) -> tuple[ProbeCall, float, float]:
    """Start the write, and return once it shows, with the counts before and after."""
    before = server.read(session, effects)
    gevent.sleep(_SETTLE_S)
    if server.read(session, effects) != before:
        raise NotTested("The count of effects changes without our write. Probe an idle server.")
    pending = ProbeCall(session, write.request())

    def shows() -> bool:
        if pending.took_s is not None and isinstance(outcome := pending.outcome(0), Failure):
            raise Blocked(f"{write.tool} failed: {outcome}")
        return server.read(session, effects) > before

    if not poll_until(shows, server.deadline_s):
        raise NotTested(f"A call to {write.tool} did not raise the count of effects.")
    return pending, before, server.read(session, effects)


def _retried(
    server: ProbedServer, session: Session, write: ToolCall, effects: CountingTool, lag_s: float
) -> tuple[Failure | None, float]:
    """A second effect is given as long to show as the first took."""
    outcome = ProbeCall(session, write.request()).outcome(server.deadline_s)
    gevent.sleep(lag_s + _SETTLE_S)
    return outcome if isinstance(outcome, Failure) else None, server.read(session, effects)
