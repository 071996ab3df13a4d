"""stdio: one message a line, to and from a child, with any number of calls in flight."""

from time import perf_counter

import gevent

from loadgen.metrics.meter import Count, Meter, Phase
from loadgen.plan.model import Target
from loadgen.protocol.failure import EXCERPT_BYTES, Failure, Kind
from loadgen.protocol.lines import LineSplitter
from loadgen.protocol.request import EncodedRequest
from loadgen.transport.base import Receiver, Transport
from loadgen.transport.budget import Allocation
from loadgen.transport.channel import Channel
from loadgen.transport.stdio.child import Child, child_environment

_MAX_UNREAD_BYTES = 256 << 20
_NEWLINE_WAIT_S = 0.5


class StdioTransport(Transport):
    def __init__(self, target: Target, meter: Meter, running: set[int]) -> None:
        """The child's process id is kept in `running` while it lives."""
        self.child: Child | None = None
        self._target = target
        self._meter = meter
        self._running = running
        self._lines = LineSplitter(target.max_message)
        self._allocation = Allocation(target.max_message, self._give_up)
        self._ends_its_lines = False
        self._outbox: list[bytes] = []
        self._soon = gevent.get_hub().loop.run_callback
        self._closing = False

    def open(self, receiver: Receiver) -> None:
        assert self._target.command
        started = perf_counter()
        self.receiver = receiver
        self.child = Child(self._target.command, child_environment(self._target.env), self._target.cwd)
        self._channel = Channel(self.child.output_fd, self.child.input_fd, self._meter, self._on_data, self._on_end)
        self._running.add(self.child.pid)
        self._meter.count(Count.CHILD_STARTS)
        self._meter.time(Phase.SPAWN, perf_counter() - started)
        gevent.spawn(self._await_exit, self.child)

    def send(self, request_id: int, body: bytes, wire: EncodedRequest | None) -> None:
        # One write for each pass of the event loop, however many calls it starts.
        if not self._outbox:
            self._soon(self._flush)
        self._outbox.append(body)

    def _flush(self) -> None:
        if self._outbox:
            self._outbox.append(b"")
            self._channel.write(b"\n".join(self._outbox))
            self._outbox.clear()
            if len(self._channel.unsent) > _MAX_UNREAD_BYTES:
                self.receiver.lose(Failure(Kind.CONNECTION_LOST, "the server has stopped reading its input"))

    def notify(self, body: bytes) -> None:
        self.send(0, body, None)

    def _on_data(self, data: memoryview) -> None:
        try:
            lines = self._lines.feed(bytes(data))
        except Failure as failure:
            self._give_up(failure.with_traceback(None))
            return
        receive = self.receiver.receive
        for line in lines:
            receive(line, None)
        if not self._ends_its_lines:
            self._watch_framing(lines)
        if (self._lines.partial or self._allocation.size) and not self._closing:
            self._allocation.resize(len(self._lines.partial))

    def _watch_framing(self, lines: list[bytes]) -> None:
        """Only until a first message has come: later, a late newline is just a busy server."""
        self._ends_its_lines = any(line.startswith((b"{", b"[{")) for line in lines)
        if self._lines.partial.endswith(b"}"):
            gevent.spawn_later(_NEWLINE_WAIT_S, self._refuse_unended_message)

    def _refuse_unended_message(self) -> None:
        if not self._channel.closed:
            # If we are the busy one, the newline may be waiting.
            self._channel.read()
        line = self._lines.partial
        if not self._ends_its_lines and line.startswith(b"{") and line.endswith(b"}") and b'"jsonrpc"' in line:
            reason = "the server wrote a message with no newline after it. On stdio, each message is one line"
            self._give_up(Failure(Kind.MALFORMED, f"{reason}, with no Content-Length header"))

    def _give_up(self, failure: Failure) -> None:
        # Which call it answers is unknown, so all of them fail with the child.
        self._stop_reading()
        self.receiver.lose(failure)

    def _stop_reading(self) -> None:
        self._channel.close()
        self.receiver.skip(bytes(self._lines.partial[:EXCERPT_BYTES]))
        self._lines.partial.clear()
        self._allocation.release()

    def _on_end(self, _: OSError | None) -> None:
        gevent.spawn(self._report_end)

    def _await_exit(self, child: Child) -> None:
        # A grandchild can hold the pipe open, and then only the exit tells.
        child.wait()
        self._report_end()

    def _report_end(self) -> None:
        assert self.child
        if not self._closing:
            reason = self.child.describe_exit()
            if not self._closing:
                self.receiver.lose(Failure(Kind.CHILD_EXIT, reason))

    def close(self, *, politely: bool) -> None:
        if self.child and not self._closing:
            self._closing = True
            self._flush()
            self._running.discard(self.child.pid)
            try:
                self.child.end(self._channel.close_output, politely=politely)
            finally:
                self._stop_reading()
