"""One session's HTTP client, which both HTTP transports use: its headers, cookies, and replies of any kind."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses

from gevent.event import AsyncResult
from msgspec import field

from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind, excerpt, http_kind, too_large
from loadgen.protocol.http import ReplyParser, header_lines
from loadgen.protocol.messages import error_in
from loadgen.protocol.sse import SseParser
from loadgen.transport.auth.credentials import Credential
from loadgen.transport.http.origin import Origin
from loadgen.transport.http.pool import Exchange, Pool

POST_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
STREAM_HEADERS = {"Accept": "text/event-stream"}
DELETE_TIMEOUT_S = 5.0
_MAX_COOKIES = 50
# As in browsers.
_MAX_COOKIE_BYTES = 4096
_FIRST_STREAM_WAIT_S = 1.0
_OVERLOAD_STATUSES = (408, 429, 503)
_EXPIRED = re.compile(rb";\s*(max-age=(0|-\d+)|expires=[^;]*\b1970\b[^;]*)\s*(;|$)", re.IGNORECASE)


def lost_session(failure: Failure) -> Failure | None:
    """The loss that the refusal of a session's request stands for, if it does."""
    # The specification says 404, and servers on the TypeScript SDK say 400.
    if failure.status == 404 or (failure.status == 400 and "session" in failure.detail.lower()):
        return Failure(Kind.SESSION_LOST, f"HTTP {failure.status}: {failure.detail}")
    return None


def _no_body(status: int) -> str:
    return f"{responses.get(status, 'an unknown status')}, with an empty body"


class HttpClient:
    def __init__(
        self,
        origin: Origin,
        credential: Credential,
        headers: dict[str, str],
        per_request: dict[str, str],
        on_secret: Callable[[str], None],
    ) -> None:
        """`per_request` stands in for the headers that each workload call brings for itself."""
        self.origin = origin
        self.credential = credential
        self.pool = Pool(origin)
        self.stand_in_headers = header_lines(per_request)
        self.cookie_line = b""
        self._headers = headers
        self._given_cookies = [value.encode() for name, value in headers.items() if name.lower() == "cookie"]
        self._overridden = {name.lower() for name in per_request}
        self._cookies: dict[bytes, bytes] = {}
        self._on_secret = on_secret
        # A proxy's password may come from a variable that the plan never names.
        for login in origin.dialer.proxy_headers.values():
            on_secret(login)
        self._write_cookies()

    def head(self, method: str, location: str, headers: dict[str, str]) -> bytes:
        """The part of a request's head that stays the same from one to the next."""
        layers = (self.origin.default_headers(), headers, self._headers)
        merged = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
        kept = dict(pair for name, pair in merged.items() if name != "cookie" and name not in self._overridden)
        return self.origin.request_line(method, location) + header_lines(kept)

    def send(self, exchange: Exchange, head: bytes, headers: bytes, body: bytes) -> None:
        if body:
            parts = (head, self.credential.line, self.cookie_line, headers, len(body), body)
            self.pool.send(exchange, b"%b%b%b%bContent-Length: %d\r\n\r\n%b" % parts)
        else:
            # Some gateways refuse a GET or DELETE that has a Content-Length, even of 0.
            self.pool.send(exchange, b"%b%b%b%b\r\n" % (head, self.credential.line, self.cookie_line, headers))

    def fetch(self, head: bytes, body: bytes, timeout_s: float) -> None:
        """Send a request whose reply matters only for its status. Blocks. Raises Failure."""
        exchange = _Acknowledged(client=self)
        self.send(exchange, head, self.stand_in_headers, body)
        exchange.wait(timeout_s)

    def refusal(self, status: int, raw_headers: dict[bytes, bytes], body: bytes) -> Failure:
        """What a status over 299 means. Its Retry-After is in seconds, however the server wrote it."""
        if status == 401:
            self.credential.rejected()
        error = error_in(body)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in raw_headers.items()}
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(headers.get("retry-after", "")):
                headers["retry-after"] = str(max(0, math.ceil(mktime_tz(date) - time.time())))
        detail = f"{error.get('code')} {error.get('message')}" if error else excerpt(body) or _no_body(status)
        return Failure(http_kind(status), detail, status=status, error=error, headers=headers)

    def await_listening(self, opened: AsyncResult[Failure | None]) -> None:
        """Wait for the outcome of a GET for events. Blocks. Raises Failure.

        The official clients go on without the stream, whatever became of it. So do we, unless the server is shedding
        load or has given the stream to another session: then it has failed this one.
        """
        origin = self.origin
        timeout_s = origin.target.open_timeout
        opened.wait(min(_FIRST_STREAM_WAIT_S, timeout_s))
        if not opened.ready() and not origin.has_streamed:
            text = "The server, or a proxy that buffers, had not answered the GET for events after a second. "
            origin.meter.notice("slow-get-stream", text + "We left it open, and went on.")
            return
        opened.wait(timeout_s)
        if not opened.ready():
            raise Failure(Kind.TIMEOUT, f"no reply to the GET for events within {timeout_s:g} s")
        if (failure := opened.get()) is None:
            return
        refused = failure.kind == Kind.MALFORMED or failure.status not in (None, *_OVERLOAD_STATUSES)
        if failure.status != 405 and (origin.has_streamed or not refused):
            raise failure
        answer = f"HTTP {failure.status}" if failure.status else "no event stream"
        origin.meter.notice(
            "no-get-stream", f"The server offers no GET stream (it answers with {answer}), so none is held open."
        )

    def note_failed_delete(self, failure: Failure) -> None:
        # 405 is how a server says that it ends sessions itself.
        gone = failure.status == 405 or lost_session(failure)
        if not gone and failure.kind not in (Kind.CANCELLED, Kind.CONNECT_FAILED):
            text = f"A session's DELETE failed, so the server may still hold that session: {failure}"
            self.origin.meter.notice("delete", text)

    def keep_cookies(self, set_cookie: bytes) -> None:
        # A session talks to one origin and one endpoint, so Domain, Path and Secure have nothing to decide.
        for line in set_cookie.split(b"\n"):
            name, equals, value = line.partition(b";")[0].strip().partition(b"=")
            if _EXPIRED.search(line):
                self._cookies.pop(name, None)
            elif len(name) + len(value) > _MAX_COOKIE_BYTES:
                continue
            elif equals and (name in self._cookies or len(self._cookies) < _MAX_COOKIES):
                if self._cookies.get(name) != value:
                    self._on_secret(value.strip(b'"').decode(errors="replace"))
                self._cookies[name] = value
        if self.credential.token:
            # Only so many secrets are remembered, and a stream of new cookies must not push this one out.
            self._on_secret(self.credential.token)
        self._write_cookies()

    def _write_cookies(self) -> None:
        cookies = self._given_cookies + [b"%b=%b" % cookie for cookie in self._cookies.items()]
        self.cookie_line = b"Cookie: %b\r\n" % b"; ".join(cookies) if cookies else b""


