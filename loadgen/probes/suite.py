"""The probes, in the order that they run: those that may use up a limit or stop the server come last."""

from collections.abc import Callable, Collection, Iterator

import gevent
import httpx
import psutil

from loadgen.errors import CannotStart
from loadgen.probes.checks import access, cancelling, concurrency, limits, listening, recovery, stdio, streams
from loadgen.probes.server import ProbedServer
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested, Verdict
from loadgen.protocol.failure import Failure
from loadgen.summary.model import ProbeFinding
from loadgen.text import did_you_mean, printable

PROBE_LIMIT_S = 60.0

Probe = Callable[[ProbedServer], Verdict]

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


def chosen(only: Collection[str]) -> list[tuple[str, str]]:
    """The group and name of each probe that `only` names, by itself or by group; or of all. Raises CannotStart."""
    every = [(group, name) for group, probes in GROUPS.items() for name in probes]
    known = [*GROUPS, *(name for _, name in every)]
    for word in only:
        if word not in known:
            hint = did_you_mean(word, known) or " `loadgen probe --help` lists them."
            raise CannotStart(f'There is no probe "{printable(word, 60)}".{hint}')
    return [(group, name) for group, name in every if group in only or name in only or not only]


def findings(server: ProbedServer, probes: list[tuple[str, str]], blocked: list[str]) -> Iterator[ProbeFinding]:
    """Adds to `blocked` the name of each probe that the server did not let run."""
    for group, name in probes:
        try:
            verdict, evidence = _run(GROUPS[group][name], server)
        except NotApplicable as reason:
            verdict, evidence = "not_applicable", str(reason)
        except NotTested as reason:
            verdict, evidence = "not_tested", str(reason)
            blocked += [name] * isinstance(reason, Blocked)
        yield ProbeFinding(name=name, verdict=verdict, evidence=server.safe(evidence), group=group)


def _run(probe: Probe, server: ProbedServer) -> Verdict:
    limit_s = PROBE_LIMIT_S + (server.options.idle_s or 0) * (probe is streams.idle)
    with gevent.Timeout(limit_s, False):
        try:
            return probe(server)
        except (Failure, httpx.HTTPError) as failure:
            raise Blocked(f"A request that the probe relies on failed: {failure}") from None
        except (psutil.Error, OSError) as error:
            raise NotTested(f"The process or socket could not be inspected: {error}") from None
    raise Blocked(f"The probe did not end within its limit of {limit_s:g} s.")
