"""Content-Encoding, undone in pieces, so that a compression bomb takes neither much memory nor much time at once."""

import zlib
from compression import zstd

from loadgen.protocol.failure import Failure, Kind

ACCEPTED_ENCODINGS = "gzip, deflate, zstd"
MAX_PIECE_BYTES = 64 << 10
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_GZIP_START = b"\x1f"
# RFC 9659 allows a window of 8 MiB in HTTP. The library's own limit is 128 MiB, for each reply.
_ZSTD_WINDOW_LOG = 23


class Decompressor:
    def __init__(self, encoding: bytes) -> None:
        self.backlog = False
        """Whether `feed` has more to give without further input."""
        self.window_bytes = 0
        """The most that the library may be keeping of what it has given."""
        self._encoding = encoding
        self._unread = b""
        self._zlib: zlib._Decompress | None = None
        self._zstd: zstd.ZstdDecompressor | None = None

    def feed(self, data: bytes) -> bytes:
        """At most MAX_PIECE_BYTES. Raises Failure."""
        try:
            return (self._from_zstd if self._encoding == b"zstd" else self._from_zlib)(self._unread + data)
        except (zlib.error, zstd.ZstdError) as error:
            reason = f"cannot decode Content-Encoding {self._encoding.decode('latin-1')}: {error}"
            raise Failure(Kind.MALFORMED, reason) from None

    def _from_zstd(self, data: bytes) -> bytes:
        if self._zstd is None or self._zstd.eof:
            self._zstd = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG})
            self.window_bytes = 0
        frame = self._zstd
        plain = frame.decompress(data, MAX_PIECE_BYTES)
        self._unread = frame.unused_data
        self.backlog = bool(self._unread) if frame.eof else not frame.needs_input
        self.window_bytes = min(self.window_bytes + len(plain), 1 << _ZSTD_WINDOW_LOG)
        return plain

    def _from_zlib(self, data: bytes) -> bytes:
        if self._zlib is None or (self._zlib.eof and data.startswith(_GZIP_START)):
            # Some servers leave the zlib header out of "deflate", and clients have come to accept that.
            bare = self._encoding == b"deflate" and data[0] & 0x0F != zlib.DEFLATED
            self._zlib = zlib.decompressobj(-zlib.MAX_WBITS if bare else _GZIP_OR_ZLIB)
        member = self._zlib
        plain = b"" if member.eof else member.decompress(data, MAX_PIECE_BYTES)
        if member.eof:
            self.backlog = member.unused_data.startswith(_GZIP_START)
            self._unread = member.unused_data if self.backlog else b""
        else:
            self._unread = member.unconsumed_tail
            self.backlog = len(plain) == MAX_PIECE_BYTES
        return plain
