"""`loadgen init TARGET`: write a commented plan from what a server offers."""

# First, since it patches for gevent.
from loadgen.engine.survey import survey

# isort: split
import argparse
import shlex
import sys
from pathlib import Path

from loadgen.errors import CannotStart, ExitCode
from loadgen.plan.loading import load_plan, plan_from
from loadgen.plan.model import Plan
from loadgen.plan.options import Options, looks_like_url
from loadgen.plan.portable import portable_target
from loadgen.text import printable
from loadgen.workload.starter import starter_plan


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="loadgen init",
        description="Write a commented plan from what a server offers. Only tools marked read-only are called.",
    )
    parser.add_argument(
        "target", nargs="*", metavar="TARGET", help='a URL, a host\'s mcp.json, or a command such as "npx -y server"'
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("plan.yaml"), help="default: plan.yaml; - to print")
    parser.add_argument("--server", metavar="NAME", help="which of the servers in a host's file")
    parser.add_argument("--mcp-stdio", metavar="COMMAND", help="the same as a command for TARGET")
    parser.add_argument("--mcp-header", metavar='"NAME: VALUE"', action="append", help="may be repeated")
    parser.add_argument("--mcp-ca-file", metavar="FILE", help="trust this CA")
    parser.add_argument("--mcp-protocol", metavar="REVISION", help="default: detect it")
    given = parser.parse_args(argv)
    if bool(given.target) == bool(given.mcp_stdio):
        parser.error("name one target: a URL, a host's file or a command")
    to_screen = str(given.output) == "-"
    if not to_screen and given.output.exists():
        raise CannotStart(f"{given.output} exists already. Move it, or choose another name with -o.")

    plan, written = _plan_and_target(given)
    checked = survey(plan)
    entries = Plan.model_validate_json(checked.plan).workload
    variables: list[str] = []
    if written is None:
        written, variables = portable_target(plan.target, given.output.absolute().parent)
    text = starter_plan(written, checked.catalog, checked.left_out, entries)
    if to_screen:
        print(text, end="")
    else:
        try:
            with given.output.open("x", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise CannotStart(f"Cannot write {given.output}: {error.strerror}.") from None
        name = printable(shlex.quote(str(given.output)))
        print(f"Wrote {name}, which calls {len(entries)} of the server's {len(checked.catalog.tools)} tools.")
        print(f"Look it over, then: loadgen run {name}")
    if variables:
        print(f"The plan holds no secret. Set {', '.join(variables)} before you run it.", file=sys.stderr)
    return ExitCode.OK


def _plan_and_target(given: argparse.Namespace) -> tuple[Plan, dict[str, str] | None]:
    """The second is the target as the plan should write it, where that is not simply its address."""
    words: list[str] = given.target or [given.mcp_stdio]
    options = {"headers": given.mcp_header, "ca_file": given.mcp_ca_file, "protocol": given.mcp_protocol}
    first = words[0]
    if len(words) == 1 and first.endswith((".json", ".jsonc")) and " " not in Path(first).name:
        written = {"config": str(Path(first).expanduser().absolute())} | (
            {"server": given.server} if given.server else {}
        )
        return plan_from({"target": written}, Path(), "options"), written
    if len(words) == 1 and looks_like_url(first):
        return load_plan(None, Options(url=first, **options)), None
    return load_plan(None, Options(stdio=shlex.join(words) if len(words) > 1 else first, **options)), None
