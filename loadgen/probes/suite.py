"""The probes, in the order that they run: those that may use up a limit or stop the server come last."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gevent
import httpx
import psutil

from loadgen.errors import CannotStart
from loadgen.plan.model import Plan
from loadgen.probes import access, cancelling, concurrency, limits, listening, recovery, stdio, streams
from loadgen.probes.aids import Aids
from loadgen.probes.subject import Subject
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested, Verdict
from loadgen.protocol.failure import Failure
from loadgen.summary.model import ProbeFinding
from loadgen.text import did_you_mean, printable

PROBE_LIMIT_S = 60.0

Probe = Callable[[Subject], Verdict]

GROUPS: dict[str, dict[str, Probe]] = {
    "concurrency": {
        "overlap": concurrency.overlap,
        "overlap-across": concurrency.overlap_across,
        "shared-state": concurrency.shared_state,
    },
    "streaming": {
        "replies": streams.replies,
        "resume": streams.resume,
        "streams": streams.streams,
        "cancel": cancelling.cancel,
        "disconnect": cancelling.disconnect,
        "buffering": streams.buffering,
        "idle": streams.idle,
    },
    "recovery": {"kill": recovery.kill, "idempotency": recovery.idempotency},
    "stdio": {
        "stdout": stdio.stdout,
        "shutdown": stdio.shutdown,
        "executable": stdio.executable,
        "variables": stdio.variables,
        "user": stdio.user,
        "open-files": stdio.open_files,
    },
    "http": {
        "origin": access.origin,
        "host": access.host,
        "bind": listening.bind,
        "auth": access.auth,
        "audience": access.audience,
        "tls": listening.tls,
        "session-owner": access.session_owner,
        "affinity": access.affinity,
        "body-limit": limits.body_limit,
        "stream-limit": limits.stream_limit,
        "connection-limit": limits.connection_limit,
        "rate-limit": limits.rate_limit,
        "drain": listening.drain,
    },
}


def chosen(only: Collection[str] | None) -> list[tuple[str, str]]:
    """The group and name of each probe to run. `only` names probes or groups. Raises CannotStart."""
    every = [(group, name) for group, probes in GROUPS.items() for name in probes]
    if only is None:
        return every
    known = [*GROUPS, *(name for _, name in every)]
    for word in only:
        if word not in known:
            hint = did_you_mean(word, known) or " `loadgen probe --help` lists them."
            raise CannotStart(f'There is no probe "{printable(word, 60)}".{hint}')
    return [(group, name) for group, name in every if group in only or name in only]


def findings(subject: Subject, probes: list[tuple[str, str]]) -> Iterator[ProbeFinding]:
    for group, name in probes:
        try:
            verdict, evidence = _run(GROUPS[group][name], subject)
        except NotApplicable as reason:
            verdict, evidence = "not_applicable", str(reason)
        except NotTested as reason:
            verdict, evidence = "not_tested", str(reason)
            subject.blocked += [name] * isinstance(reason, Blocked)
        yield ProbeFinding(name=name, verdict=verdict, evidence=subject.safe(evidence), group=group)


def _run(probe: Probe, subject: Subject) -> Verdict:
    limit_s = PROBE_LIMIT_S + (subject.aids.idle_s or 0) * (probe is streams.idle)
    with gevent.Timeout(limit_s, False):
        try:
            return probe(subject)
        except (Failure, httpx.HTTPError) as failure:
            raise Blocked(f"A request that the probe relies on failed: {failure}") from None
        except (psutil.Error, OSError) as error:
            raise NotTested(f"The system did not let us look: {error}") from None
    raise Blocked(f"The probe did not end within its limit of {limit_s:g} s.")


@contextmanager
def _with_journal(plan: Plan) -> Iterator[Plan]:
    """Commits must outlive a killed process for a repeated one to show."""
    with TemporaryDirectory(prefix="mcp-loadgen-") as folder:
        command = [*(plan.target.command or ()), "--journal", str(Path(folder, "journal"))]
        yield plan.model_copy(update={"target": plan.target.model_copy(update={"command": command})})


def run_probes(
    plan: Plan, variables: Mapping[str, str], *, only: Collection[str] | None = None, ours: bool = False
) -> list[ProbeFinding]:
    """`ours` says that the target is a reference server that we started with --extras. It is left running.

    Raises CannotStart if the target cannot be used.
    """
    probes = chosen(only)
    with ExitStack() as stack:
        if ours and plan.target.command and "--journal" not in plan.target.command:
            plan = stack.enter_context(_with_journal(plan))
        return list(findings(stack.enter_context(closing(Subject(plan, variables, Aids(), ours=ours))), probes))
