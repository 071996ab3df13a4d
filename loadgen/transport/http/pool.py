"""One session's kept-alive HTTP connections. Sessions share none, as real clients share none."""

import ssl
from time import perf_counter
from typing import Any

import gevent
from msgspec import Struct

from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.budget import Allocation
from loadgen.transport.channel import Tls, socket_channel
from loadgen.transport.http.origin import Origin
from loadgen.transport.http.parser import ReplyParser

_SURELY_OPEN_S = 0.05
_LINGER_S = 0.5


class Exchange(Struct, eq=False, kw_only=True):
    """One request and its reply. It ends with a call of `on_body` whose reply is complete, or of `on_failure`."""

    connection: Connection | _Dialing | None = None
    abandoned: bool = False

    def on_body(self, reply: ReplyParser, piece: bytes) -> None:
        """Called once the head is whole, and then after each read. It may raise Failure."""

    def on_failure(self, failure: Failure) -> None:
        """No more of the reply will come."""

    def held_bytes(self) -> int:
        """What it keeps of a message that has yet to end."""
        raise NotImplementedError

    def discard(self) -> None:
        """Let go of those bytes."""

    def abandon(self) -> None:
        self.abandoned = True
        self.discard()
        if self.connection:
            self.connection.close()


class Connection:
    def __init__(self, pool: Pool, fd: int, tls: Tls | None) -> None:
        self.exchange: Exchange | None = None
        self.idle_since = perf_counter()
        self.reply = ReplyParser()
        self.channel = socket_channel(fd, tls, pool.origin.meter, self._on_data, self._on_end)
        self._pool = pool
        self._reusable = pool.origin.target.reuse_connections
        self._allocation = Allocation(pool.origin.target.max_message, lambda why: self._fail(self.exchange, why))
        self._was_reused = False
        self._linger: Any = None
        self._end_after_backlog: list[OSError | None] = []

    def send(self, exchange: Exchange, request: bytes) -> None:
        self.exchange = exchange
        exchange.connection = self
        self.reply.expect_reply()
        self.channel.write(request)

    def linger(self) -> None:
        """The answer is in, but its stream is open. Keep the connection only if the stream ends soon."""
        self._linger = gevent.get_hub().loop.timer(_LINGER_S)
        self._linger.start(self._stop_lingering)

    def _stop_lingering(self) -> None:
        self.close()
        if self._reusable:
            self._pool.origin.meter.notice(
                "open-stream",
                "The server held a reply's event stream open after the answer, so we closed that connection. "
                "Later calls pay for a new one, and their latency includes it.",
            )

    def is_safe_to_reuse(self) -> bool:
        """A request is never sent twice, so it must not go to a connection that the server may be closing."""
        idle_s = perf_counter() - self.idle_since
        self.channel.read()
        if self.channel.closed:
            return False
        idle_timeouts = self._pool.origin.idle_timeouts
        if self._was_reused:
            # Servers often wait longer for a connection's first request.
            idle_timeouts.saw_open(idle_s)
        return not idle_timeouts.may_be_closing(idle_s, self.reply.headers.get(b"keep-alive", b""))

    def close(self) -> None:
        self._detach()
        self._allocation.release()
        self.reply.discard()
        self.channel.close()
        self._pool.forget(self)

    def _fail(self, exchange: Exchange | None, failure: Failure) -> None:
        assert exchange
        if self.exchange is exchange:
            self.close()
        exchange.discard()
        # A failure may be kept as a sample, and its traceback would keep the reply with it.
        exchange.on_failure(failure.with_traceback(None))

    def _detach(self) -> None:
        if self.exchange:
            self.exchange.connection = None
            self.exchange = None
        if self._linger is not None:
            self._linger.close()
            self._linger = None

    def _on_data(self, data: bytes | memoryview) -> None:
        exchange, reply = self.exchange, self.reply
        if exchange is None:
            self._on_end(None)
            return
        try:
            piece = reply.feed(data)
            if reply.complete:
                if self._allocation.size:
                    self._allocation.resize(0)
                # Released first, so that the call which this answer sets off can use it.
                if reply.keep_alive and self._reusable and not (self.channel.unsent or self.channel.closed):
                    self._detach()
                    self._was_reused = True
                    self.idle_since = perf_counter()
                    self._pool.idle.append(self)
                else:
                    self._close_after_reply()
            elif reply.backlog:
                self.channel.pause()
                gevent.spawn_later(0, self._decompress_backlog)
            if reply.status:
                exchange.on_body(reply, piece)
        except Failure as failure:
            self._fail(exchange, failure)
        if self.exchange is exchange and (size := exchange.held_bytes() + reply.held_bytes) != self._allocation.size:
            self._allocation.resize(size)

    def _decompress_backlog(self) -> None:
        if self.exchange:
            self.channel.resume()
            self._on_data(b"")
        if self.exchange and self._end_after_backlog:
            self._on_end(self._end_after_backlog.pop())

    def _close_after_reply(self) -> None:
        self.close()
        if self._reusable and not self._was_reused and not self.reply.keep_alive and self.reply.status == 200:
            self._pool.origin.meter.notice(
                "keep-alive",
                "The server closed its connection after a single reply (HTTP/1.0, or no keep-alive), "
                "so such calls pay for a new connection, and their latency includes it.",
            )

    def _on_end(self, error: OSError | None) -> None:
        exchange = self.exchange
        if exchange is None:
            self._pool.origin.idle_timeouts.saw_close(perf_counter() - self.idle_since)
            self.close()
        elif self.reply.backlog:
            self._end_after_backlog.append(error)
        elif error is None and self.reply.ends_by_closing:
            self.reply.complete = True
            self._allocation.resize(0)
            self._close_after_reply()
            try:
                exchange.on_body(self.reply, b"")
            except Failure as failure:
                self._fail(exchange, failure)
        else:
            kind = Kind.TLS if isinstance(error, ssl.SSLError) else Kind.CONNECTION_LOST
            self._fail(exchange, Failure(kind, str(error or "the server closed the connection before its reply ended")))


