"""Runs Locust in this process, for the commands that need no locustfile of the user's."""

import sys
from collections.abc import Callable

import locust.main
from locust.argument_parser import get_parser

from loadgen.engine import locustfile
from loadgen.engine.commission import Commission
from loadgen.engine.options import Given
from loadgen.engine.plugin import PLUGIN
from loadgen.errors import CannotStart
from loadgen.plan.options import looks_like_url


def launch(command: str, arguments: list[str], commission_for: Callable[[Given], Commission] | None = None) -> int:
    """One of the `arguments` may be a URL or a file. The rest are Locust's options and ours."""
    PLUGIN.commission_for = commission_for or PLUGIN.commission_for
    sys.argv = [f"loadgen {command}", "--help"]
    parser = get_parser()
    parsed = parser.parse_args(arguments)
    arguments = list(arguments)
    if own_file := {"-f", "--locustfile"} & set(arguments):
        targets = [word for word in parsed.user_classes if not word.isidentifier()]
    else:
        targets = parsed.user_classes
    if len(targets) > 1:
        raise CannotStart(
            f'Give one URL or one file, not {len(targets)}. Quote a command: --mcp-stdio "npx -y server".'
        )
    for target in targets:
        arguments.insert(arguments.index(target), "--host" if looks_like_url(target) else "--mcp-plan")
    sys.argv[1:] = ["--headless", *([] if own_file else ["-f", locustfile.__file__]), *arguments]
    try:
        locust.main.main()
    except SystemExit as ending:
        return int(ending.code or 0)
    raise AssertionError("Locust always exits")
