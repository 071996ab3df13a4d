"""`loadgen probe [URL | plan.yaml]`: bounded checks of a server's concurrency, recovery and security."""

from gevent import monkey

# Before anything imports `ssl`.
monkey.patch_all()

# ruff: noqa: E402
import argparse
import json
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from time import perf_counter

import gevent
from msgspec.structs import replace

from loadgen.errors import CannotStart, ExitCode
from loadgen.plan.loading import load_plan
from loadgen.plan.model import Plan
from loadgen.plan.options import Options, add_options
from loadgen.plan.values import seconds
from loadgen.probes import screen, started
from loadgen.probes.aids import Aids, Gauge, Use
from loadgen.probes.subject import Subject
from loadgen.probes.suite import GROUPS, PROBE_LIMIT_S, chosen, findings
from loadgen.report.layout import headline, wrapped
from loadgen.report.terminal import Console
from loadgen.report.views import write_views
from loadgen.summary.folder import RunFolder
from loadgen.summary.model import Summary
from loadgen.summary.setting import command_line, describe_environment, introduction, with_setting
from loadgen.text import printable
from loadgen.workload.values import WorkloadError, parse_path

_LONGEST_IDLE_S = 900
_METHOD = (
    "Each probe makes a small, fixed number of requests to the target alone, calls only read-only or named tools, and "
    f"ends within {PROBE_LIMIT_S:g} s. A refusal counts only where a request without the flaw is served."
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="loadgen probe",
        description="Check a server's concurrency, recovery and security. With no target, the reference server's.",
        epilog="probes:\n" + "\n".join(wrapped(", ".join(GROUPS[each]), f"  {each:13}", " " * 15) for each in GROUPS),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("target", nargs="?", metavar="URL | plan.yaml")
    add_options(parser, "probe")
    add("--only", metavar="NAMES", action="append", help="probes or groups, between commas")
    add("--start", metavar="COMMAND", help="start the HTTP server with this, so that draining can be tested")
    add("--idle", metavar="TIME", type=_idle_s, help="how long to hold a quiet stream (default: 2s)")
    add("--other-user-env", metavar="NAME", help="a variable that holds a second user's token")
    add("--other-audience-env", metavar="NAME", help="a variable that holds a valid token for another service")
    add = parser.add_argument_group(
        "tools", """A TOOL is a name, then any arguments: 'search {"q": "x"}'."""
    ).add_argument
    add("--slow-tool", metavar="TOOL", type=_use, help="takes a steady 1 to 5 s, and shares no state")
    add("--stream-tool", metavar="TOOL", type=_use, help="sends several progress notifications")
    add("--state-tool", metavar="TOOL", type=_use, help="its calls share state")
    add("--write-tool", metavar="TOOL", type=_use, help="writes; it is called up to three times")
    add("--key-arg", metavar="NAME", default="idempotency_key", help="its idempotency key (default: idempotency_key)")
    add("--count-tool", metavar="TOOL", type=_use, help="counts the effects of that write")
    add("--count-path", metavar="PATH", type=_path, default="$", help="where the count or list is in its result")
    add("--running-tool", metavar="TOOL", type=_use, help="counts the slow tool's calls that are running")
    add("--running-path", metavar="PATH", type=_path, default="$", help="where that count is in its result")
    return parser


def _use(text: str) -> Use:
    name, brace, rest = text.partition("{")
    try:
        arguments = json.loads(brace + rest or "{}")
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"the arguments are not a JSON object ({error})") from None
    if not name.strip():
        raise argparse.ArgumentTypeError("""start with the tool's name, as in 'search {"q": "x"}'""")
    return Use(name.strip(), arguments)


def _path(text: str) -> str:
    try:
        parse_path(text)
    except WorkloadError as mistake:
        raise argparse.ArgumentTypeError(str(mistake)) from None
    return text


def _idle_s(text: str) -> float:
    try:
        if 0 < (idle_s := seconds(text)) <= _LONGEST_IDLE_S:
            return idle_s
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"give a time of up to {_LONGEST_IDLE_S}s, such as 70s")


def _token(variable: str | None, option: str) -> str | None:
    if variable is None:
        return None
    match os.environ.get(variable, "").split():
        case [token] | ["Bearer" | "bearer", token] if token.isascii() and token.isprintable():
            return token
    raise CannotStart(f"The variable that {option} names must hold one token. Give its name, not the token.")


