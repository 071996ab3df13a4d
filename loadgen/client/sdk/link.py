"""What an SDK session and its link to the server ask of each other."""

from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from time import perf_counter
from typing import Any

import anyio
from mcp.shared._per_request_error import PerRequestError
from msgspec import Struct, field

from loadgen.client.session import Call, Session
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json


class SdkCall(Struct):
    """One request's way through the SDK, with what we saw of it that the SDK does not pass on."""

    call: Call
    began: float = field(default_factory=perf_counter)
    result: Json = {}
    """As the server wrote it."""
    failure: Failure | None = None
    resumes: int = 0
    task: Any = None
    posting: anyio.CancelScope | None = None

    def cancel(self) -> None:
        self.task.cancel()
        if self.posting:
            self.posting.cancel()


CURRENT_CALL: ContextVar[SdkCall | None] = ContextVar("sdk_call", default=None)
"""The SDK carries a sender's context to the task that makes its HTTP request, and back with the reply."""


class Undelivered(PerRequestError):
    """The one kind of exception that the SDK hands to the caller unchanged, and survives."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.kind)
        self.failure = failure


class Link:
    """The SDK's counterpart of a transport. `open`, `listen` and `close` are as for one."""

    def open(self, session: Session) -> None:
        raise NotImplementedError

    def streams(self) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        """The pair that a `ClientSession` reads and writes."""
        raise NotImplementedError

    def await_handshake(self) -> None:
        """Block until the server has accepted `notifications/initialized`. Raises Failure."""

    def listen(self) -> None:
        """A pipe is always read."""

    def stop_sending(self) -> None:
        """Send nothing more, not even the DELETE that ends a session."""

    def close(self, *, politely: bool) -> None:
        raise NotImplementedError
