"""The two streams between the SDK's session and its transport, with a look at each message that passes."""

from collections.abc import Callable
from contextvars import Context
from typing import Any, Self

from mcp.shared.message import SessionMessage

type Incoming = SessionMessage | Exception


class _Wrapper:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


class Inbound(_Wrapper):
    def __init__(
        self, stream: Any, on_message: Callable[[Incoming, Context | None], Incoming], on_end: Callable[[], None]
    ) -> None:
        """The SDK gets what `on_message` returns. `on_end` comes before the SDK fails the calls that it holds."""
        super().__init__(stream)
        self.last_context: Context | None = None
        self._on_message = on_message
        self._on_end = on_end

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Incoming:
        item = await anext(self._stream)
        self.last_context = getattr(self._stream, "last_context", None)
        return self._on_message(item, self.last_context)

    receive = __anext__

    async def aclose(self) -> None:
        self._on_end()
        await self._stream.aclose()


class Outbound(_Wrapper):
    def __init__(self, stream: Any, may_send: Callable[[SessionMessage], bool]) -> None:
        super().__init__(stream)
        self._may_send = may_send

    async def send(self, item: SessionMessage) -> None:
        if self._may_send(item):
            await self._stream.send(item)
