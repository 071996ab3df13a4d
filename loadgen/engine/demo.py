"""The reference server as a child of the run: the target of the demo, and of a matrix that names none."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import gevent
from gevent.os import make_nonblocking, nb_read
from msgspec.structs import replace

from loadgen.errors import CannotStart
from loadgen.plan.model import Entry, Plan, Target
from loadgen.protocol.failure import Failure
from loadgen.report import words
from loadgen.report.summary import Summary
from loadgen.transport.child import Child, child_environment

SERVE = [sys.executable, "-m", "loadgen", "serve"]
PACKAGE_HOME = str(Path(__file__).parents[2])
SLOTS = 8
WORKLOAD = [Entry(tool="delayed_result", args={"ms": 40})]
_START_TIMEOUT_S = 60.0


@contextmanager
def reference_server(*flags: str, tls: bool) -> Iterator[Target]:
    with TemporaryDirectory(prefix="mcp-loadgen-") as folder:
        ca_file = str(Path(folder, "ca.pem")) if tls else None
        command = [
            *SERVE,
            "--port",
            "0",
            "--until-stdin-closes",
            *flags,
            *(["--tls", "--ca-out", ca_file] if ca_file else []),
        ]
        try:
            child = Child(command, child_environment({}), PACKAGE_HOME)
        except Failure as failure:
            raise CannotStart(f"The reference server did not start: {failure.detail}") from None
        try:
            make_nonblocking(child.output_fd)
            url = gevent.with_timeout(_START_TIMEOUT_S, nb_read, child.output_fd, 4096, timeout_value=b"")
            if not url:
                raise CannotStart(f"The reference server did not start: {child.last_words()}")
            yield Target(url=url.decode().strip(), ca_file=ca_file, proxy=False, pid=child.pid, transport="auto")
        finally:
            child.end(lambda: os.close(child.input_fd))
            os.close(child.output_fd)


def aimed_at(plan: Plan, server: Target) -> Plan:
    reach = {name: getattr(server, name) for name in ("url", "ca_file", "proxy", "pid")}
    return plan.model_copy(update={"target": plan.target.model_copy(update=reach)})


def known_capacity(plan: Plan) -> float | None:
    match plan.workload:
        case [Entry(tool="delayed_result", args={"ms": int(ms) | float(ms)})] if ms > 0:
            return SLOTS * 1000 / ms
    return None


def beside_capacity(summary: Summary, capacity: float | None) -> Summary:
    if capacity is None or not summary.target:
        return summary
    verdict, knee = summary.verdict, summary.knee
    if knee and knee.over == "rate":
        verdict += f" The reference server's known capacity is {words.number(capacity)}/s"
        verdict += f", so the knee is at {knee.value / capacity:.0%} of it." if knee.value else "."
    return replace(summary, verdict=verdict, target=summary.target | {"known_capacity": capacity})
