"""A run of probes alone, from the target to the stored results."""

import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from time import perf_counter

import gevent
from msgspec.structs import replace

from loadgen.errors import CannotStart, ExitCode
from loadgen.hangup import on_hangup
from loadgen.plan.loading import load_plan
from loadgen.plan.options import Options
from loadgen.probes import launch
from loadgen.probes.options import ProbeOptions
from loadgen.probes.server import ProbedServer
from loadgen.probes.suite import PROBE_LIMIT_S, chosen, findings
from loadgen.probes.verdict import conclusion
from loadgen.probes.views import finding_line
from loadgen.report.terminal import Console, final_screen, introduction
from loadgen.report.views import write_views
from loadgen.summary.folder import RunFolder
from loadgen.summary.model import ProbeSummary
from loadgen.summary.setting import command_line, with_setting

_METHOD = (
    "Each probe makes a small, fixed number of requests to the target alone, calls only read-only or named tools, and "
    f"ends within {PROBE_LIMIT_S:g} s. A refusal counts only where a request without the flaw is served."
)


def run(options: Options, probing: ProbeOptions, only: Sequence[str], start: str | None, *, demo: bool) -> ExitCode:
    """`start` is the command of a server to start, and `demo` probes the reference server. Raises CannotStart."""
    probes, required = chosen(only), list(only)
    console, folder, began = Console(), RunFolder(options.out), perf_counter()
    summary = ProbeSummary(status="running", method=_METHOD)
    try:
        plan = load_plan(options.plan_file, options)
        if not plan.target.is_named and not demo:
            # As when a script's $URL is empty: the reference server must not pass in its place.
            raise CannotStart("The target is empty. Give a URL, a command, or a plan that has one.")
        target = plan.target
        with _interruptible(), ExitStack() as stack:
            if start is not None:
                plan, probing = stack.enter_context(launch.started_by_command(start, plan, probing))
            elif demo:
                console.say("No target was named, so this probes the reference server.")
                plan, probing = stack.enter_context(launch.demo(plan, probing))
            server = stack.enter_context(closing(ProbedServer(plan, probing, ours=demo)))
            no_load, transport = plan.model_copy(update={"workload": []}), server.route.transport
            summary = with_setting(summary, plan, no_load, server.catalog, transport, server.environment)
            summary.command, summary.warnings = command_line(target, options, start), server.warnings
            folder.write(summary)
            console.say(introduction(summary))
            for finding in findings(server, probes, required):
                summary.probes.append(finding)
                folder.write(summary)
                if only or finding.verdict != "not_applicable":
                    console.write(finding_line(finding))
    except CannotStart as error:
        if options.out:
            # A folder that a script reads must not go on showing an earlier run's verdict.
            folder.write(replace(summary, status="failed", exit_code=ExitCode.NEVER_STARTED, verdict=str(error)))
        raise
    except KeyboardInterrupt:
        summary.status = "interrupted"
    code, verdict = conclusion(summary.probes, required)
    if summary.status == "interrupted":
        code, verdict = ExitCode.INVALID, f"Interrupted after {len(summary.probes)} of {len(probes)} probes. {verdict}"
    else:
        summary.status = "complete"
    summary = replace(summary, exit_code=code, verdict=verdict, seconds=round(perf_counter() - began, 2))
    folder.write(summary)
    write_views(summary, folder.open())
    console.write(final_screen(summary, folder.path))
    return code


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal reaches this greenlet, whichever one is running. Later ones leave the clean-up to finish."""
    waiting = [gevent.getcurrent()]

    def interrupt() -> None:
        if waiting:
            gevent.kill(waiting.pop(), KeyboardInterrupt)

    for number in (signal.SIGINT, signal.SIGTERM):
        gevent.signal_handler(number, interrupt)
    on_hangup()
    try:
        yield
    finally:
        waiting.clear()
