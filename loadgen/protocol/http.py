"""HTTP/1.1 replies: bytes in; status, headers and decoded pieces of the body out."""

import zlib
from collections.abc import Mapping

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from loadgen.protocol.failure import Failure, Kind, too_large

MAX_HEAD_BYTES = 256 << 10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def header_lines(headers: Mapping[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


class ReplyParser:
    """Parses one connection's replies, one at a time. The `on_` methods are for httptools."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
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
        self._head_bytes = 0
        self._inflater: zlib._Decompress | None = None

    def feed(self, data: bytes | memoryview) -> bytes:
        """What `data` adds to the body. Raises Failure."""
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self.complete:
                raise Failure(Kind.MALFORMED, f"not valid HTTP: {error}") from None
            self.keep_alive = False
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                raise Failure(Kind.TOO_LARGE, f"the HTTP headers are over {MAX_HEAD_BYTES:,} bytes")
        body = b"".join(self._pieces)
        self._pieces.clear()
        return self._inflate(body) if body and b"content-encoding" in self.headers else body

    @property
    def ends_by_closing(self) -> bool:
        return bool(self.status) and not self.headers.keys() & {b"content-length", b"transfer-encoding"}

    def _inflate(self, body: bytes) -> bytes:
        encoding = self.headers[b"content-encoding"].strip().lower()
        if encoding in (b"identity", b""):
            return body
        if self._inflater is None:
            self._inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
        if self._inflater.eof:
            return b""
        try:
            body = self._inflater.decompress(body, self._limit + MAX_HEAD_BYTES)
        except zlib.error as error:
            raise Failure(Kind.MALFORMED, f"cannot decode Content-Encoding {encoding!r}: {error}") from None
        if self._inflater.unconsumed_tail:
            raise too_large(self._limit)
        return body

    def on_message_begin(self) -> None:
        if self.complete:
            raise ValueError("a reply that nothing asked for")

    def on_header(self, name: bytes, value: bytes) -> None:
        if self.status:
            return  # A trailer, of which there is no end.
        name = name.lower()
        headers = self.headers
        headers[name] = headers[name] + b"\n" + value if name in headers else value

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200:
            self.status = status
            self.keep_alive = self._parser.should_keep_alive()
        else:
            self.headers = {}

    def on_message_complete(self) -> None:
        self.complete = self.status > 0
