"""`loadgen probe [URL | plan.yaml]`: bounded checks of a server's concurrency, recovery and security."""

from gevent import monkey

# Before anything imports `ssl`.
monkey.patch_all()

# ruff: noqa: E402
import argparse
import json
import os

from loadgen.errors import CannotStart
from loadgen.plan.options import Options, add_options
from loadgen.plan.values import seconds
from loadgen.probes.options import CountingTool, ProbeOptions, ToolCall
from loadgen.probes.run import run
from loadgen.probes.suite import GROUPS
from loadgen.report.terminal import wrapped
from loadgen.workload.values import WorkloadError, parse_path

_LONGEST_IDLE_S = 900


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
    add("--slow-tool", metavar="TOOL", type=_tool_call, help="takes a steady 1 to 5 s, and shares no state")
    add("--stream-tool", metavar="TOOL", type=_tool_call, help="sends several progress notifications")
    add("--state-tool", metavar="TOOL", type=_tool_call, help="its calls share state")
    add("--write-tool", metavar="TOOL", type=_tool_call, help="writes; it is called up to three times")
    add("--key-arg", metavar="NAME", default="idempotency_key", help="its idempotency key (default: idempotency_key)")
    add("--count-tool", metavar="TOOL", type=_tool_call, help="counts the effects of that write")
    add("--count-path", metavar="PATH", type=_path, default="$", help="where the count or list is in its result")
    add("--running-tool", metavar="TOOL", type=_tool_call, help="counts the slow tool's calls that are running")
    add("--running-path", metavar="PATH", type=_path, default="$", help="where that count is in its result")
    return parser


def _tool_call(text: str) -> ToolCall:
    name, brace, rest = text.partition("{")
    try:
        arguments = json.loads(brace + rest or "{}")
        json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"the arguments are not a JSON object ({error})") from None
    if not name.strip():
        raise argparse.ArgumentTypeError("""start with the tool's name, as in 'search {"q": "x"}'""")
    return ToolCall(name.strip(), arguments)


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


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    probing = ProbeOptions(
        named_workload=args.mcp_tool is not None,
        slow=args.slow_tool,
        streaming=args.stream_tool,
        stateful=args.state_tool,
        write=args.write_tool,
        key_argument=args.key_arg,
        effects=args.count_tool and CountingTool(args.count_tool, args.count_path),
        running=args.running_tool and CountingTool(args.running_tool, args.running_path),
        other_user_token=_token(args.other_user_env, "--other-user-env"),
        other_audience_token=_token(args.other_audience_env, "--other-audience-env"),
        idle_s=args.idle,
    )
    only = " ".join(args.only or ()).lower().replace(",", " ").split()
    demo = args.target is None and args.mcp_stdio is None
    return run(Options.parsed(args).with_target(args.target), probing, only, args.start, demo=demo)
