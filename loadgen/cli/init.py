"""`loadgen init TARGET`: write a commented plan from what a server offers."""

# First, since it patches for gevent.
import loadgen.locust_plugin  # noqa: F401

# isort: split
import argparse
import shlex
import sys
from dataclasses import replace
from pathlib import Path

from loadgen.errors import CannotStart, ExitCode
from loadgen.messages import Checked
from loadgen.plan.loading import load_plan, plan_from
from loadgen.plan.model import Entry, Plan, Target
from loadgen.plan.options import Options, looks_like_url
from loadgen.secrets.portable import portable_target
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
    given = _parse(argv)
    to_screen = str(given.output) == "-"
    if not to_screen and given.output.exists():
        raise CannotStart(f"{given.output} exists already. Move it, or choose another name with -o.")

    plan, as_named = _plan_and_target(given)
    checked = survey(plan)
    entries = Plan.model_validate_json(checked.plan).workload
    written, variables = portable_target(as_named, given.output.absolute().parent)
    text = starter_plan(written, checked.catalog, checked.left_out, entries)
    if to_screen:
        print(text, end="")
    else:
        try:
            with given.output.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise CannotStart(f"Cannot write {given.output}: {error.strerror}.") from None
        print(_what_next(printable(shlex.quote(str(given.output))), checked, entries))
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
        parser.add_argument(
            "--mcp-server", "--server", dest="server", metavar="NAME", help="which of the servers in a host's file"
        ),
        parser.add_argument("--mcp-stdio", metavar="COMMAND", help="a command, as one quoted line"),
        parser.add_argument("--mcp-header", metavar='"NAME: VALUE"', action="append", help="may be repeated"),
        parser.add_argument("--mcp-ca-file", metavar="FILE", help="trust this CA"),
        parser.add_argument("--mcp-protocol", metavar="REVISION", help="default: detect it"),
        parser.add_argument("--mcp-client", metavar="fast|sdk", help="default: fast"),
    ]
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    given = parser.parse_args(argv)
    first, *rest = given.words or [""]
    given.url = given.config = None
    targets = [given.mcp_stdio] if given.mcp_stdio else []
    if first == "--":
        given.mcp_stdio, rest = shlex.join(rest), []
    elif first.lower().endswith(_HOST_FILE_ENDINGS) and (" " not in first or Path(first).expanduser().is_file()):
        given.config = str(Path(first).expanduser().absolute())
    elif looks_like_url(first) and not Path(first).is_file():
        given.url = first
    elif " " in first and not Path(first).is_file():
        given.mcp_stdio = first
    elif first:
        ours = {name for option in options for name in option.option_strings}
        if unclear := next((name for word in rest if (name := word.partition("=")[0]) in ours), None):
            parser.error(f"is {unclear} ours or the server's? Put our options first, then -- and the whole command")
        given.mcp_stdio, rest = shlex.join(given.words), []
    parser.parse_args(rest, given)
    named = [target for target in (given.url, given.config, given.mcp_stdio) if target]
    if len(named) != 1 or given.words or (targets and first):
        parser.error("name one target: a URL, a host's file or a command")
    if given.server and not given.config:
        parser.error("--mcp-server chooses among the servers of a host's file, and none is named")
    return given


def _plan_and_target(given: argparse.Namespace) -> tuple[Plan, Target]:
    """The second is the target as the user named it: a host's file stays a reference, and keeps its secrets."""
    options = Options(
        headers=given.mcp_header, ca_file=given.mcp_ca_file, protocol=given.mcp_protocol, client=given.mcp_client
    )
    if not given.config:
        plan = load_plan(None, replace(options, url=given.url, stdio=given.mcp_stdio))
        return plan, plan.target
    host = {"config": given.config} | ({"server": given.server} if given.server else {})
    settings = load_plan(None, options).target
    plan = plan_from({"target": host | settings.model_dump(mode="json", exclude_defaults=True)}, Path(), "options")
    return plan, settings.model_copy(update=host)


def _what_next(name: str, checked: Checked, entries: list[Entry]) -> str:
    tools = len(checked.catalog.tools)
    if not entries:
        why = f"none of the server's {tools} tools could be called unasked" if tools else "the server has no tools"
        return f"Wrote {name}. It only lists tools, since {why}.\nUncomment what to call, then: loadgen run {name}"
    others = " The others are there as comments." if len(entries) < tools else ""
    return (
        f"Wrote {name}, which calls {len(entries)} of the server's {tools} tools.{others}\n"
        f"Look it over, then: loadgen run {name}"
    )
