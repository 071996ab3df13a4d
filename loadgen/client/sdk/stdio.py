"""The SDK's messages to and from a child of ours.

The SDK's own `stdio_client` is not used: it does not tell its child's id, nor end it after we are killed.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter
from pydantic import ValidationError

from loadgen.client.sdk.link import Link
from loadgen.client.sdk.loop import process_loop
from loadgen.client.session import Session
from loadgen.protocol.failure import Failure
from loadgen.transport.stdio.transport import StdioTransport


class StdioLink(Link):
    def __init__(self, pipes: StdioTransport) -> None:
        self._pipes = pipes
        self._loop = process_loop()
        self._inbox: asyncio.Queue[bytes | Failure] = asyncio.Queue()

    def open(self, session: Session) -> None:
        self._session = session
        self._pipes.open(self)

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        yield self, self

    async def send(self, item: SessionMessage) -> None:
        self._pipes.notify(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode())

    async def aclose(self) -> None:
        """The child's input is closed with the child."""

    def receive(self, data: bytes, asked_by: int | None) -> bool:
        if data.strip():
            self._put(data)
        return False

    def _put(self, item: bytes | Failure) -> None:
        self._inbox.put_nowait(item)
        self._loop.wake()

    async def __anext__(self) -> SessionMessage | Exception:
        # This yields only once the inbox is empty, and no more is read until then: so a flood cannot pile up.
        while isinstance(line := await self._inbox.get(), Failure):
            # After the calls whose answers came first.
            self._loop.soon(self._session.lose, line)
        try:
            return SessionMessage(jsonrpc_message_adapter.validate_json(line.decode(errors="replace"), by_name=False))
        except ValidationError as error:
            return error

    def fail(self, request_id: int, failure: Failure) -> None:
        """Pipes fail as a whole."""

    def skip(self, data: bytes) -> None:
        self._session.skip(data)

    def lose(self, failure: Failure) -> None:
        self._put(failure)

    def close(self, *, politely: bool) -> None:
        self._pipes.close(politely=politely)
