"""Serving over stdin and stdout."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator
from typing import Any, cast

from mcp.server.stdio import stdio_server
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE

from loadgen.reference.calls import DRAIN_S
from loadgen.reference.server import ReferenceServer

# Clients commonly allow two seconds between closing stdin and SIGTERM.
_DRAIN_AT_EOF_S = 1
_MAX_UNREAD_LINES = 1024


class Streams:
    """Replaces the SDK's stdin and stdout, which use a worker thread for every read, write and flush."""

    def __init__(self, server: ReferenceServer) -> None:
        self._server = server
        self._loop = asyncio.get_running_loop()
        self._lines: asyncio.Queue[str | int] = asyncio.Queue()
        self._room = threading.Semaphore(_MAX_UNREAD_LINES)
        threading.Thread(target=self._read, daemon=True).start()

    def end(self, drain_s: int) -> None:
        self._loop.call_soon_threadsafe(self._lines.put_nowait, drain_s)

    def _read(self) -> None:
        # A file of its own: Python aborts at exit if a thread is still inside sys.stdin.
        with open(0, encoding="utf-8", errors="replace", closefd=False) as stdin:
            while line := stdin.readline(DEFAULT_MAX_REQUEST_BODY_SIZE):
                self._room.acquire()
                self._loop.call_soon_threadsafe(self._lines.put_nowait, line)
        self.end(_DRAIN_AT_EOF_S)

    async def __aiter__(self) -> AsyncIterator[str]:
        while isinstance(item := await self._lines.get(), str):
            self._room.release()
            yield item
        await self._server.drain(limit_s=item)

    async def write(self, text: str) -> None:
        unsent = memoryview(text.encode())
        try:
            while unsent:
                unsent = unsent[os.write(1, unsent) :]
        except BrokenPipeError:
            self.end(0)

    async def flush(self) -> None:
        """Nothing is buffered."""


async def serve_stdio(server: ReferenceServer) -> None:
    streams = Streams(server)

    def stop(*_: object) -> None:
        # The alarm ends a process that is stuck writing to a client that has stopped reading.
        signal.alarm(DRAIN_S + 2)
        streams.end(DRAIN_S)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    async with stdio_server(cast(Any, streams), cast(Any, streams)) as (incoming, outgoing):
        await server.sdk.run(incoming, outgoing, server.sdk.create_initialization_options())