class Reading(Exchange, kw_only=True):
    """Reads a reply as an event stream or as one document, whichever it is. A status over 299 is a failure."""

    client: HttpClient
    events: SseParser | None = None
    _headed: bool = False
    _document: bytearray | None = None

    def on_head(self, reply: ReplyParser) -> None:
        """Of a successful reply."""

    def on_event(self, name: bytes, data: bytes) -> None:
        pass

    def on_end(self, document: bytes) -> None:
        """`document` is empty after an event stream."""
        raise NotImplementedError

    def on_unfinished(self, start: bytes) -> None:
        """The start of an event that never ended."""

    def held_bytes(self) -> int:
        return self.events.held_bytes if self.events else len(self._document or b"")

    def discard(self) -> None:
        self._document = None
        if self.events and (start := self.events.discard()):
            self.on_unfinished(start)

    def on_body(self, reply: ReplyParser, piece: bytes) -> None:
        # Read now: whatever an event sets off may reuse the connection, and with it `reply`.
        complete = reply.complete
        limit = self.client.origin.target.max_message
        if not self._headed:
            self._headed = True
            headers = reply.headers
            if b"set-cookie" in headers:
                self.client.keep_cookies(headers[b"set-cookie"])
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
                raise self.client.refusal(reply.status, reply.headers, piece)
            self.on_end(piece)


class Awaited(Reading, kw_only=True):
    """A reading that a greenlet waits on, until it is `settled`."""

    outcome: AsyncResult[Failure | None] = field(default_factory=AsyncResult)

    def settle(self, failure: Failure | None = None) -> None:
        if not self.outcome.ready():
            self.outcome.set(failure)

    def wait(self, timeout_s: float) -> None:
        try:
            self.outcome.wait(timeout_s)
        finally:
            if not self.outcome.ready():
                self.abandon()
        if self.abandoned and not self.outcome.ready():
            raise Failure(Kind.TIMEOUT, f"no HTTP reply within {timeout_s:g} s")
        if failure := self.outcome.get():
            raise failure


class _Acknowledged(Awaited):
    def on_head(self, reply: ReplyParser) -> None:
        if self.events is not None and self.connection:
            self.connection.linger()
            self.settle()

    def on_end(self, document: bytes) -> None:
        self.settle()

    def on_failure(self, failure: Failure) -> None:
        self.settle(failure)


class Stream(Awaited):
    """A GET that is held open for events. `wait` returns once it is open; `on_close` hears of its end after that."""

    hear: Callable[[bytes, bytes], None]
    on_close: Callable[[Failure], None]
    skip: Callable[[bytes], None]
    _open: bool = False

    def on_head(self, reply: ReplyParser) -> None:
        if self.events is None:
            raise Failure(Kind.MALFORMED, "a GET for events was not answered with an event stream")
        self._open = self.client.origin.has_streamed = True
        self.client.origin.meter.count(Count.STREAMS_OPENED)
        self.settle()

    def on_event(self, name: bytes, data: bytes) -> None:
        self.hear(name, data)

    def on_unfinished(self, start: bytes) -> None:
        self.skip(start)

    def on_end(self, document: bytes) -> None:
        self.on_failure(Failure(Kind.CONNECTION_LOST, "the server ended its event stream"))

    def on_failure(self, failure: Failure) -> None:
        self.settle(failure)
        if self._open:
            self.abandon()
            self.on_close(failure)

    def abandon(self) -> None:
        super().abandon()
        if self._open:
            self._open = False
            self.client.origin.meter.count(Count.STREAMS_CLOSED)
