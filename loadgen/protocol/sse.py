"""Server-sent events, by the HTML standard. It works on bytes, so a raw U+2028 in JSON ends no line."""

from loadgen.protocol.failure import EXCERPT_BYTES, too_large
from loadgen.protocol.lines import LineSplitter

MESSAGE = b"message"
_BOM = b"\xef\xbb\xbf"
_LONGEST_PREFIX = len(_BOM + b"data: ")
# A longer one could not go back in a header.
_LONGEST_ID = 16 << 10
_LONGEST_NAME = 256


class SseParser:
    __slots__ = ("_after_cr", "_data", "_first", "_id", "_limit", "_lines", "_name", "last_id", "retry_s")

    def __init__(self, limit: int) -> None:
        self.last_id: bytes | None = None
        """Of the last whole event: what a resumed stream starts after."""
        self.retry_s: float | None = None
        self._limit = limit
        self._lines = LineSplitter(limit + _LONGEST_PREFIX)
        self._first = True
        self._after_cr = False
        self._id: bytes | None = None
        self._name = MESSAGE
        self._data: bytes | bytearray | None = None

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name and data of each event that `chunk` completes. One with no data is left out."""
        if chunk and (self._after_cr or 13 in chunk):
            chunk = self._with_lf_endings(chunk)
        lines = self._lines.feed(chunk)
        if self._first and lines:
            self._first = False
            lines[0] = lines[0].removeprefix(_BOM)
        events = []
        for line in lines:
            if not line:
                if self._data:
                    events.append((self._name, bytes(self._data)))
                self.last_id = self._id
                self._name, self._data = MESSAGE, None
            elif line.startswith(b"data: "):
                self._add_data(line[6:])
            elif line != b"event: message" or self._name is not MESSAGE:
                self._set_field(line)
        return events

    @property
    def held_bytes(self) -> int:
        return len(self._lines.partial) + len(self._data or b"")

    def discard(self) -> bytes:
        """Let go of the event that has yet to end. Returns its start."""
        start = bytes((self._data or self._lines.partial)[:EXCERPT_BYTES])
        self._lines.partial.clear()
        self._name, self._data = MESSAGE, None
        return start

    def _with_lf_endings(self, chunk: bytes) -> bytes:
        rest = chunk.removeprefix(b"\n") if self._after_cr else chunk
        self._after_cr = chunk.endswith(b"\r")
        # Finding one byte is memchr; replacing CRLF would search a large message far more slowly.
        pieces = []
        start = 0
        while (end := rest.find(b"\r", start)) >= 0:
            pieces.append(rest[start:end])
            start = end + (2 if rest.startswith(b"\n", end + 1) else 1)
        pieces.append(rest[start:])
        return b"\n".join(pieces)

    def _add_data(self, value: bytes) -> None:
        data = self._data
        if data is None:
            data = value
        else:
            # One buffer, since a list of very many short lines would take far more memory than the limit.
            data = data if isinstance(data, bytearray) else bytearray(data)
            data += b"\n" + value
        if len(data) > self._limit:
            raise too_large(self._limit)
        self._data = data

    def _set_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._add_data(value)
        elif name == b"event":
            self._name = value[:_LONGEST_NAME] or MESSAGE
        elif name == b"id" and 0 not in value and len(value) <= _LONGEST_ID:
            self._id = value or None
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_s = int(value) / 1000
