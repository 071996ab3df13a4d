"""HTTP/1.1 replies: bytes in; status, headers and decoded pieces of the body out."""

import zlib
from collections.abc import Mapping

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from loadgen.protocol.failure import Failure, Kind

MAX_HEAD_BYTES = 256 << 10
MAX_INFLATED_BYTES = 64 << 10
"""By one `feed`, so that a compression bomb takes neither much memory nor much time at once."""
_MAX_REPEATED_HEADER_BYTES = 32 << 10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP_START = b"\x1f"


def header_lines(headers: Mapping[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


def _head_too_large() -> Failure:
    return Failure(Kind.TOO_LARGE, "the reply's HTTP headers, trailers or interim replies are too long")


class ReplyParser:
    """Parses one connection's replies, one at a time. The `on_` methods are for httptools."""

    def __init__(self) -> None:
        self.backlog = False
        """Whether there is more to decompress. Feed nothing but b"" until there is not."""
        self._compressed = b""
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
        self._inflater: zlib._Decompress | None = None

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
        return self._inflate(body) if b"content-encoding" in self.headers else body

    @property
    def ends_by_closing(self) -> bool:
        return bool(self.status) and not self.headers.keys() & {b"content-length", b"transfer-encoding"}

    def _inflate(self, body: bytes) -> bytes:
        encoding = self.headers[b"content-encoding"].strip().lower()
        if encoding in (b"identity", b""):
            return body
        body = self._compressed + body
        if self._inflater is None or (self._inflater.eof and body.startswith(_GZIP_START)):
            # Some servers leave the zlib header out of "deflate", and clients have come to accept that.
            bare = encoding == b"deflate" and body[0] & 0x0F != zlib.DEFLATED
            self._inflater = zlib.decompressobj(-zlib.MAX_WBITS if bare else _GZIP_OR_ZLIB)
        inflater = self._inflater
        try:
            plain = b"" if inflater.eof else inflater.decompress(body, MAX_INFLATED_BYTES)
        except zlib.error as error:
            reason = f"cannot decode Content-Encoding {encoding.decode('latin-1')}: {error}"
            raise Failure(Kind.MALFORMED, reason) from None
        if inflater.eof:
            self.backlog = inflater.unused_data.startswith(_GZIP_START)
            self._compressed = inflater.unused_data if self.backlog else b""
        else:
            self._compressed = inflater.unconsumed_tail
            self.backlog = len(plain) == MAX_INFLATED_BYTES
        # The reply is not complete before all of it has been handed over.
        ended = self.complete or self._last_byte_is_in
        self.complete, self._last_byte_is_in = ended and not self.backlog, ended and self.backlog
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
