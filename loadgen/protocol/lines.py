"""Newline framing, as stdio and SSE use it."""

from loadgen.protocol.failure import too_large

_SHORT_LINE, _SHORT_READ = 256, 16384


class LineSplitter:
    __slots__ = ("_limit", "partial")

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.partial = bytearray()
        """The line that has yet to end."""

    def feed(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes, without their LF. Raises Failure for one over the limit."""
        # `split` looks at each byte in turn, and `find` is memchr but costs a pass of the loop for each line.
        if 0 <= data.find(b"\n") < _SHORT_LINE and len(data) < _SHORT_READ:
            lines = data.split(b"\n")
            start = len(data) - len(lines.pop())
        else:
            lines = []
            start = 0
            while (end := data.find(b"\n", start)) >= 0:
                lines.append(data[start:end])
                start = end + 1
        partial = self.partial
        if partial and lines:
            lines[0] = b"".join((partial, lines[0]))
            partial.clear()
        if start < len(data):
            partial += memoryview(data)[start:]
        limit = self._limit
        if len(partial) > limit or (lines and len(lines[0]) + start > limit and max(map(len, lines)) > limit):
            raise too_large(limit)
        return lines
