"""Our connections, as the SDK's HTTP library wants them. So proxies, TLS, phases and counts are the fast client's."""

import asyncio
import ssl
from collections import deque
from time import perf_counter
from typing import Any

import httpcore2

from loadgen.client.sdk.loop import process_loop
from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.channel import socket_channel
from loadgen.transport.http.origin import Origin

# Shorter than any server's idle timeout.
_SURELY_FRESH_S = 0.1
# As much as httpcore2 takes at once. Two such reads wait for it at most.
_READ_BYTES = 64 << 10


class Network(httpcore2.AsyncNetworkBackend):
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.connections: set[_Stream] = set()
        self._unused: list[_Stream] = []

    def dial(self) -> None:
        """Blocks. Raises Failure."""
        self._unused.append(_Stream(self))

    async def connect_tcp(self, *_: Any, **__: Any) -> httpcore2.AsyncNetworkStream:
        while self._unused:
            if not (connection := self._unused.pop()).is_stale():
                return connection
            connection.close()
        return await process_loop().in_greenlet(_Stream, self)

    def close(self) -> None:
        for connection in list(self.connections):
            connection.close()


class _Stream(httpcore2.AsyncNetworkStream):
    def __init__(self, network: Network) -> None:
        """Blocks. Raises Failure."""
        fd, tls = network.origin.dialer.dial()
        meter = network.origin.meter
        self._network = network
        self._wake = process_loop().wake
        self._unread: deque[memoryview] = deque()
        self._arrived = asyncio.Event()
        self._was_used = False
        self._failure: Failure | None = None
        self._quiet_since = perf_counter()
        self._channel = socket_channel(fd, tls, meter, self._on_data, self._on_end)
        self._channel.read_at_most(_READ_BYTES)
        network.connections.add(self)
        meter.count(Count.CONNECTIONS_OPENED)

    def _on_data(self, data: memoryview) -> None:
        if self._unread:
            # The SDK is behind, and what it has yet to read must not pile up here.
            self._channel.pause()
        self._unread.append(memoryview(bytes(data)))
        self._was_used = True
        self._quiet_since = perf_counter()
        self._arrived.set()
        self._wake()

    def _on_end(self, error: OSError | None) -> None:
        if error:
            self._failure = Failure(Kind.TLS if isinstance(error, ssl.SSLError) else Kind.CONNECTION_LOST, str(error))
        self.close()

    def give_up(self, failure: Failure) -> None:
        self._failure = failure
        self._unread.clear()
        self.close()

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        while not self._unread and not self._channel.closed:
            self._arrived.clear()
            await self._arrived.wait()
        if self._unread:
            data = self._unread.popleft()
            if len(data) > max_bytes:
                self._unread.appendleft(data[max_bytes:])
            elif not self._unread:
                self._channel.resume()
            return bytes(data[:max_bytes])
        if self._failure:
            raise self._failure
        return b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        if buffer and not self._channel.closed:
            self._channel.write(buffer)

    def is_stale(self) -> bool:
        if self._channel.closed or self._unread:
            return True
        idle_s = perf_counter() - self._quiet_since
        if idle_s < _SURELY_FRESH_S:
            return False
        idle_timeouts = self._network.origin.idle_timeouts
        if self._was_used:
            idle_timeouts.saw_open(idle_s)
        return idle_timeouts.may_be_closing(idle_s, b"")

    def get_extra_info(self, info: str) -> Any:
        # The pool asks this of an idle connection, and drops one that says yes.
        return self.is_stale() if info == "is_readable" else None

    def close(self) -> None:
        if self in self._network.connections:
            self._network.connections.remove(self)
            self._channel.close()
            self._network.origin.meter.count(Count.CONNECTIONS_CLOSED)
            self._arrived.set()
            self._wake()

    async def aclose(self) -> None:
        self.close()