def _aids(given: argparse.Namespace) -> Aids:
    return Aids(
        named_workload=given.mcp_tool is not None,
        slow=given.slow_tool,
        streaming=given.stream_tool,
        stateful=given.state_tool,
        write=given.write_tool,
        key_argument=given.key_arg,
        effects=given.count_tool and Gauge(given.count_tool, given.count_path),
        running=given.running_tool and Gauge(given.running_tool, given.running_path),
        other_user_token=_token(given.other_user_env, "--other-user-env"),
        other_audience_token=_token(given.other_audience_env, "--other-audience-env"),
        idle_s=given.idle,
    )


@contextmanager
def _interruptible() -> Iterator[None]:
    """The first signal reaches this greenlet, whichever one is running. Later ones leave the clean-up to finish."""
    waiting = [gevent.getcurrent()]

    def interrupt() -> None:
        if waiting:
            gevent.kill(waiting.pop(), KeyboardInterrupt)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # nohup ignores SIGHUP so that the run outlives its terminal.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            gevent.signal_handler(number, interrupt)
    try:
        yield
    finally:
        waiting.clear()


def main(argv: list[str]) -> int:
    given = _parser().parse_args(argv)
    only = given.only and [word for words in given.only for word in words.lower().replace(",", " ").split()]
    probes, aids, options = chosen(only or None), _aids(given), Options.parsed(given).with_target(given.target)
    console, folder, began = Console(), RunFolder(options.out), perf_counter()
    summary = Summary(kind="probe", status="running", method=_METHOD)
    required = list(only or ())
    try:
        plan = as_given = load_plan(options.plan_file, options)
        if (ours := not plan.target.is_named) and (given.target, given.mcp_stdio) != (None, None):
            # As when a script's $URL is empty: the reference server must not pass in its place.
            raise CannotStart("The target is empty. Give a URL, a command, or a plan that has one.")
        with _interruptible(), ExitStack() as stack:
            if given.start is not None:
                plan, aids = stack.enter_context(started.commanded(given.start, plan, aids))
            elif ours:
                console.say("No target was named, so this probes the reference server.")
                plan, aids = stack.enter_context(started.demo(plan, aids))
            subject = stack.enter_context(closing(Subject(plan, os.environ, aids, ours=ours)))
            summary = _with_subject(summary, plan, subject)
            summary.command = command_line(as_given.target, options, given.start)
            folder.write(summary)
            console.write(wrapped(introduction(summary)) + "\n")
            for finding in findings(subject, probes):
                summary.probes.append(finding)
                summary.warnings, required = list(map(subject.safe, subject.warnings)), required + subject.blocked
                folder.write(summary)
                if only or finding.verdict != "not_applicable":
                    console.write(screen.line(finding))
    except CannotStart as error:
        if given.mcp_out:
            # A folder that a script reads must not go on showing an earlier run's verdict.
            folder.write(replace(summary, status="failed", exit_code=ExitCode.NEVER_STARTED, verdict=str(error)))
        raise
    except KeyboardInterrupt:
        summary.status = "interrupted"
    summary.seconds = round(perf_counter() - began, 2)
    summary.exit_code, summary.verdict = screen.conclusion(summary.probes, required)
    return _conclude(summary, len(probes), folder, console)


def _with_subject(summary: Summary, plan: Plan, subject: Subject) -> Summary:
    server = subject.catalog.server
    identity = {key: subject.safe(str(server[key]), 200) for key in ("name", "version") if key in server}
    catalog, idle_plan = replace(subject.catalog, server=identity), plan.model_copy(update={"workload": []})
    environment = describe_environment(subject.connector)
    return with_setting(summary, plan, idle_plan, catalog, subject.route.transport, environment)


def _conclude(summary: Summary, planned: int, folder: RunFolder, console: Console) -> int:
    if summary.status == "interrupted":
        summary.exit_code = ExitCode.INVALID
        summary.verdict = f"Interrupted after {len(summary.probes)} of {planned} probes. {summary.verdict}"
    else:
        summary.status = "complete"
    folder.write(summary)
    write_views(summary, folder.open())
    if names := [finding.name for finding in summary.probes if finding.verdict == "not_applicable"]:
        console.write("\n" + wrapped(f"Not applicable: {', '.join(names)}.", hanging="  "))
    for warning in summary.warnings:
        console.write("\n" + wrapped(warning, "Warning: ", "  "))
    console.write("\n" + headline(summary.verdict, summary.exit_code))
    console.write(f"Results: {printable(str(folder.path), 1000)}")
    return summary.exit_code or ExitCode.OK
