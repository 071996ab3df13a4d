"""The SDK's messages to and from a child of ours.

The SDK's own `stdio_client` is not used: it does not tell its child's id, nor end it after we are killed.
"""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from loadgen.client.sdk.link import Owner
from loadgen.client.sdk.loop import process_loop
from loadgen.protocol.failure import Failure
from loadgen.transport.stdio import Stdio


class StdioLink:
    def __init__(self, pipes: Stdio) -> None:
        self._pipes = pipes
        self._loop = process_loop()
        self._arrived, self._inbox = anyio.create_memory_object_stream[SessionMessage | Exception](math.inf)

    def open(self, owner: Owner) -> None:
        self._owner = owner
        self._pipes.open(self)

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        with self._arrived, self._inbox:
            yield self._inbox, self

    async def send(self, item: SessionMessage) -> None:
        self._pipes.tell(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async def aclose(self) -> None:
        """The child's input is closed with the child."""

    def receive(self, data: bytes, asked_by: int | None) -> bool:
        if data.strip():
            self._loop.soon(self._deliver, data)
        return False

    def _deliver(self, line: bytes) -> None:
        item: SessionMessage | Exception
        try:
            item = SessionMessage(jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False))
        except ValidationError as error:
            item = error
        with suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            self._arrived.send_nowait(item)

    def fail(self, request_id: int, failure: Failure) -> None:
        """Pipes fail as a whole."""

    def lose(self, failure: Failure) -> None:
        self._owner.lose(failure)

    def await_handshake(self) -> None:
        """A pipe acknowledges nothing."""

    def listen(self) -> None:
        """The child's output is always read."""

    def fall_silent(self) -> None:
        """The SDK has no goodbye for a child."""

    def close(self, *, politely: bool) -> None:
        self._pipes.close(politely=politely)
