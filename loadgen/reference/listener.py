"""Listening for HTTP, and stopping without losing the calls in flight."""

import asyncio
import logging
import os
import resource
import signal
import socket
import ssl
import threading
from contextlib import suppress
from types import FrameType

import uvicorn
from sse_starlette.sse import AppStatus
from starlette.types import ASGIApp

from loadgen.errors import CannotStart
from loadgen.reference.calls import DRAIN_S
from loadgen.reference.server import ReferenceServer, stop_signals

_BACKLOG = 4096
_LAST_WRITES_S = 1
_OPEN_FILES = 65_536
# Longer than a pause between load steps, so that a client never writes to a connection as it closes.
_KEEP_ALIVE_S = 120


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


class Listener(uvicorn.Server):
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

    def stop_when_stdin_closes(self) -> None:
        def watch() -> None:
            with suppress(OSError):
                while os.read(0, 4096):
                    pass
            self.should_exit = True

        threading.Thread(target=watch, daemon=True).start()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stop with exit code 0, where uvicorn would raise the signal again."""
        self.should_exit = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        for number in stop_signals():
            signal.signal(number, self.handle_exit)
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
