"""One session's HTTP client, which both transports and both MCP clients use: headers, cookies and error statuses."""

import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses

from loadgen.protocol.failure import Failure, Kind, excerpt, http_kind
from loadgen.protocol.messages import error_in
from loadgen.protocol.request import EncodedRequest
from loadgen.transport.base import Promise
from loadgen.transport.http.credentials import Credential
from loadgen.transport.http.origin import Origin
from loadgen.transport.http.parser import header_lines
from loadgen.transport.http.pool import Exchange, Pool

POST_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
STREAM_HEADERS = {"Accept": "text/event-stream"}
DELETE_TIMEOUT_S = 5.0
NO_ANSWER = "the HTTP reply ended with no answer in it"
NOT_A_STREAM = "a GET for events was not answered with an event stream"
_MAX_COOKIES = 50
# As in browsers.
_MAX_COOKIE_BYTES = 4096
_FIRST_STREAM_WAIT_S = 1.0
_OVERLOAD_STATUSES = (408, 429, 503)
_EXPIRED = re.compile(rb";\s*(max-age=(0|-\d+)|expires=[^;]*\b1970\b[^;]*)\s*(;|$)", re.IGNORECASE)


def lost_session(failure: Failure) -> Failure | None:
    """A `session_lost` failure, if this error status means that the server no longer knows the session."""
    # The specification says 404, and servers on the TypeScript SDK say 400.
    if failure.status == 404 or (failure.status == 400 and "session" in failure.detail.lower()):
        return Failure(Kind.SESSION_LOST, f"HTTP {failure.status}: {failure.detail}")
    return None


class HttpClient:
    def __init__(
        self, origin: Origin, credential: Credential, session_headers: dict[str, str], on_secret: Callable[[str], None]
    ) -> None:
        """`session_headers` are the plan's templated headers, for requests that are not calls and so bring none."""
        self.origin = origin
        self.credential = credential
        self.session_headers = session_headers
        self.pool = Pool(origin)
        self._plan_cookies = [
            value.encode() for name, value in origin.target.headers.items() if name.lower() == "cookie"
        ]
        self._cookies: dict[bytes, bytes] = {}
        self._on_secret = on_secret
        # A proxy's password may come from a variable that the plan never names.
        for secret in (*origin.dialer.proxy_headers.values(), *session_headers.values()):
            on_secret(secret)
        self._write_cookies()

    def fixed_headers(self, defaults: dict[str, str]) -> dict[str, str]:
        """Those that stay the same from one request to the next. The plan's replace ours."""
        layers = (self.origin.default_headers(), defaults, self.origin.target.headers)
        merged = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
        changing = {"cookie", *map(str.lower, self.session_headers)}
        return dict(pair for name, pair in merged.items() if name not in changing)

    def head(self, method: str, location: str, headers: dict[str, str]) -> bytes:
        """The start of a request, to be made once and sent many times."""
        line = f"{method} {self.origin.request_target(location)} HTTP/1.1\r\n"
        return line.encode() + header_lines(self.fixed_headers(headers))

    def send(self, exchange: Exchange, head: bytes, body: bytes = b"", wire: EncodedRequest | None = None) -> None:
        own = b"" if wire is None else wire.encoded_headers
        if own is None:
            own = wire.encoded_headers = header_lines(wire.headers) if wire.headers else b""  # type: ignore[union-attr]
        if body:
            parts = (head, self.credential.line, self._cookie_line, own, len(body), body)
            self.pool.send(exchange, b"%b%b%b%bContent-Length: %d\r\n\r\n%b" % parts)
        else:
            # Some gateways refuse a GET or DELETE that has a Content-Length, even of 0.
            self.pool.send(exchange, b"%b%b%b\r\n" % (head, self.credential.line, self._cookie_line))

    def failure_of(self, status: int, raw_headers: dict[bytes, bytes], body: bytes) -> Failure:
        """What a status over 299 means. Its Retry-After is in seconds, however the server wrote it."""
        if status == 401:
            self.credential.rejected()
        error = error_in(body)
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in raw_headers.items()}
        with suppress(ValueError, OverflowError):
            if date := parsedate_tz(headers.get("retry-after", "")):
                headers["retry-after"] = str(max(0, math.ceil(mktime_tz(date) - time.time())))
        detail = f"{error.get('code')} {error.get('message')}" if error else excerpt(body)
        detail = detail or f"{responses.get(status, 'an unknown status')}, with an empty body"
        return Failure(http_kind(status), detail, status=status, error=error, headers=headers)

    def await_get_stream(self, opened: Promise) -> None:
        """Wait for the reply to a GET for events. Blocks. Raises Failure.

        The official clients go on without the stream, whatever became of it. So do we, unless the server is shedding
        load or has given the stream to another session: then it has failed this one.
        """
        origin = self.origin
        if not opened.settled.wait(min(_FIRST_STREAM_WAIT_S, origin.target.open_timeout)) and not origin.has_streamed:
            text = "The server, or a proxy that buffers, had not answered the GET for events after a second. "
            origin.meter.notice("slow-get-stream", text + "We left it open, and went on.")
            return
        try:
            opened.wait(origin.target.open_timeout)
        except Failure as failure:
            refused = failure.kind == Kind.MALFORMED or failure.status not in (None, *_OVERLOAD_STATUSES)
            if failure.status != 405 and (origin.has_streamed or not refused):
                raise
            answer = f"HTTP {failure.status}" if failure.status else "no event stream"
            text = f"The server offers no GET stream (it answers with {answer}), so none is held open."
            origin.meter.notice("no-get-stream", text)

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
            has_room = name in self._cookies or len(self._cookies) < _MAX_COOKIES
            if _EXPIRED.search(line):
                self._cookies.pop(name, None)
            elif equals and len(name + value) <= _MAX_COOKIE_BYTES and has_room:
                if self._cookies.get(name) != value:
                    self._on_secret(value.strip(b'"').decode(errors="replace"))
                self._cookies[name] = value
        if self.credential.token:
            # Only so many secrets are remembered, and a stream of new cookies must not push this one out.
            self._on_secret(self.credential.token)
        self._write_cookies()

    def _write_cookies(self) -> None:
        self.cookie = b"; ".join(self._plan_cookies + [b"%b=%b" % cookie for cookie in self._cookies.items()])
        self._cookie_line = b"Cookie: %b\r\n" % self.cookie if self.cookie else b""
