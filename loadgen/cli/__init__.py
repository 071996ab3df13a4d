"""Arguments in, exit code out.

Each command is a module here with `main(argv) -> int`. It is imported only when called, since importing Locust
patches the process for gevent and importing the SDK takes a second.
"""

import argparse
import sys
from importlib import import_module

from loadgen import __version__
from loadgen.errors import CannotStart, ExitCode

COMMANDS = {
    "run": "load a server: find its knee, or hold a steady load",
    "init": "write a plan from what a server offers",
    "serve": "start the reference server",
    "matrix": "compare transports over a grid of payloads and concurrency",
    "probe": "check a server's concurrency, recovery and security",
    "report": "rebuild the reports of a stored run",
    "compare": "tell a regression from noise between stored runs",
    "size": "work out the replicas that a load needs, from a search",
    "schema": "print the JSON Schema of a plan",
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="loadgen",
        usage="loadgen COMMAND [options]",
        description="A load tester for MCP servers.\n\ncommands:\n"
        + "\n".join(f"  {name:9}{purpose}" for name, purpose in COMMANDS.items()),
        epilog="`loadgen COMMAND --help` lists a command's options.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"mcp-loadgen {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    command = parser.parse_args(sys.argv[1:2] or ["--help"]).command
    try:
        return int(import_module(f"loadgen.cli.{command}").main(sys.argv[2:]))
    except CannotStart as error:
        print(f"loadgen: {error}", file=sys.stderr)
        return ExitCode.NEVER_STARTED
    except KeyboardInterrupt:
        return ExitCode.INVALID
