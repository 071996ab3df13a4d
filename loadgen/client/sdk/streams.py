"""The two streams between the SDK's session and its transport, with a look at each message that passes."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, Self

from mcp.shared.message import SessionMessage

type Incoming = SessionMessage | Exception


class ObservedStreams:
    """The SDK is given it as both. It reads what `on_message` returns, and its writes go only if `may_send`."""

    def __init__(
        self,
        pair: tuple[Any, Any],
        on_message: Callable[[Incoming, Context | None], Incoming],
        may_send: Callable[[SessionMessage], bool],
        on_end: Callable[[], None],
    ) -> None:
        """`on_end` is called before the SDK fails the calls that it holds."""
        self._read, self._write = pair
        self._on_message, self._may_send, self._on_end = on_message, may_send, on_end
        self.last_context: Context | None = None

    async def send(self, item: SessionMessage) -> None:
        if self._may_send(item):
            await self._write.send(item)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Incoming:
        item = await anext(self._read)
        self.last_context = getattr(self._read, "last_context", None)
        return self._on_message(item, self.last_context)

    receive = __anext__

    async def aclose(self) -> None:
        self._on_end()
        await self._read.aclose()
        await self._write.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
