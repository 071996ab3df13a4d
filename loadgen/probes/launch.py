"""The server that a probe run starts for itself."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from loadgen.coordinator.own_server import START_TIMEOUT_S, child_server, reference_server
from loadgen.errors import CannotStart
from loadgen.plan.credentials import learn_secrets
from loadgen.plan.model import Plan
from loadgen.plan.resolution import resolve
from loadgen.plan.target import is_loopback, words_of
from loadgen.probes.checks.listening import listeners
from loadgen.probes.options import ProbeOptions
from loadgen.probes.server import poll_until
from loadgen.secrets.redaction import Redactor
from loadgen.transport.http.dialer import port_of


def _with_target(plan: Plan, **changes: object) -> Plan:
    return plan.model_copy(update={"target": plan.target.model_copy(update=changes)})


@contextmanager
def demo(plan: Plan, options: ProbeOptions) -> Iterator[tuple[Plan, ProbeOptions]]:
    """The reference server with TLS, two users and an event store, so that most probes have something to judge."""
    own, other = secrets.token_hex(16), secrets.token_hex(16)
    flags = ("--extras", "--resumable", "--token-env", "TOKENS")
    with reference_server(*flags, tls=True, env={"TOKENS": f"{own},{other}"}) as server:
        address = {name: getattr(server, name) for name in ("url", "ca_file", "proxy", "pid")}
        plan = _with_target(plan, **address, tokens=[own], oauth=None)
        yield plan, replace(options, other_user_token=other, server_pid=server.pid)


@contextmanager
def started_by_command(command: str, plan: Plan, options: ProbeOptions) -> Iterator[tuple[Plan, ProbeOptions]]:
    """The user's HTTP server, once it listens on the target's port. It gets our whole environment, as from a shell."""
    url = resolve(plan.target, os.environ).url
    if not url or not is_loopback(url):
        raise CannotStart("--start needs the server's URL on this machine too, such as http://127.0.0.1:8000/mcp.")
    try:
        words = words_of(command)
    except ValueError as error:
        raise CannotStart(f"--start: {error}") from None
    if not words:
        raise CannotStart("--start: The command names no program.")
    port = port_of(urlsplit(url))

    def owners(pid: int) -> set[int | None]:
        return {each.pid for each in listeners(pid) if each.port == port}

    if owners(os.getpid()):
        raise CannotStart(f"Something listens on port {port} already. Stop it, or leave out --start.")
    with child_server("The server", words, dict(os.environ), None) as (child, _):
        poll_until(lambda: child.wait(0.1) is not None or owners(child.pid), START_TIMEOUT_S)
        if child.wait(0) is not None:
            redact = Redactor()
            learn_secrets(redact, plan, os.environ)
            raise CannotStart(f"--start: {redact.safe(child.describe_exit())}")
        if not owners(child.pid):
            raise CannotStart(f"--start: Nothing listens on port {port} after {START_TIMEOUT_S:g} s.")
        yield _with_target(plan, pid=child.pid), replace(options, server_pid=child.pid)
