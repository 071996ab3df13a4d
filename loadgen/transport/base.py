"""What a session and its transport ask of each other.

The path of a call is all callbacks from gevent's event loop, with no greenlet switch. So `send`, `abandon` and every
method of a receiver return at once, and `send` never calls back before it has returned.
"""

import errno
import os
import resource
from typing import Protocol

from gevent.event import Event

from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import EncodedRequest

_SPARE_DESCRIPTORS = 32
_OUR_LIMITS = {
    errno.EMFILE: "file descriptors (raise `ulimit -n`, or add workers)",
    errno.ENFILE: "file descriptors for the whole machine",
    errno.EADDRNOTAVAIL: "local ports (reuse connections, or add machines)",
    errno.ENOBUFS: "socket buffers",
    errno.ENOMEM: "memory",
    errno.EAGAIN: "processes or local ports",
}


class Receiver(Protocol):
    def receive(self, data: bytes, asked_by: int | None) -> bool:
        """Take a message from the reply to request `asked_by`, or from a shared stream. True if it was an answer."""

    def fail(self, request_id: int, failure: Failure) -> None:
        """That request will get no answer."""

    def skip(self, data: bytes) -> None:
        """The start of a message that never ended."""

    def lose(self, failure: Failure) -> None:
        """The session is gone."""


class Transport:
    has_stream_per_request = False
    """If so, the server sees when a request is abandoned."""
    receiver: Receiver

    def open(self, receiver: Receiver) -> None:
        """Blocks. Raises Failure."""

    def use_revision(self, revision: str) -> None:
        """Messages from now on are of this revision; "" before a handshake."""

    def send(self, request_id: int, body: bytes, wire: EncodedRequest) -> None:
        """`body` is the whole message. `wire` has its headers."""

    def notify(self, body: bytes) -> None:
        """Send a notification or a response, and block until it is accepted. Raises Failure."""

    def abandon(self, request_id: int) -> None:
        """Free what that request holds, if anything."""

    def listen(self) -> None:
        """Open the stream for messages that belong to no call, unless it is always open. Blocks. Raises Failure."""

    def close(self, *, politely: bool) -> None:
        """Blocks for a bounded time. Without `politely`, the server is not told."""


class Promise:
    """Something that a greenlet waits for, and that a callback reports as done or failed."""

    def __init__(self, awaited: str) -> None:
        self.failure: Failure | None = None
        self.settled = Event()
        self._awaited = awaited

    def settle(self, failure: Failure | None = None) -> bool:
        """Only the first report counts. Returns whether this was it."""
        if first := not self.settled.is_set():
            self.failure = failure
            self.settled.set()
        return first

    def wait(self, timeout_s: float) -> None:
        """Raises Failure."""
        if not self.settled.wait(timeout_s):
            self.settle(Failure(Kind.TIMEOUT, f"no {self._awaited} within {timeout_s:g} s"))
        if self.failure:
            raise self.failure


def generator_limit_failure(error: OSError) -> Failure | None:
    lacking = _OUR_LIMITS.get(error.errno or 0)
    return Failure(Kind.GENERATOR_LIMIT, f"the load generator ran out of {lacking}") if lacking else None


def leave_spare_descriptors(newest_fd: int) -> None:
    """Raises OSError a little before the system would, since measuring and writing the results need files too."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    # A new descriptor is the lowest free one, so all those below it are in use.
    if limit != resource.RLIM_INFINITY and newest_fd >= limit - _SPARE_DESCRIPTORS:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))


def backoff_s(failures: int) -> float:
    return float(min(0.05 * 2 ** min(failures, 6), 2.0))
