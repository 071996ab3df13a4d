"""Bytes to and from a descriptor, plain or through TLS, driven by callbacks from the event loop."""

import os
import ssl
from collections.abc import Callable

import gevent
from gevent.monkey import get_original

from loadgen.metrics.meter import Meter

close_now: Callable[[int], None] = get_original("os", "close")
"""For a descriptor that nothing watches. gevent's `os.close` waits for the next event, which may be seconds away."""

type OnData = Callable[[memoryview], None]
type OnEnd = Callable[[OSError | None], None]

_READ, _WRITE = 1, 2
# One buffer serves every channel: a callback has used or copied its bytes before the next read.
_INBOX = memoryview(bytearray(1 << 20))
_INBOXES = [_INBOX]
_PLAINTEXT = memoryview(bytearray(len(_INBOX) + (32 << 10)))


class Channel:
    """It owns its descriptors. `on_end` is called at most once, when the peer ends it, and never from `write`."""

    def __init__(self, read_fd: int, write_fd: int, meter: Meter, on_data: OnData, on_end: OnEnd) -> None:
        self.closed = False
        self.unsent = bytearray()
        self._inboxes = _INBOXES
        self._read_fd = read_fd
        self._write_fd = write_fd
        self._meter = meter
        self._on_data = on_data
        self._on_end = on_end
        os.set_blocking(read_fd, False)
        os.set_blocking(write_fd, False)
        loop = gevent.get_hub().loop
        self._reader = loop.io(read_fd, _READ)
        self._writer = loop.io(write_fd, _WRITE)
        self._reader.start(self.read)

    def read(self) -> None:
        """Take whatever has arrived."""
        try:
            size = os.readv(self._read_fd, self._inboxes)
        except BlockingIOError:
            return
        except OSError as error:
            self._end(error)
            return
        if size:
            self._meter.bytes_received += size
            self._on_data(_INBOX[:size])
        else:
            self._end(None)

    def read_at_most(self, size: int) -> None:
        self._inboxes = [_INBOX[:size]]

    def pause(self) -> None:
        if not self.closed:
            self._reader.stop()

    def resume(self) -> None:
        if not self.closed:
            self._reader.start(self.read)

    def write(self, data: bytes) -> None:
        self._meter.bytes_sent += len(data)
        if self.unsent:
            self.unsent += data
        elif self._write_fd >= 0 and (size := self._write_some(data)) < len(data):
            self.unsent += memoryview(data)[size:]
            self._writer.start(self._flush)

    def _write_some(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._write_fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            # The peer has stopped reading. We learn of that by reading.
            return len(data)

    def _flush(self) -> None:
        del self.unsent[: self._write_some(self.unsent)]
        if not self.unsent:
            self._writer.stop()

    def close_output(self) -> None:
        if self._write_fd >= 0:
            self._writer.close()
            if self._write_fd != self._read_fd:
                close_now(self._write_fd)
            self._write_fd = -1
            self.unsent.clear()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self.close_output()
            self._reader.close()
            close_now(self._read_fd)

    def _end(self, error: OSError | None) -> None:
        if not self.closed:
            self.close()
            self._on_end(error)


class Tls:
    """TLS in memory, so that a record costs one system call where an SSLSocket makes two or three."""

    def __init__(self, context: ssl.SSLContext, host: str) -> None:
        self.incoming = ssl.MemoryBIO()
        self.outgoing = ssl.MemoryBIO()
        self.engine = context.wrap_bio(self.incoming, self.outgoing, server_hostname=host)


class TlsChannel(Channel):
    def __init__(self, fd: int, tls: Tls, meter: Meter, on_data: OnData, on_end: OnEnd) -> None:
        super().__init__(fd, fd, meter, self._decrypt, on_end)
        self._incoming, self._outgoing, self._engine = tls.incoming, tls.outgoing, tls.engine
        self._on_plaintext = on_data

    def write(self, data: bytes) -> None:
        self._engine.write(data)
        Channel.write(self, self._outgoing.read())

    def _decrypt(self, records: memoryview) -> None:
        self._incoming.write(records)
        size, ended, error = 0, False, None
        try:
            while self._incoming.pending and not ended:
                more: int = self._engine.read(len(_PLAINTEXT) - size, _PLAINTEXT[size:])  # type: ignore[assignment]
                size += more
                ended = not more
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLZeroReturnError:
            ended = True
        except ssl.SSLError as alert:
            ended, error = True, alert
        if ended:
            # Closed first, so that the last reply does not lead to another request here.
            self.close()
        if size:
            self._on_plaintext(_PLAINTEXT[:size])
        if ended:
            self._on_end(error)


def socket_channel(fd: int, tls: Tls | None, meter: Meter, on_data: OnData, on_end: OnEnd) -> Channel:
    return TlsChannel(fd, tls, meter, on_data, on_end) if tls else Channel(fd, fd, meter, on_data, on_end)
