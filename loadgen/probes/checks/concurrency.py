"""How many calls really overlap, read from when their answers come."""

from collections.abc import Sequence
from contextlib import ExitStack
from math import ceil

from loadgen.client.session import Session
from loadgen.probes.options import ToolCall
from loadgen.probes.server import ProbeCall, ProbedServer
from loadgen.probes.verdict import SHEDDING, NotApplicable, NotTested, Verdict, worst
from loadgen.protocol.failure import Failure, Kind

CALLS = 8
_LEAST_WORK_S = 0.1
# A call may be this much quicker than it was alone without being taken for overlap.
_QUICKEST_SHARE = 0.8
_DELIBERATE = (Kind.TOOL_ERROR, Kind.ERROR_TEXT, Kind.JSONRPC_ERROR)


def least_overlap(answered_after_s: Sequence[float], work_s: float) -> int:
    """The fewest calls at once that explain these times. Delay on the way can only lower it.

    A server that runs `width` calls at once cannot give its n-th answer before `ceil(n / width)` times the work.
    """
    times_s = list(enumerate(sorted(answered_after_s), start=1))
    for width in range(1, len(times_s)):
        if all(ceil(nth / width) * work_s * _QUICKEST_SHARE <= after_s for nth, after_s in times_s):
            return width
    return len(times_s)


def overlap(server: ProbedServer) -> Verdict:
    return _together(server, *server.slow_call(server.options.slow, _LEAST_WORK_S), sessions=1)


def overlap_across(server: ProbedServer) -> Verdict:
    if server.target.is_stdio:
        raise NotApplicable("Each stdio session has a process of its own.")
    return _together(server, *server.slow_call(server.options.slow, _LEAST_WORK_S), sessions=CALLS)


def shared_state(server: ProbedServer) -> Verdict:
    if not server.options.stateful:
        raise NotTested("Name a tool whose calls share state with --state-tool.")
    call, work_s = server.slow_call(server.options.stateful, _LEAST_WORK_S, "--state-tool")
    spreads = [1] if server.target.is_stdio else [1, CALLS]
    verdict, evidence = worst(
        (f"In {sessions} session{'s' * (sessions > 1)}", _together(server, call, work_s, sessions))
        for sessions in spreads
    )
    # Whether such calls ought to overlap is for the server's author to say.
    return Verdict("info" if verdict == "pass" else verdict, evidence)


def _together(server: ProbedServer, call: ToolCall, work_s: float, sessions: int) -> Verdict:
    with ExitStack() as stack:
        opened: list[Session] = [stack.enter_context(server.session()) for _ in range(sessions)]
        pending_calls = [ProbeCall(opened[number % sessions], call.request()) for number in range(CALLS)]
        outcomes = [pending.outcome(CALLS * work_s + server.deadline_s) for pending in pending_calls]
        if failures := [outcome for outcome in outcomes if isinstance(outcome, Failure)]:
            said = f"{len(failures)} of {CALLS} calls to {call.tool} failed when sent together, and none alone"
            if faults := [each for each in failures if each.status not in SHEDDING]:
                # A tool's own error may be its way to say that it is busy.
                deliberate = all(each.kind in _DELIBERATE for each in faults)
                return Verdict("info" if deliberate else "fail", f"{said}: {faults[0]}")
            return Verdict("info", f"{said}: {failures[0]}")
    times_s = [pending.took_s or 0.0 for pending in pending_calls]
    if min(times_s) < work_s / 2:
        raise NotTested(f"The time that {call.tool} takes varies too much, as with a cache. Name a steadier tool.")
    width = least_overlap(times_s, work_s)
    found = {1: f"No overlap among {CALLS}", CALLS: f"All {CALLS}"}.get(width, f"At least {width} of {CALLS}")
    return Verdict(
        "pass" if width == CALLS else "info",
        f"{found} calls to {call.tool}{' overlapped' * (width > 1)}: {max(times_s):.2f} s together, "
        f"{work_s:.2f} s for one.",
    )
