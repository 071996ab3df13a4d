"""What stops a call. The eras disagree: first it was a notification, and since 2026-07-28 over HTTP it is a hang-up."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import NamedTuple

import gevent

from loadgen.client.fast import FastSession
from loadgen.probes.aids import Use
from loadgen.probes.subject import Flight, Subject, comes_true
from loadgen.probes.verdict import NotApplicable, NotTested, Verdict, worst
from loadgen.probes.wire import need_streamable, opened
from loadgen.protocol.revision import STATELESS_REVISION, notification

LEAST_WORK_S = 0.8
_NAME_A_GAUGE = "Name a tool that counts the calls running with --running-tool."


class _Trial(NamedTuple):
    """The parts of an interruption that differ between transports."""

    start: Callable[[], None]
    interrupt: Callable[[], object]
    has_result: Callable[[], bool]
    running: Callable[[], float] | None
    sessionless: bool = False


def cancel(subject: Subject) -> Verdict:
    revisions = [subject.handshake_revision] if _hangs_up(subject) else [subject.route.revision]
    use, work_s = subject.lasting(subject.aids.long or subject.aids.slow, LEAST_WORK_S)
    with _trial(subject, revisions[0], use, hang_up=False) as trial:
        if trial.running:
            stopped_s = _time_to_stop(trial, trial.running, work_s)
            if stopped_s is not None:
                return Verdict("pass", f"Work stopped within {stopped_s * 1000:.0f} ms of notifications/cancelled.")
            went_on = f"{use.tool} went on working after notifications/cancelled."
        else:
            trial.start()
            gevent.sleep(work_s / 4)
            if trial.has_result():
                raise NotTested(f"{use.tool} ended before it could be cancelled.")
            trial.interrupt()
            if not comes_true(trial.has_result, work_s * 1.25 + 0.5):
                return Verdict("info", f"A cancelled call gave no result, but its work is unseen. {_NAME_A_GAUGE}")
            went_on = f"{use.tool} gave its result after notifications/cancelled."
    if trial.sessionless:
        return Verdict("info", f"{went_on} Without a session the server cannot tell whose call is meant.")
    return Verdict("fail", went_on)


def _hangs_up(subject: Subject) -> bool:
    if subject.route.transport == "http" and subject.revisions == [STATELESS_REVISION]:
        raise NotApplicable(f"MCP {STATELESS_REVISION} over HTTP cancels by disconnecting.")
    return subject.route.transport == "http"


def disconnect(subject: Subject) -> Verdict:
    need_streamable(subject)
    if not subject.aids.running:
        raise NotTested(f"After a disconnect only the server knows whether work goes on. {_NAME_A_GAUGE}")
    return worst((revision, _disconnect(subject, revision)) for revision in subject.revisions)


def _disconnect(subject: Subject, revision: str) -> Verdict:
    use, work_s = subject.lasting(subject.aids.long or subject.aids.slow, LEAST_WORK_S)
    with _trial(subject, revision, use, hang_up=True) as trial:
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
    return Verdict("fail", f"{stopped}, though in this revision a disconnect is no cancellation.")


def _time_to_stop(trial: _Trial, running: Callable[[], float], work_s: float) -> float | None:
    """None if the work went on. Only a stop well before the call's natural end counts as one."""
    if not comes_true(lambda: running() == 0, work_s):
        raise NotTested("Other calls are running, so the count says nothing of ours.")
    started = perf_counter()
    trial.start()
    if not comes_true(running, work_s / 2):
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
def _trial(subject: Subject, revision: str, use: Use, *, hang_up: bool) -> Iterator[_Trial]:
    with ExitStack() as stack:
        session, gauge = stack.enter_context(subject.session()), subject.aids.running
        running = (lambda: subject.read(session, gauge)) if gauge else None
        if subject.route.transport == "http":
            wire, posts = stack.enter_context(opened(subject, revision)), []
            yield _Trial(
                lambda: posts.append(wire.post(use.request())),
                lambda: (
                    posts[0].hang_up() if hang_up else wire.notify("notifications/cancelled", requestId=posts[0].id)
                ),
                lambda: posts[0].served,
                running,
                sessionless=not wire.session_id,
            )
        else:
            assert isinstance(session, FastSession)
            flights: list[Flight] = []
            # The call is left pending, so that a result which still comes is seen.
            yield _Trial(
                lambda: flights.append(Flight(session, use.request())),
                lambda: session.transport.notify(
                    notification("notifications/cancelled", {"requestId": flights[0].call.id})
                ),
                lambda: flights[0].took_s is not None and isinstance(flights[0].outcome(0), dict),
                running,
            )
