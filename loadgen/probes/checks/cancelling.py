"""What stops a call. The eras disagree: first it was a notification, and since 2026-07-28 over HTTP it is a hang-up."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import NamedTuple

import gevent

from loadgen.client.fast import FastSession
from loadgen.probes.options import ToolCall
from loadgen.probes.raw_http import opened, require_streamable
from loadgen.probes.server import ProbeCall, ProbedServer, poll_until
from loadgen.probes.verdict import NotApplicable, NotTested, Verdict, worst
from loadgen.protocol.revision import STATELESS_REVISION, notification

LEAST_WORK_S = 0.8
_CANCELLED = "notifications/cancelled"
_NAME_A_COUNTER = "Name a tool that counts the calls running with --running-tool."


class _Interruption(NamedTuple):
    """The parts of an interruption that differ between transports."""

    start: Callable[[], None]
    interrupt: Callable[[], object]
    has_result: Callable[[], bool]
    running: Callable[[], float] | None
    sessionless: bool = False


def cancel(server: ProbedServer) -> Verdict:
    revision = server.revisions[0] if server.route.transport == "http" else server.route.revision
    if server.route.transport == "http" and revision == STATELESS_REVISION:
        raise NotApplicable(f"MCP {STATELESS_REVISION} over HTTP cancels by disconnecting.")
    call, work_s = server.slow_call(server.options.long or server.options.slow, LEAST_WORK_S)
    with _trial(server, revision, call, hang_up=False) as trial:
        if trial.running:
            if (stopped_s := _time_to_stop(trial, trial.running, work_s)) is not None:
                return Verdict("pass", f"Work stopped within {stopped_s * 1000:.0f} ms of notifications/cancelled.")
            went_on = f"{call.tool} went on working after notifications/cancelled."
        else:
            trial.start()
            gevent.sleep(work_s / 4)
            if trial.has_result():
                raise NotTested(f"{call.tool} ended before it could be cancelled.")
            trial.interrupt()
            if not poll_until(trial.has_result, work_s * 1.25 + 0.5):
                return Verdict("info", f"A cancelled call gave no result, but may have kept running. {_NAME_A_COUNTER}")
            went_on = f"{call.tool} gave its result after notifications/cancelled."
    if trial.sessionless:
        return Verdict("info", f"{went_on} Without a session the server cannot tell whose call is meant.")
    return Verdict("fail", went_on)


def disconnect(server: ProbedServer) -> Verdict:
    require_streamable(server)
    if not server.options.running:
        raise NotTested(f"After a disconnect only the server knows whether work goes on. {_NAME_A_COUNTER}")
    return worst((revision, _disconnect(server, revision)) for revision in server.revisions)


def _disconnect(server: ProbedServer, revision: str) -> Verdict:
    call, work_s = server.slow_call(server.options.long or server.options.slow, LEAST_WORK_S)
    with _trial(server, revision, call, hang_up=True) as trial:
        assert trial.running
        stopped_s = _time_to_stop(trial, trial.running, work_s)
    stateless = revision == STATELESS_REVISION
    if stopped_s is None:
        if stateless:
            return Verdict("fail", "Work went on, though in this revision a disconnect cancels.")
        return Verdict("pass", "Work went on, as this revision requires.")
    stopped = f"Work stopped within {stopped_s * 1000:.0f} ms"
    if stateless:
        return Verdict("pass", f"{stopped}, as this revision requires.")
    if trial.sessionless:
        return Verdict("info", f"{stopped}. It should go on, but with no session nobody could collect the result.")
    return Verdict("fail", f"{stopped}, though in this revision a disconnect does not cancel.")


def _time_to_stop(trial: _Interruption, running: Callable[[], float], work_s: float) -> float | None:
    """None if the work went on. Only a stop well before the call's natural end counts as one."""
    if not poll_until(lambda: running() == 0, work_s):
        raise NotTested("Other calls are running, so ours cannot be told from them. Probe an idle server.")
    started = perf_counter()
    trial.start()
    if not poll_until(running, work_s / 2):
        raise NotTested("The count of running calls did not rise during a call.")
    trial.interrupt()
    interrupted = last_seen = perf_counter()
    while (asked := perf_counter()) < started + 0.8 * work_s:
        if running():
            last_seen = asked
        elif (now := perf_counter()) < started + 0.8 * work_s:
            return now - interrupted
        gevent.sleep(0.01)
    if last_seen - interrupted < 0.3 * work_s:
        raise NotTested("The call was too near its end to tell. Name a slower tool with --slow-tool.")
    return None


@contextmanager
def _trial(server: ProbedServer, revision: str, call: ToolCall, *, hang_up: bool) -> Iterator[_Interruption]:
    with ExitStack() as stack:
        session, counter = stack.enter_context(server.session()), server.options.running
        running = (lambda: server.read(session, counter)) if counter else None
        if server.route.transport == "http":
            client, posts = stack.enter_context(opened(server, revision)), []
            yield _Interruption(
                lambda: posts.append(client.post(call.request())),
                lambda: posts[0].hang_up() if hang_up else client.notify(_CANCELLED, requestId=posts[0].id),
                lambda: posts[0].served,
                running,
                sessionless=not client.session_id,
            )
        else:
            assert isinstance(session, FastSession)
            sent: list[ProbeCall] = []
            # The call is left pending, so that a result which still comes is seen.
            yield _Interruption(
                lambda: sent.append(ProbeCall(session, call.request())),
                lambda: session.transport.notify(notification(_CANCELLED, {"requestId": sent[0].call.id})),
                lambda: sent[0].took_s is not None and isinstance(sent[0].outcome(0), dict),
                running,
            )
