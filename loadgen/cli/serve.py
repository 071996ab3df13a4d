"""`loadgen serve`: the reference server."""

import argparse
import asyncio
import gc
import ipaddress
import logging
import os
import re
from pathlib import Path

from loadgen.errors import CannotStart, ExitCode
from loadgen.hangup import on_hangup
lazy from loadgen.reference.calls import Calls
lazy from loadgen.reference.http import serve_http
lazy from loadgen.reference.journal import Journal
lazy from loadgen.reference.server import ReferenceServer
lazy from loadgen.reference.stdio import serve_stdio

_STREAMABLE_ONLY = ("json", "stateless", "resumable")
_NETWORK_ONLY = ("host", "port", "tls", "cert", "key", "ca_out", "token_env", "allow_host", "allow_origin")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="loadgen serve",
        description="Start the reference MCP server. Over HTTP it prints its URL once it is listening.",
    )
    add = parser.add_argument
    add("--transport", choices=("http", "sse", "stdio"), default="http", help="default http; sse is legacy HTTP+SSE")
    add("--slots", type=int, metavar="N", help="run N calls at once and queue the rest (default: no limit)")
    add("--extras", action="store_true", help="also offer the tools that probes use")
    add("--journal", type=Path, metavar="FILE", help="keep the commit tool's writes in FILE")
    add = parser.add_argument_group("http and sse").add_argument
    add("--host", default="127.0.0.1", help="address to listen on (default 127.0.0.1)")
    add("--port", type=int, default=8000, metavar="N", help="default 8000; 0 takes any free port")
    add("--tls", action="store_true", help="serve HTTPS, with a throw-away certificate unless --cert is given")
    add("--cert", type=Path, metavar="FILE", help="your own PEM certificate chain")
    add("--key", type=Path, metavar="FILE", help="its PEM private key")
    add("--ca-out", type=Path, metavar="FILE", help="where the throw-away CA goes (default: a temporary file)")
    add("--token-env", metavar="NAME", help="require one of the comma-separated bearer tokens in this variable")
    add("--allow-host", action="append", type=_host, metavar="H", help="another host name to answer to; repeatable")
    add("--allow-origin", action="append", type=_origin, metavar="O", help="another Origin to accept; repeatable")
    add("--until-stdin-closes", action="store_true", help="stop at the end of standard input")
    add = parser.add_argument_group("http only").add_argument
    add("--json", action="store_true", help="reply with JSON bodies (default: SSE)")
    add("--stateless", action="store_true", help="give handshake-era clients no session")
    add("--resumable", action="store_true", help="keep recent events for Last-Event-ID")
    return parser


def _host(text: str) -> str:
    """A name or address. Any port is dropped, since a host is allowed on every port."""
    if named := re.fullmatch(r"([\w.-]+)(:\d+)?", text, re.ASCII):
        return named[1]
    try:
        return str(ipaddress.IPv6Address(re.sub(r"^\[(.*)\](:\d+)?$", r"\1", text)))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a host name or address, such as mcp.example.com") from None


def _origin(text: str) -> str:
    if not re.fullmatch(r"[\w.+-]+://[^/\s]+/?", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not an origin, such as https://app.example.com")
    return text.removesuffix("/")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = _parser()
    options = parser.parse_args(argv)
    unusable = {"http": (), "sse": _STREAMABLE_ONLY, "stdio": _STREAMABLE_ONLY + _NETWORK_ONLY}[options.transport]
    problems = [
        f"--{name.replace('_', '-')} does not apply to --transport {options.transport}"
        for name in unusable
        if getattr(options, name) != parser.get_default(name)
    ]
    rules = {
        "--port must be from 0 to 65535": not 0 <= options.port <= 65535,
        "--slots must be at least 1": options.slots is not None and options.slots < 1,
        "--cert and --key go together": bool(options.cert) != bool(options.key),
        "--ca-out needs --tls without --cert": options.ca_out and (options.cert or not options.tls),
        "--journal needs --extras": options.journal and not options.extras,
        "--resumable needs sessions and SSE replies, so neither --stateless nor --json": options.resumable
        and (options.stateless or options.json),
    }
    problems += [problem for problem, broken in rules.items() if broken]
    if problems:
        raise CannotStart(f"{'; '.join(problems)} (see `loadgen serve --help`)")
    return options


def _tokens(variable: str | None) -> list[str]:
    if variable is None:
        return []
    tokens = [token for part in os.environ.get(variable, "").split(",") if (token := part.strip())]
    if not tokens:
        raise CannotStart("the variable that --token-env names is unset or empty; give its name, not the token")
    return tokens


def main(argv: list[str]) -> int:
    options = _parse(argv)
    tokens = _tokens(options.token_env)
    logging.basicConfig(level=logging.ERROR)
    on_hangup()
    # What the SDK's import builds lives for good. Collecting it would slow the start, then show in tail latency.
    gc.disable()
    server = ReferenceServer(Calls(options.slots, options.extras, Journal(options.journal)))
    serving = serve_stdio(server) if options.transport == "stdio" else serve_http(server, options, tokens)
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    asyncio.run(serving)
    return ExitCode.OK
