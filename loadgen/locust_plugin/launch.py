"""Runs Locust in this process, for `loadgen run` and `loadgen matrix`."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import locust.main
from locust.argument_parser import LocustArgumentParser, get_parser

from loadgen.coordinator.job import Job
from loadgen.errors import CannotStart, ExitCode
from loadgen.locust_plugin import locustfile, private_api
from loadgen.locust_plugin.options.sources import Sources
from loadgen.locust_plugin.plugin import PLUGIN
from loadgen.locust_plugin.users.classes import mcp_classes
from loadgen.plan.options import Options, is_url
from loadgen.text import printable

_OPERANDS = {"run": "[URL | plan.yaml | HOST_FILE] [tasks.py]", "matrix": "MANIFEST"}


def launch(command: str, arguments: list[str], job_for: Callable[[Options], Job]) -> int:
    """Among the `arguments` may be a locustfile, and a URL or a plan. The rest are Locust's options and ours."""
    PLUGIN.job_for, PLUGIN.rewrite_arguments = job_for, _name_the_target
    private_api.around_loading(_load_or_refuse)
    sys.argv = [f"loadgen {command}", "--headless", "-f", locustfile.__file__, *arguments]
    parser = get_parser()
    parser.description = f"Usage: loadgen {command} {_OPERANDS[command]} [options]"
    words, _, has_locustfile = _read_arguments(parser)
    scripts = [word for word in words if word.endswith(".py") and not is_url(word)]
    if len(scripts) + has_locustfile > 1:
        raise CannotStart('Give one locustfile, or several as -f a.py,b.py. To start a server: --mcp-stdio "COMMAND".')
    for script in scripts:
        sys.argv.insert(sys.argv.index(script), "-f")
    try:
        locust.main.main()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            raise CannotStart(printable(ending.code)) from None
        # Locust refuses with code 1, which would say that the server fell short.
        return ExitCode.NEVER_STARTED if ending.code and not PLUGIN.started else int(ending.code or 0)
    raise AssertionError("Locust always exits")


def _read_arguments(parser: LocustArgumentParser) -> tuple[list[str], bool, bool]:
    """The bare words, whether any option is unknown, and whether the user gave a locustfile."""
    parsed, unknown = parser.parse_known_args()
    words = [word for word in (*parsed.user_classes, *unknown) if word in sys.argv and not word.startswith("-")]
    return words, any(word.startswith("-") for word in unknown), parsed.locustfile != locustfile.__file__


def _name_the_target(parser: LocustArgumentParser) -> None:
    words, has_unknown_option, has_locustfile = _read_arguments(parser)
    targets = [word for word in words if not (word.isidentifier() and (has_locustfile or word == "PlanUser"))]
    # An unknown option's value is no target, and the parser refuses that option itself.
    if has_unknown_option or not targets:
        return
    if len(targets) > 1:
        raise CannotStart(f'Give one URL or one file, not {len(targets)}. Quote a command: --mcp-stdio "npx server".')
    name, flag, kind = ("host", "--host", "URL") if is_url(targets[0]) else ("mcp_plan", "--mcp-plan", "file")
    if name in Sources(parser).typed:
        raise CannotStart(f"The target is given twice, by {flag} and as a {kind} with no option. Keep one.")
    sys.argv.insert(sys.argv.index(targets[0]), flag)


def _load_or_refuse(load: Callable[[list[str]], Any], locustfiles: list[str]) -> Any:
    names = printable(", ".join(Path(each).name for each in locustfiles))
    try:
        loaded = load(locustfiles)
    except CannotStart:
        raise
    except Exception as error:
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in locustfiles]
        where = f"{Path(lines[-1].filename).name}:{lines[-1].lineno}" if lines else names
        raise CannotStart(printable(f"{where} could not be imported. {type(error).__name__}: {error}")) from None
    if not mcp_classes(list(loaded[0].values())):
        raise CannotStart(f'{names} has no McpUser class. If it is a server, give --mcp-stdio "python {names}".')
    return loaded
