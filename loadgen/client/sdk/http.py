"""The SDK's two HTTP transports, with our layer beneath them.

Every request passes through `handle_async_request`. There it gets the plan's headers and credentials, and there a
refusal is classed by its status, before the SDK can fold it into an error that says nothing.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import anyio
import httpcore2
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from loadgen.client.sdk.link import CURRENT_CALL, Link, SdkCall, Undelivered
from loadgen.client.sdk.loop import process_loop
from loadgen.client.sdk.network import Network
from loadgen.client.sdk.replies import BROKEN, BoundedResponse, broken
from loadgen.client.session import Session
from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.protocol.mirror import Mirrored, mirror_headers
from loadgen.protocol.revision import STATELESS_REVISION
from loadgen.transport.base import Promise
from loadgen.transport.http.client import DELETE_TIMEOUT_S, NO_ANSWER, NOT_A_STREAM, HttpClient, lost_session
from loadgen.transport.http.dialer import authority_of

# As long as httpx2 does by default.
_KEEP_IDLE_S = 5.0
_NOTABLE_WAIT_S = 0.5
_MESSAGE_KIND = "mcp.message_kind"


class HttpLink(Link, httpx2.AsyncBaseTransport):
    def __init__(self, client: HttpClient, mirrored: dict[str, list[Mirrored]], *, legacy: bool) -> None:
        """The SDK mirrors arguments only of tools that it has listed itself, so `mirrored` says which those are."""
        self._client = client
        self._mirrored = mirrored
        self._legacy = legacy
        self._origin = client.origin
        self._target = client.origin.target
        self._meter = client.origin.meter
        self._network = Network(client.origin)
        self._pool = httpcore2.AsyncConnectionPool(
            max_connections=None, keepalive_expiry=_KEEP_IDLE_S, network_backend=self._network
        )
        self._fixed_headers = client.fixed_headers({})
        self._locate = lru_cache(4)(self._new_url)
        self._handshake = Promise("reply to notifications/initialized")
        self._stream_wanted = asyncio.Event()
        self._stream_open = Promise("reply to the GET for events")
        self._has_session = False
        self._has_streamed = False
        self._stopped_sending = False

    def open(self, session: Session) -> None:
        self._session = session
        self._network.dial()

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        public = self._origin.public_url
        url = f"{public.scheme}://{authority_of(public)}{self._origin.location}"
        limit = self._target.max_message
        http = httpx2.AsyncClient(transport=self, timeout=None, trust_env=False)
        del http.headers["Accept-Encoding"]
        if self._legacy:
            transport = sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=limit)
        else:
            transport = streamable_http_client(
                url, http_client=http, max_sse_event_size=limit, keep_open_on_network_error=True
            )
        async with transport as pair:
            yield pair

    def await_handshake(self) -> None:
        self._handshake.wait(self._target.open_timeout)

    def listen(self) -> None:
        if self._legacy:
            return
        if not self._has_session:
            self._meter.notice("no-get-stream", "The official client holds no GET stream where there is no session.")
            return
        process_loop().soon(self._stream_wanted.set)
        self._client.await_get_stream(self._stream_open)

    def stop_sending(self) -> None:
        self._stopped_sending = True

    def close(self, *, politely: bool) -> None:
        self._network.close()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        sdk_call, kind = CURRENT_CALL.get(), request.extensions.get(_MESSAGE_KIND)
        try:
            if self._stopped_sending:
                raise Failure(Kind.CANCELLED)
            if request.method == "GET":
                return await self._get_events(request, sdk_call)
            if sdk_call and kind == "request":
                return await self._post_request(request, sdk_call)
            response = await self._exchange_in_time(request, None, anyio.CancelScope())
        except (Failure, Undelivered) as error:
            failure = error.failure if isinstance(error, Undelivered) else error
            if lost := self._as_lost_session(failure):
                self._session.lose(lost)
            elif request.method == "DELETE":
                self._client.note_failed_delete(failure)
            if kind == "initialized":
                self._handshake.settle(lost or failure)
            raise Undelivered(lost or failure) from None
        if kind == "initialized":
            self._handshake.settle()
        return response

    async def _post_request(self, request: httpx2.Request, sdk_call: SdkCall) -> httpx2.Response:
        if perf_counter() - sdk_call.began > _NOTABLE_WAIT_S:
            self._meter.notice(
                "sdk-queue",
                "Calls waited inside the official client before they were sent, and their latency includes that. In "
                "each session it posts notifications, and on legacy SSE all messages, one at a time. Add sessions.",
            )
        if self._legacy:
            sdk_call.posting = anyio.CancelScope()
            return await self._exchange_in_time(request, sdk_call, sdk_call.posting)
        response = await self._exchange(request, sdk_call)
        media_type = response.media_type
        if response.status_code == 202 or not media_type.startswith(("application/json", "text/event-stream")):
            if body := await response.aread():
                raise Failure(Kind.MALFORMED, f"a reply of type {media_type or 'unknown'}: {excerpt(body)}")
            raise Failure(Kind.NO_REPLY, NO_ANSWER)
        if sdk_call.call.request.method == "initialize":
            self._has_session = "mcp-session-id" in response.headers
        return response

    async def _exchange_in_time(
        self, request: httpx2.Request, sdk_call: SdkCall | None, scope: anyio.CancelScope
    ) -> httpx2.Response:
        """The SDK sends nothing else in the session until this returns. A call's own deadline cancels `scope`."""
        limit_s = DELETE_TIMEOUT_S if request.method == "DELETE" else self._target.open_timeout
        if not sdk_call:
            scope.deadline = anyio.current_time() + limit_s
        with scope:
            response = await self._exchange(request, sdk_call)
            await (response.aclose() if response.is_events else response.aread())
            return httpx2.Response(response.status_code)
        raise Failure(Kind.TIMEOUT, f"no HTTP reply within {limit_s:g} s")

    async def _get_events(self, request: httpx2.Request, sdk_call: SdkCall | None) -> httpx2.Response:
        if sdk_call:
            sdk_call.resumes += 1
            sdk_call.failure = None
            self._meter.count(Count.RESUMES)
            return await self._exchange(request, None)
        if not self._legacy:
            # The SDK opens this stream unasked, and the plan decides whether the server is to carry it.
            await self._stream_wanted.wait()
        try:
            response = await self._exchange(request, None)
            if not response.is_events:
                await response.aclose()
                raise Failure(Kind.MALFORMED, NOT_A_STREAM)
        except Failure as failure:
            if self._has_streamed and not self._as_lost_session(failure):
                # The SDK gives up after two failures, but always reopens a stream that merely ends.
                return httpx2.Response(200, headers={"content-type": "text/event-stream"})
            self._stream_open.settle(failure)
            if not self._legacy and not self._has_streamed:
                # A gateway may say 404 to every GET, which is no loss of the session, and not worth asking again.
                return httpx2.Response(405)
            raise
        response.on_close = partial(self._meter.count, Count.STREAMS_CLOSED)
        self._meter.count(Count.STREAMS_OPENED)
        self._has_streamed = self._origin.has_streamed = True
        self._stream_open.settle()
        return response

    async def _exchange(self, request: httpx2.Request, sdk_call: SdkCall | None) -> BoundedResponse:
        """Up to the head of a successful reply. Raises Failure."""
        url, headers = self._locate(request.url.raw_path), self._headers_for(request, sdk_call)
        try:
            reply = await self._pool.handle_async_request(
                httpcore2.Request(request.method, url, headers=headers, content=request.stream)
            )
        except BROKEN as error:
            raise broken(error) from None
        kept = []
        for name, value in reply.headers:
            if name.lower() == b"set-cookie":
                self._client.keep_cookies(value)
            else:
                kept.append((name, value))
        response = BoundedResponse(reply, kept, self._target.max_message)
        if reply.status >= 300:
            by_name = {name.lower(): value for name, value in kept}
            raise self._client.failure_of(reply.status, by_name, await response.aread())
        return response

    def _new_url(self, location: bytes) -> httpcore2.URL:
        # The dialer knows the address and does the TLS, so the pool is told of neither.
        target = self._origin.request_target(location.decode())
        return httpcore2.URL(scheme=b"http", host=b"origin", target=target)

    def _headers_for(self, request: httpx2.Request, sdk_call: SdkCall | None) -> list[tuple[bytes, bytes]]:
        client, call = self._client, sdk_call.call.request if sdk_call else None
        ours = self._fixed_headers | (call.headers if call and call.headers is not None else client.session_headers)
        if call and self._session.revision == STATELESS_REVISION:
            ours |= mirror_headers(call.method, call.params, self._mirrored)
        if client.credential.token:
            ours["Authorization"] = f"Bearer {client.credential.token}"
        pairs = [*request.headers.raw, *((name.encode(), value.strip().encode()) for name, value in ours.items())]
        pairs += [(b"Cookie", client.cookie)] if client.cookie else []
        return list({name.lower(): (name, value) for name, value in pairs}.values())

    def _as_lost_session(self, failure: Failure) -> Failure | None:
        return lost_session(failure) if self._has_session or self._legacy else None
