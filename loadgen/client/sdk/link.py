"""What a session and the way to its server ask of each other."""

import asyncio
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from time import perf_counter
from typing import Any, Protocol

import anyio
from mcp.shared._per_request_error import PerRequestError

from loadgen.client.session import Call
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json


class Flight:
    """One request's way through the SDK, with what we saw of it that the SDK does not pass on."""

    __slots__ = ("began", "call", "id", "posting", "result", "resumes", "task", "trouble")

    task: asyncio.Task[None]

    def __init__(self, call: Call) -> None:
        self.call = call
        self.began = perf_counter()
        self.id: int = 0
        self.result: Json = {}
        """As the server wrote it."""
        self.trouble: Failure | None = None
        self.resumes = 0
        self.posting: anyio.CancelScope | None = None

    def cancel(self) -> None:
        self.task.cancel()
        if self.posting:
            self.posting.cancel()


FLIGHT: ContextVar[Flight | None] = ContextVar("flight", default=None)
"""The SDK carries a sender's context to the task that makes its HTTP request, and back with the reply."""


class Undelivered(PerRequestError):
    """The one kind of exception that the SDK hands to the caller unchanged, and survives."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.kind)
        self.failure = failure


class Owner(Protocol):
    def lose(self, failure: Failure) -> None: ...

    def skip(self, data: bytes) -> None: ...


class Link(Protocol):
    def open(self, owner: Owner) -> None:
        """Blocks. Raises Failure."""

    def streams(self) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        """The pair that a `ClientSession` reads and writes."""

    def await_handshake(self) -> None:
        """Block until the server has accepted `notifications/initialized`. Raises Failure."""

    def listen(self) -> None:
        """Hold open the stream for messages that belong to no call. Blocks. Raises Failure."""

    def fall_silent(self) -> None:
        """Send nothing more, not even a goodbye."""

    def close(self, *, politely: bool) -> None:
        """Blocks for a bounded time."""
