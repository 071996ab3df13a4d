"""HTTP/1.1 replies: bytes in; status, headers and decoded pieces of the body out."""

from collections.abc import Mapping

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.http.compression import Decompressor

MAX_HEAD_BYTES = 256 << 10
_MAX_REPEATED_HEADER_BYTES = 32 << 10


def header_lines(headers: Mapping[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


def _head_too_large() -> Failure:
    return Failure(Kind.TOO_LARGE, "the reply's HTTP headers, trailers or interim replies are too long")


class ReplyParser:
    """Parses one connection's replies, one at a time. The `on_` methods are for httptools."""

    def __init__(self) -> None:
        self.backlog = False
        """Whether there is more to decompress. Feed nothing but b"" until there is not."""
        self._last_byte_is_in = False
        self._pieces: list[bytes] = []
        self.on_body = self._pieces.append
        self._parser = HttpResponseParser(self)
        self.keep_alive = False
        self.expect_reply()

    def expect_reply(self) -> None:
        self.status = 0
        """0 until the head is whole."""
        self.headers: dict[bytes, bytes] = {}
        """Names are in lower case. Values of a repeated header are joined by LF, which none can hold."""
        self.complete = False
        self._bytes_since_body = 0
        self._decompressor: Decompressor | None = None

    def feed(self, data: bytes | memoryview) -> bytes:
        """What `data` adds to the body. Raises Failure."""
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if isinstance(error.__context__, Failure):
                raise error.__context__ from None
            if not self.complete:
                raise Failure(Kind.MALFORMED, f"not valid HTTP: {error}") from None
            self.keep_alive = False
        if body := b"".join(self._pieces):
            self._pieces.clear()
            self._bytes_since_body = 0
        elif not self.backlog:
            # Headers, 1xx replies and trailers could each go on for ever.
            self._bytes_since_body += len(data)
            if self._bytes_since_body > MAX_HEAD_BYTES:
                raise _head_too_large()
            return body
        return self._decompress(body) if b"content-encoding" in self.headers else body

    @property
    def ends_by_closing(self) -> bool:
        return bool(self.status) and not self.headers.keys() & {b"content-length", b"transfer-encoding"}

    @property
    def held_bytes(self) -> int:
        return self._bytes_since_body + (self._decompressor.window_bytes if self._decompressor else 0)

    def discard(self) -> None:
        """Let go of a reply that will not be read to its end."""
        self._decompressor = None

    def _decompress(self, body: bytes) -> bytes:
        if self._decompressor is None:
            encoding = self.headers[b"content-encoding"].strip().lower()
            if encoding in (b"identity", b""):
                return body
            self._decompressor = Decompressor(encoding)
        plain = self._decompressor.feed(body)
        self.backlog = self._decompressor.backlog
        # The reply is not complete before all of it has been handed over.
        ended = self.complete or self._last_byte_is_in
        self.complete, self._last_byte_is_in = ended and not self.backlog, ended and self.backlog
        if self.complete:
            self._decompressor = None
        return plain

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a reply that nothing asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:
            return  # A trailer, of which there is no end.
        name = name.lower()
        headers = self.headers
        if name in headers:
            value = headers[name] + b"\n" + value
            if len(value) > _MAX_REPEATED_HEADER_BYTES:
                raise _head_too_large()
        headers[name] = value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status
            self.keep_alive = self._parser.should_keep_alive()
        else:
            self.headers = {}

    def on_message_complete(self) -> None:
        self.complete = self.status > 0
