"""What Streamable HTTP and legacy SSE share: a POST for each message, a GET for events, and reading their replies."""

from msgspec import field

from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind, too_large
from loadgen.protocol.sse import MESSAGE, SseParser
from loadgen.transport.base import Promise, Transport
from loadgen.transport.http.client import NOT_A_STREAM, STREAM_HEADERS, HttpClient
from loadgen.transport.http.parser import ReplyParser, header_lines
from loadgen.transport.http.pool import Exchange


class HttpTransport(Transport):
    post_head: bytes

    def __init__(self, client: HttpClient) -> None:
        self.client = client
        self.origin = client.origin
        self.max_message = client.origin.target.max_message
        self.timeout_s = client.origin.target.open_timeout
        self.readers: dict[int, Exchange] = {}
        """By request id, the replies being read."""
        self.stream: EventStream | None = None
        self.revision = ""
        self.session_id: str | None = None

    def head(self, method: str, headers: dict[str, str], location: str = "") -> bytes:
        session = {"MCP-Protocol-Version": self.revision, "Mcp-Session-Id": self.session_id}
        headers = headers | {name: value for name, value in session.items() if value}
        return self.client.head(method, location or self.origin.location, headers)

    def notify(self, body: bytes) -> None:
        self.await_status(self.post_head, body, self.timeout_s)

    def await_status(self, head: bytes, body: bytes, timeout_s: float) -> None:
        """Send a request whose reply matters only for its status. Blocks. Raises Failure."""
        reader = AwaitedReader(self)
        self.client.send(reader, head + header_lines(self.client.session_headers), body)
        reader.wait(timeout_s)

    def get(self, reader: Exchange, after_event_id: bytes | None = None) -> None:
        head = self.head("GET", STREAM_HEADERS) + header_lines(self.client.session_headers)
        self.client.send(reader, head + (b"Last-Event-ID: %b\r\n" % after_event_id if after_event_id else b""))

    def open_stream(self, after_event_id: bytes | None = None) -> EventStream:
        self.stream = EventStream(self)
        self.get(self.stream, after_event_id)
        return self.stream

    def on_stream_event(self, name: bytes, data: bytes) -> None:
        if name == MESSAGE:
            self.receiver.receive(data, None)

    def on_stream_end(self, events: SseParser, failure: Failure) -> None:
        raise NotImplementedError

    def abandon(self, request_id: int) -> None:
        if reader := self.readers.pop(request_id, None):
            reader.abandon()

    def abandon_all(self) -> None:
        if self.stream:
            self.stream.abandon()
        for request_id in list(self.readers):
            self.abandon(request_id)


class ReplyReader(Exchange):
    """Reads a reply as an event stream or as one document, whichever it is. A status over 299 is a failure."""

    transport: HttpTransport
    request_id: int = 0
    events: SseParser | None = None
    _has_head: bool = False
    _document: bytearray | None = None

    def on_head(self, reply: ReplyParser) -> None:
        """Of a successful reply."""

    def on_event(self, name: bytes, data: bytes) -> None:
        """Of a reply that is an event stream."""

    def on_end(self, document: bytes) -> None:
        """`document` is empty after an event stream."""

    def on_body(self, reply: ReplyParser, piece: bytes) -> None:
        # Read now: whatever an event sets off may reuse the connection, and with it `reply`.
        complete = reply.complete
        limit = self.transport.max_message
        if not self._has_head:
            self._has_head = True
            headers = reply.headers
            if b"set-cookie" in headers:
                self.transport.client.keep_cookies(headers[b"set-cookie"])
            if reply.status < 300:
                if headers.get(b"content-type", b"")[:17].lower() == b"text/event-stream":
                    self.events = SseParser(limit)
                self.on_head(reply)
        if self.events is not None:
            for name, data in self.events.feed(piece):
                self.on_event(name, data)
            if complete:
                self.on_end(b"")
            return
        if self._document is not None or not complete:
            self._document = self._document or bytearray()
            self._document += piece
            piece = self._document  # type: ignore[assignment]
        if len(piece) > limit:
            raise too_large(limit)
        if complete:
            if reply.status >= 300:
                raise self.transport.client.failure_of(reply.status, reply.headers, piece)
            self.on_end(piece)

    def held_bytes(self) -> int:
        return self.events.held_bytes if self.events else len(self._document or b"")

    def discard(self) -> None:
        self._document = None
        if self.events:
            self.transport.receiver.skip(self.events.discard())


class AwaitedReader(ReplyReader):
    """A greenlet waits for it, until its reply has ended or has begun as an event stream."""

    accepted: Promise = field(default_factory=lambda: Promise("HTTP reply"))

    def wait(self, timeout_s: float) -> None:
        try:
            self.accepted.wait(timeout_s)
        except BaseException:
            self.abandon()
            raise

    def on_head(self, reply: ReplyParser) -> None:
        if self.events is not None and self.connection:
            self.connection.linger()
            self.accepted.settle()

    def on_end(self, document: bytes) -> None:
        self.accepted.settle()

    def on_failure(self, failure: Failure) -> None:
        self.accepted.settle(failure)


class EventStream(AwaitedReader):
    """A GET that is held open for events. The transport hears of its end only if it had opened."""

    _open: bool = False

    def on_head(self, reply: ReplyParser) -> None:
        if self.events is None:
            raise Failure(Kind.MALFORMED, NOT_A_STREAM)
        self._open = self.transport.origin.has_streamed = True
        self.transport.origin.meter.count(Count.STREAMS_OPENED)
        self.accepted.settle()

    def on_event(self, name: bytes, data: bytes) -> None:
        self.transport.on_stream_event(name, data)

    def on_end(self, document: bytes) -> None:
        self.on_failure(Failure(Kind.CONNECTION_LOST, "the server ended its event stream"))

    def on_failure(self, failure: Failure) -> None:
        self.accepted.settle(failure)
        if self._open and self.events:
            self.abandon()
            self.transport.on_stream_end(self.events, failure)

    def abandon(self) -> None:
        super().abandon()
        if self._open:
            self._open = False
            self.transport.origin.meter.count(Count.STREAMS_CLOSED)
