"""Listening for HTTP, and stopping without losing the calls in flight."""

import argparse
import asyncio
import ipaddress
import logging
import os
import resource
import socket
import ssl
import sys
import threading
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

import uvicorn
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from sse_starlette.sse import AppStatus
from starlette.types import ASGIApp

from loadgen.errors import CannotStart
from loadgen.reference.app import LOOPBACK_HOSTS, guarded, legacy_sse_routes, url_host
from loadgen.reference.calls import DRAIN_S
from loadgen.reference.events import ResumableSessions
from loadgen.reference.server import ReferenceServer
lazy from loadgen.reference.tls import given_certificate, throwaway_certificate

_BACKLOG = 4096
_LAST_WRITES_S = 1
_OPEN_FILES = 65_536
# Longer than a pause between load steps, so that a client never writes to a connection as it closes.
_KEEP_ALIVE_S = 120


async def serve_http(server: ReferenceServer, options: argparse.Namespace, tokens: list[str]) -> None:
    """`options` are those of `loadgen serve`."""
    async with AsyncExitStack() as cleanup:
        listening = cleanup.enter_context(bind(options.host, options.port))
        address, port = listening.getsockname()[:2]
        if not tokens and not ipaddress.ip_address(address).is_loopback:
            print(f"Anyone who can reach port {port} can use this server: consider --token-env.", file=sys.stderr)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, options.host)
        hosts = list(dict.fromkeys([*LOOPBACK_HOSTS, host, *(options.allow_host or [])]))
        tls = given_certificate(options.cert, options.key) if options.cert else None
        if options.tls and not tls:
            ca_out = options.ca_out or Path(cleanup.enter_context(TemporaryDirectory(prefix="loadgen-")), "ca.pem")
            tls = throwaway_certificate(hosts, ca_out)
            print(f"CA certificate: {ca_out}", file=sys.stderr)
        if options.transport == "sse":
            routes = legacy_sse_routes(server)
        else:
            sessions = (ResumableSessions if options.resumable else StreamableHTTPSessionManager)(
                server.sdk, json_response=options.json, stateless=options.stateless, json_cancel_on_disconnect=True
            )
            await cleanup.enter_async_context(sessions.run())
            routes = {"/mcp": sessions.asgi_app}
        url = f"{'https' if tls else 'http'}://{url_host(host)}:{port}{next(iter(routes))}"
        http = HttpServer(server, guarded(routes, hosts, options.allow_origin or [], tokens), url, tls)
        if options.until_stdin_closes:
            threading.Thread(target=http.stop_at_end_of_stdin, daemon=True).start()
        await http.serve([listening])


def bind(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, kind, protocol, _, address = min(addresses, key=lambda each: each[0] != socket.AF_INET)
        # asyncio sets TCP_NODELAY on accepted sockets only if the listener names its protocol.
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(_BACKLOG)
    except (OSError, UnicodeError) as error:
        raise CannotStart(
            f"cannot listen on {host} port {port}: {error}. Check --host, or use --port 0 for any free port"
        ) from error
    return listener


class HttpServer(uvicorn.Server):
    def __init__(self, server: ReferenceServer, app: ASGIApp, url: str, tls: ssl.SSLContext | None) -> None:
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=DRAIN_S + _LAST_WRITES_S,
        )
        config.load()
        config.ssl = tls
        super().__init__(config)
        self._server = server
        self._url = url
        # Left on, this cuts every SSE reply short at the first signal.
        AppStatus.disable_automatic_graceful_drain()  # type: ignore[no-untyped-call]
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))

    def stop_at_end_of_stdin(self) -> None:
        with suppress(OSError):
            while os.read(0, 4096):
                pass
        self.should_exit = True

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stop with exit code 0, where uvicorn would raise the signal again."""
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        print(self._url, flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        closing = asyncio.create_task(super().shutdown(sockets))
        await self._server.drain(DRAIN_S)
        AppStatus.should_exit = True
        await asyncio.wait([closing], timeout=_LAST_WRITES_S)
        # What is left is a call that outlasted the drain, or an idle TLS client that has not acknowledged the close.
        logging.getLogger("uvicorn.error").disabled = True
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await closing
