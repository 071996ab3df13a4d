"""HTTP replies on their way up to the SDK: bounded in size, and with the reason kept when they break off."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable

import httpcore2
import httpx2

from loadgen.client.sdk.link import CURRENT_CALL, Undelivered
from loadgen.protocol.failure import Failure, Kind, too_large
from loadgen.transport.budget import Allocation

BROKEN = (Failure, httpcore2.ProtocolError, httpx2.DecodingError)
# More is likely to be waiting behind such a piece, and the other calls go first.
_LARGE_PIECE_BYTES = 32 << 10
_EVENT_ENDS = (b"\n\n", b"\n\r", b"\r\r")


def broken(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, httpx2.DecodingError):
        return Failure(Kind.MALFORMED, f"a reply that cannot be decompressed: {error}")
    if isinstance(error, httpcore2.LocalProtocolError):
        # Its text quotes the header.
        return Failure(Kind.MALFORMED, "the official client refuses to send one of the request's headers")
    if any(words in str(error) for words in ("disconnected", "closed connection", "ConnectionClosed")):
        return Failure(Kind.CONNECTION_LOST, "the server closed the connection before its reply ended")
    if "too long" in str(error):
        return Failure(Kind.TOO_LARGE, "the reply's headers are too long for the official client")
    return Failure(Kind.MALFORMED, "the official client cannot read the reply as HTTP")


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reply: httpcore2.Response) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.aiter_stream()

    async def aclose(self) -> None:
        await self._reply.aclose()


class BoundedResponse(httpx2.Response):
    def __init__(self, reply: httpcore2.Response, headers: list[tuple[bytes, bytes]], max_message: int) -> None:
        self.on_close: Callable[[], None] = lambda: None
        super().__init__(reply.status, headers=headers, stream=_Body(reply))
        self.media_type = self.headers.get("content-type", "").lower()
        self.is_events = reply.status < 300 and self.media_type.startswith("text/event-stream")
        self._max_message = max_message
        self._allocation = Allocation(max_message, reply.extensions["network_stream"].give_up)

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes]:
        held, tail = 0, b""
        pieces = super().aiter_bytes(chunk_size)
        try:
            async for piece in pieces:
                held += len(piece)
                if self.is_events:
                    # A blank line may straddle two pieces.
                    recent = tail + piece
                    tail = recent[-2:]
                    if (end := max(map(recent.rfind, _EVENT_ENDS))) >= 0:
                        held = len(recent) - end
                elif held > self._max_message:
                    # The SDK limits the size of an event, but not of a JSON reply.
                    raise too_large(self._max_message)
                self._allocation.resize(held)
                yield piece
                if len(piece) >= _LARGE_PIECE_BYTES:
                    await asyncio.sleep(0)
            self._allocation.resize(0)
        except BROKEN as error:
            failure = broken(error).with_traceback(None)
            # In an event stream the SDK swallows the exception, and says only that the stream ended.
            if sdk_call := CURRENT_CALL.get():
                sdk_call.failure = failure
            raise Undelivered(failure) from None
        finally:
            self._allocation.release()
            await pieces.aclose()

    async def aclose(self) -> None:
        self._allocation.release()
        if not self.is_closed:
            self.on_close()
        await super().aclose()
