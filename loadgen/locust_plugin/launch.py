"""Runs Locust in this process, for `loadgen run` and `loadgen matrix`."""

import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import locust.main
from locust.argument_parser import LocustArgumentParser, get_parser

from loadgen.coordinator.plan_job import Commission
from loadgen.errors import CannotStart, ExitCode
from loadgen.locust_plugin import locustfile
from loadgen.locust_plugin.option_sources import Sources
from loadgen.locust_plugin.options import CliArgs
from loadgen.locust_plugin.plugin import PLUGIN
from loadgen.locust_plugin.users.classes import mcp_classes
from loadgen.plan.options import looks_like_url
from loadgen.text import printable

_OPERANDS = {"run": "[URL | plan.yaml | HOST_FILE] [tasks.py]", "matrix": "MANIFEST"}
_load_locustfiles = locust.main.merge_locustfiles_content


def launch(command: str, arguments: list[str], commission_for: Callable[[CliArgs], Commission] | None = None) -> int:
    """Among the `arguments` may be a locustfile, and a URL or a plan. The rest are Locust's options and ours."""
    PLUGIN.commission_for = commission_for or PLUGIN.commission_for
    PLUGIN.rewrite_arguments = _name_the_target
    locust.main.merge_locustfiles_content = _load_or_refuse
    sys.argv = [f"loadgen {command}", "--headless", "-f", locustfile.__file__, *arguments]
    parser = get_parser()
    parser.description = f"Usage: loadgen {command} {_OPERANDS[command]} [options]"
    scripts = [word for word in _bare_words(parser) if word.endswith(".py") and not _is_url(word)]
    if len(scripts) + _has_own_locustfile(parser) > 1:
        raise CannotStart('Give one locustfile, or several as -f a.py,b.py. To start a server: --mcp-stdio "COMMAND".')
    for script in scripts:
        _put_before(script, "-f")
    try:
        locust.main.main()
    except SystemExit as ending:
        if isinstance(ending.code, str):
            raise CannotStart(printable(ending.code)) from None
        # Locust refuses with code 1, which would say that the server fell short.
        return ExitCode.NEVER_STARTED if ending.code and not PLUGIN.started else int(ending.code or 0)
    raise AssertionError("Locust always exits")


def _is_url(word: str) -> bool:
    return looks_like_url(word) and not Path(word).is_file()


def _bare_words(parser: LocustArgumentParser) -> list[str]:
    parsed, unknown = parser.parse_known_args()
    return [word for word in (*parsed.user_classes, *unknown) if word in sys.argv and not word.startswith("-")]


def _has_own_locustfile(parser: LocustArgumentParser) -> bool:
    return bool(parser.parse_known_args()[0].locustfile != locustfile.__file__)


def _put_before(word: str, option: str) -> None:
    sys.argv.insert(sys.argv.index(word), option)


def _name_the_target(parser: LocustArgumentParser) -> None:
    if any(word.startswith("-") for word in parser.parse_known_args()[1]):
        # The parser's own refusal says more than ours would of that option's value.
        return
    own = _has_own_locustfile(parser)
    targets = [word for word in _bare_words(parser) if not (word.isidentifier() and (own or word == "PlanUser"))]
    if len(targets) > 1:
        raise CannotStart(
            f'Give one URL or one file, not {len(targets)}. Quote a command: --mcp-stdio "npx -y server".'
        )
    for target in targets:
        name, option = ("host", "--host") if _is_url(target) else ("mcp_plan", "--mcp-plan")
        if Sources(parser).is_typed(name):
            raise CannotStart(f"{option} is given, and so is a bare {'URL' if name == 'host' else 'file'}. Keep one.")
        _put_before(target, option)


def _load_or_refuse(locustfiles: list[str]) -> Any:
    names = printable(", ".join(Path(each).name for each in locustfiles))
    try:
        loaded = _load_locustfiles(locustfiles)
    except CannotStart:
        raise
    except Exception as error:
        lines = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in locustfiles]
        where = f"{Path(lines[-1].filename).name}:{lines[-1].lineno}" if lines else names
        raise CannotStart(printable(f"{where} could not be imported. {type(error).__name__}: {error}")) from None
    if not mcp_classes(list(loaded[0].values())):
        raise CannotStart(f'{names} has no McpUser class. If it is a server, give --mcp-stdio "python {names}".')
    return loaded
