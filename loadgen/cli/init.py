"""`loadgen init TARGET`: write a commented plan from what a server offers."""

from gevent import monkey

# Before anything imports `ssl`.
monkey.patch_all()

# ruff: noqa: E402
import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from loadgen.errors import CannotStart, ExitCode
from loadgen.messages import Checked
from loadgen.plan.loading import load_plan, plan_from
from loadgen.plan.model import Entry, Plan, Target
from loadgen.plan.options import Options, add_options, is_url
from loadgen.plan.portable import portable_target
from loadgen.text import printable
from loadgen.worker.survey import survey
from loadgen.workload.starter import starter_plan

_HOST_FILE_ENDINGS = (".json", ".jsonc", ".toml", ".yaml", ".yml")
_EXAMPLES = """\
examples:
  loadgen init https://mcp.example.com/mcp --mcp-header 'Authorization: Bearer ${TOKEN}'
  loadgen init npx -y @modelcontextprotocol/server-filesystem ./scratch
  loadgen init -o files.yaml -- python server.py -o data
  loadgen init ~/.cursor/mcp.json --mcp-server github"""


def main(argv: list[str]) -> int:
    parsed = _parse(argv)
    to_screen = str(parsed.output) == "-"
    if not to_screen and parsed.output.exists():
        raise CannotStart(f"{parsed.output} exists already. Move it, or choose another name with -o.")

    plan, as_named = _plan_and_target(parsed)
    checked = survey(plan)
    entries = Plan.model_validate_json(checked.plan).workload
    written, variables = portable_target(as_named, parsed.output.absolute().parent)
    text = starter_plan(written, checked.catalog, checked.left_out, entries)
    if to_screen:
        print(text, end="")
    else:
        try:
            with parsed.output.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise CannotStart(f"Cannot write {parsed.output}: {error.strerror}.") from None
        print(_next_steps(printable(shlex.quote(str(parsed.output))), checked, entries))
    if variables:
        lines = [printable(f"{name}: the value in target.{place}") for name, place in variables.items()]
        print("Credentials were left out of the plan. Before you run it, set", *lines, sep="\n  ", file=sys.stderr)
    return ExitCode.OK


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="loadgen init",
        usage="loadgen init [options] URL | HOST_FILE | [--] COMMAND...",
        description="Write a commented plan from what a server offers. Only tools marked read-only are called.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    options = [
        parser.add_argument(
            "-o", "--output", metavar="FILE", type=Path, default=Path("plan.yaml"), help="default plan.yaml; - prints"
        ),
        *add_options(parser, "init"),
        parser.add_argument("--server", dest="mcp_server", metavar="NAME", help="The same as --mcp-server."),
    ]
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    parsed = parser.parse_args(argv)
    first, *rest = parsed.words or [""]
    parsed.host = parsed.config = None
    targets = [parsed.mcp_stdio] if parsed.mcp_stdio else []
    if first == "--":
        parsed.mcp_stdio, rest = shlex.join(rest), []
    elif first.lower().endswith(_HOST_FILE_ENDINGS) and (" " not in first or Path(first).expanduser().is_file()):
        parsed.config = str(Path(first).expanduser().absolute())
    elif is_url(first):
        parsed.host = first
    elif " " in first and not Path(first).is_file():
        parsed.mcp_stdio = first
    elif first:
        ours = {name for option in options for name in option.option_strings}
        if unclear := next((name for word in rest if (name := word.partition("=")[0]) in ours), None):
            parser.error(f"{unclear} could be loadgen's option or the server's. Put loadgen's first, then -- COMMAND")
        parsed.mcp_stdio, rest = shlex.join(parsed.words), []
    parser.parse_args(rest, parsed)
    named = [target for target in (parsed.host, parsed.config, parsed.mcp_stdio) if target]
    if len(named) != 1 or parsed.words or (targets and first):
        parser.error("name one target: a URL, a host's file or a command")
    if parsed.mcp_server and not parsed.config:
        parser.error("--mcp-server chooses among the servers of a host's file, and none is named")
    return parsed


def _plan_and_target(parsed: argparse.Namespace) -> tuple[Plan, Target]:
    """The second is the target as the user named it: a host's file stays a reference, and keeps its secrets."""
    options = Options.parsed(parsed)
    plan = load_plan(None, replace(options, server=None))
    if not parsed.config:
        return plan, plan.target
    host, settings = {"config": parsed.config} | ({"server": options.server} if options.server else {}), plan.target
    plan = plan_from({"target": host | settings.model_dump(mode="json", exclude_defaults=True)}, Path(), "options")
    return plan, settings.model_copy(update=host)


def _next_steps(name: str, checked: Checked, entries: list[Entry]) -> str:
    tools = len(checked.catalog.tools)
    if not entries:
        why = (
            f"none of the server's {tools} tools is marked read-only and worked" if tools else "the server has no tools"
        )
        return f"Wrote {name}. It only lists tools, since {why}.\nUncomment what to call, then: loadgen run {name}"
    others = " The others are there as comments." if len(entries) < tools else ""
    return (
        f"Wrote {name}, which calls {len(entries)} of the server's {tools} tools.{others}\n"
        f"Look it over, then: loadgen run {name}"
    )
