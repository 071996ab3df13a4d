"""`loadgen serve`: the reference server."""

import argparse
import asyncio
import gc
import ipaddress
import logging
import os
import re
import ssl
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from loadgen.errors import CannotStart, ExitCode

if TYPE_CHECKING:
    from loadgen.reference.server import ReferenceServer

_STREAMABLE_ONLY = ("json", "stateless", "resumable")
_NETWORK_ONLY = ("host", "port", "tls", "cert", "key", "ca_out", "token_env", "allow_host", "allow_origin")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CannotStart(f"{message} (see `loadgen serve --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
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
    add("--allow-host", action="append", type=_host, metavar="H", help="a further host name to answer to; repeatable")
    add("--allow-origin", action="append", type=_origin, metavar="O", help="a further Origin to accept; repeatable")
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
        parser.error("; ".join(problems))
    return options


def _tokens(variable: str | None) -> list[str]:
    if variable is None:
        return []
    tokens = [token for part in os.environ.get(variable, "").split(",") if (token := part.strip())]
    if not tokens:
        raise CannotStart("the variable that --token-env names is unset or empty; give its name, not the token")
    return tokens


def _tls(options: argparse.Namespace, hosts: list[str], cleanup: AsyncExitStack) -> ssl.SSLContext | None:
    from loadgen.reference import tls

    if options.cert:
        return tls.given_certificate(options.cert, options.key)
    if not options.tls:
        return None
    ca_out = options.ca_out or Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="loadgen-"))) / "ca.pem"
    context = tls.throwaway_certificate(hosts, ca_out)
    print(f"CA certificate: {ca_out}", file=sys.stderr)
    return context


async def _serve_http(server: ReferenceServer, options: argparse.Namespace, tokens: list[str]) -> None:
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

    from loadgen.reference.app import LOOPBACK_HOSTS, guarded, legacy_sse_routes, url_host
    from loadgen.reference.events import ResumableSessions
    from loadgen.reference.listener import Listener, bind

    async with AsyncExitStack() as cleanup:
        listening = cleanup.enter_context(bind(options.host, options.port))
        address, port = listening.getsockname()[:2]
        if not tokens and not ipaddress.ip_address(address).is_loopback:
            print(f"Anyone who can reach port {port} can use this server: consider --token-env.", file=sys.stderr)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, options.host)
        hosts = list(dict.fromkeys([*LOOPBACK_HOSTS, host, *(options.allow_host or [])]))
        tls = _tls(options, hosts, cleanup)
        if options.transport == "sse":
            routes = legacy_sse_routes(server)
        else:
            sessions = (ResumableSessions if options.resumable else StreamableHTTPSessionManager)(
                server.sdk, json_response=options.json, stateless=options.stateless, json_cancel_on_disconnect=True
            )
            await cleanup.enter_async_context(sessions.run())
            routes = {"/mcp": sessions.asgi_app}
        url = f"{'https' if tls else 'http'}://{url_host(host)}:{port}{next(iter(routes))}"
        listener = Listener(server, guarded(routes, hosts, options.allow_origin or [], tokens), url, tls)
        if options.until_stdin_closes:
            listener.stop_when_stdin_closes()
        await listener.serve([listening])


def main(argv: list[str]) -> int:
    options = _parse(argv)
    tokens = _tokens(options.token_env)
    logging.basicConfig(level=logging.ERROR)

    # What the SDK's import builds lives for good. Collecting it would slow the start, then show in tail latency.
    gc.disable()
    from loadgen.reference.calls import Calls
    from loadgen.reference.journal import Journal
    from loadgen.reference.server import ReferenceServer
    from loadgen.reference.stdio import serve_stdio

    server = ReferenceServer(Calls(options.slots, options.extras, Journal(options.journal)))
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()
    asyncio.run(serve_stdio(server) if options.transport == "stdio" else _serve_http(server, options, tokens))
    return ExitCode.OK
