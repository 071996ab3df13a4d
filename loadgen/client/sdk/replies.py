"""HTTP replies on their way up to the SDK: bounded in size, and with the reason kept when they break off."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable

import httpcore2
import httpx2

from loadgen.client.sdk.link import FLIGHT, Undelivered
from loadgen.protocol.failure import Failure, Kind, too_large

BROKEN = (Failure, httpcore2.ProtocolError)


def broken(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, httpcore2.LocalProtocolError):
        # Its text quotes the header.
        return Failure(Kind.MALFORMED, "the official client refuses to send one of the request's headers")
    if any(words in str(error) for words in ("disconnected", "closed connection", "ConnectionClosed")):
        return Failure(Kind.CONNECTION_LOST, "the server closed the connection before its reply ended")
    return Failure(Kind.MALFORMED, f"not HTTP: {error}")


class Body(httpx2.AsyncByteStream):
    def __init__(self, reply: httpcore2.Response) -> None:
        self.on_close: Callable[[], None] | None = None
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        pieces = self._reply.aiter_stream()
        try:
            async for piece in pieces:
                yield piece
        except BROKEN as error:
            failure = broken(error)
            # In an event stream the SDK swallows the exception, and says only that the stream ended.
            if flight := FLIGHT.get():
                flight.trouble = failure
            raise Undelivered(failure) from None
        finally:
            await pieces.aclose()  # type: ignore[attr-defined]

    async def aclose(self) -> None:
        if self.on_close:
            self.on_close()
        await self._reply.aclose()


class Document(httpx2.Response):
    """The SDK limits the size of an event, but not of a JSON reply."""

    limit: int

    async def aiter_bytes(self, chunk_size: int | None = None) -> AsyncGenerator[bytes, None]:
        size = 0
        pieces = super().aiter_bytes(chunk_size)
        try:
            async for piece in pieces:
                size += len(piece)
                if size > self.limit:
                    raise Undelivered(too_large(self.limit))
                yield piece
        except httpx2.DecodingError as error:
            raise Undelivered(Failure(Kind.MALFORMED, f"a reply that cannot be decompressed: {error}")) from None
        finally:
            await pieces.aclose()