class _Dialing:
    """Takes the place of an exchange's connection while that is being made, so that giving up frees the socket too."""

    def __init__(self, greenlet: gevent.Greenlet[..., None]) -> None:
        self._greenlet = greenlet

    def linger(self) -> None:
        """No answer comes before there is a connection."""

    def close(self) -> None:
        self._greenlet.kill(block=False)


class Pool:
    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.idle: list[Connection] = []
        self._open: set[Connection] = set()
        self._closed = False

    def send(self, exchange: Exchange, request: bytes) -> None:
        idle = self.idle
        if idle and perf_counter() - idle[-1].idle_since < _SURELY_OPEN_S:
            idle.pop().send(exchange, request)
            return
        # One that is passed over stays open: how long it lasts shows what the server's timeout really is.
        for place in reversed(range(len(idle))):
            if idle[place].is_safe_to_reuse():
                idle.pop(place).send(exchange, request)
                return
        exchange.connection = _Dialing(gevent.spawn(self._dial_and_send, exchange, request))

    def warm(self) -> None:
        """Have a connection ready. Blocks. Raises Failure."""
        if self.origin.target.reuse_connections and not self.idle:
            self.idle.append(self._dial())

    def _dial(self) -> Connection:
        connection = Connection(self, *self.origin.dialer.dial())
        self._open.add(connection)
        self.origin.meter.count(Count.CONNECTIONS_OPENED)
        return connection

    def _dial_and_send(self, exchange: Exchange, request: bytes) -> None:
        try:
            connection = self._dial()
        except Failure as failure:
            exchange.connection = None
            if not exchange.abandoned:
                exchange.on_failure(failure)
            return
        if exchange.abandoned or self._closed:
            connection.close()
        else:
            connection.send(exchange, request)

    def forget(self, connection: Connection) -> None:
        if connection in self._open:
            self._open.remove(connection)
            self.origin.meter.count(Count.CONNECTIONS_CLOSED)
            if connection in self.idle:
                self.idle.remove(connection)

    def close(self) -> None:
        self._closed = True
        for connection in list(self._open):
            connection.close()
