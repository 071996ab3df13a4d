"""A session whose calls are made by the official client. Each call is an asyncio task; one more holds the session."""

import asyncio
from contextvars import Context

import mcp_types as types
from mcp import ClientSession
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from loadgen.client.encoders import RequestEncoders
from loadgen.client.rounds import finish
from loadgen.client.sdk.errors import call_failure, failure_of, rejection, unread_message
from loadgen.client.sdk.http import HttpLink
from loadgen.client.sdk.link import CURRENT_CALL, SdkCall, Undelivered
from loadgen.client.sdk.loop import process_loop
from loadgen.client.sdk.setup import STATELESS_SERVER, AnyRequest, new_client, result_type
from loadgen.client.sdk.stdio import StdioLink
from loadgen.client.sdk.streams import Incoming, ObservedStreams
from loadgen.client.session import CLOSE_GRACE_S, Call, Session
from loadgen.metrics.meter import Count, Meter
from loadgen.plan.model import Target
from loadgen.protocol.failure import Failure, Kind, excerpt, unencodable
from loadgen.protocol.messages import UNENCODABLE, as_request_id, encode, encode_exactly, id_of_broken_reply, member
from loadgen.protocol.request import Json, Request
from loadgen.protocol.revision import STATELESS_REVISION, meta_for, params_in
from loadgen.transport.base import Promise
from loadgen.transport.http.client import HttpClient
from loadgen.transport.stdio.transport import StdioTransport

_DELETE_GRACE_S = 6.0


class SdkSession(Session):
    _client: ClientSession

    def __init__(
        self,
        target: Target,
        meter: Meter,
        carrier: HttpClient | StdioTransport,
        encoders: RequestEncoders,
        legacy: bool,
    ) -> None:
        super().__init__(target, meter)
        self._link = (
            StdioLink(carrier)
            if isinstance(carrier, StdioTransport)
            else HttpLink(carrier, encoders.mirrored, legacy=legacy)
        )
        self._encoders = encoders
        self._loop = process_loop()
        self._sdk_calls: dict[Call, SdkCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._holder: asyncio.Task[None] | None = None
        self._connected = Promise("event stream with an endpoint")
        self._ending = False

    def connect(self) -> None:
        self._link.open(self)
        self._holder = self._loop.spawn(self._hold())
        self._connected.wait(self.target.open_timeout)

    def use_revision(self, revision: str) -> None:
        """The SDK's own `initialize` can ask only for its latest revision, so it is told how ours ended."""
        self.revision = revision
        if revision == STATELESS_REVISION:
            self._client.adopt(STATELESS_SERVER)
        elif revision:
            self._client.adopt(types.InitializeResult.model_validate(self.server))

    def send_initialized(self) -> None:
        self._track(self._loop.spawn(self._client.send_notification(types.InitializedNotification())))
        self._link.await_handshake()

    async def _hold(self) -> None:
        failure = Failure(Kind.SESSION_LOST, "the server ended its event stream")
        try:
            async with self._link.streams() as pair:
                streams = ObservedStreams(pair, self._on_message, self._on_outgoing, self._stop_holding)
                async with new_client(streams, self.target.answers) as self._client:
                    self._connected.settle()
                    await asyncio.Event().wait()
        except Exception as error:
            failure = failure_of(error, self.target.max_message)
        finally:
            self._ending = True
            self.lose(failure)

    def _stop_holding(self) -> None:
        # Only once: a second cancellation would interrupt the SDK's DELETE.
        if self._holder and not self._ending:
            self._ending = True
            self._holder.cancel()

    def start(self, call: Call) -> None:
        call.holder, call.id = self, 0
        sdk_call = self._sdk_calls[call] = SdkCall(call)
        sdk_call.task = self._loop.spawn(self._send(call, sdk_call))

    async def _send(self, call: Call, sdk_call: SdkCall) -> None:
        CURRENT_CALL.set(sdk_call)
        request, failure = call.request, None
        try:
            _check_encodable(request)
            await self._client.send_request(
                AnyRequest(method=request.method, params=params_in(self.revision, request)),
                result_type(request.method),
                progress_callback=_ask_for_progress if request.progress else None,
            )
        except Exception as error:
            # The SDK has no type for a task's handle.
            if not (isinstance(error, ValidationError) and _is_task(request, sdk_call.result)):
                failure = call_failure(error, sdk_call, self.target.max_message)
        if failure and self._ending and not self.lost:
            return  # `lose` follows, with the real reason.
        if self._sdk_calls.get(call) is sdk_call:
            del self._sdk_calls[call]
            self.pending.pop(call.id, None)
            if failure:
                self._encoders.fail(self, call, self.lost or failure)
            else:
                finish(self, call, sdk_call.result)

    def cancel_request(self, call: Call) -> None:
        """The SDK answers a task's cancellation as the revision requires."""
        if sdk_call := self._sdk_calls.pop(call, None):
            self.pending.pop(call.id, None)
            self._track(sdk_call.task)
            self._loop.soon(sdk_call.cancel)

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._loop.wake()

    def _on_outgoing(self, item: SessionMessage) -> bool:
        if isinstance(item.message, types.JSONRPCRequest) and (sdk_call := CURRENT_CALL.get()):
            sdk_call.call.id = int(item.message.id)
            self.pending[sdk_call.call.id] = sdk_call.call
            # The SDK declares one set of capabilities for the whole session.
            if (params := item.message.params) and "_meta" in params:
                params["_meta"] = meta_for(sdk_call.call.request, params["_meta"])
        elif isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            self.server_request_answered()
        return not self.lost

    def _awaiting(self, request_id: object) -> SdkCall | None:
        call = self.pending.get(as_request_id(request_id))
        return self._sdk_calls.get(call) if call else None

    def _on_message(self, item: Incoming, context: Context | None) -> Incoming:
        if isinstance(item, Undelivered) and item.failure.kind != Kind.CONNECTION_LOST:
            # We broke off a legacy SSE stream. The SDK would go on to say only that it ended.
            self.lose(item.failure)
        if isinstance(item, Exception):
            return self._on_broken_message(item) if isinstance(item, ValidationError) else item
        message = item.message
        if isinstance(message, types.JSONRPCResponse):
            if sdk_call := self._awaiting(message.id):
                del self.pending[sdk_call.call.id]
                sdk_call.result = message.result
                return item
            self.meter.count(Count.STRAY_REPLIES)
            if context and (sdk_call := context.get(CURRENT_CALL)) and sdk_call.call.id in self.pending:
                wrong = excerpt(message.model_dump_json().encode())
                return _in_place_of_answer(sdk_call, Failure(Kind.MALFORMED, f"not an answer to this request: {wrong}"))
        elif isinstance(message, types.JSONRPCNotification):
            self.on_notification(message.method, message.params)
        elif isinstance(message, types.JSONRPCRequest) and not self.accept_server_request(
            len(message.model_dump_json())
        ):
            return ValueError("more requests than we can answer")
        return item

    def _on_broken_message(self, error: ValidationError) -> Incoming:
        """The SDK drops such a message, which would leave its call to time out."""
        message = unread_message(error)
        data = message.encode() if isinstance(message, str) else encode(message)
        parts = message if isinstance(message, list) else [message]
        ids = [member(part, "id") for part in parts if member(part, "method") is None]
        if sdk_call := next(filter(None, map(self._awaiting, [*ids, id_of_broken_reply(data)])), None):
            return _in_place_of_answer(sdk_call, rejection(error, message))
        self.note_noise(data)
        return error

    def open_get_stream(self) -> None:
        self._link.listen()

    def fail_all(self, failure: Failure) -> None:
        self._connected.settle(failure)
        for call in list(self._sdk_calls):
            if call in self._sdk_calls:
                self.cancel_request(call)
                call.done(call, failure)

    def close(self, *, politely: bool = True) -> None:
        self.on_lost = None
        try:
            # Cancellations go out by the SDK's tasks, and nothing is sent once the session counts as lost.
            self.background.join(CLOSE_GRACE_S)
            self._loop.join(self._tasks, CLOSE_GRACE_S)
            self.background.kill()
            super().close()
            if not politely:
                self._link.stop_sending()
            self._loop.soon(self._stop_holding)
            self._loop.join({self._holder} if self._holder else set(), _DELETE_GRACE_S)
        finally:
            self._link.close(politely=politely)


def _check_encodable(request: Request) -> None:
    """The SDK would find out only in its writing task, and end the session."""
    try:
        encode_exactly(request.params)
    except UNENCODABLE as error:
        raise unencodable(request.method, error) from None


async def _ask_for_progress(progress: float, total: float | None, message: str | None) -> None:
    """Its presence makes the SDK ask. Progress is counted on arrival, since this may run after the call has ended."""


def _is_task(request: Request, result: Json) -> bool:
    return result.get("resultType") == "task" or (request.task and "task" in result)


def _in_place_of_answer(sdk_call: SdkCall, failure: Failure) -> SessionMessage:
    sdk_call.failure = failure
    error = types.ErrorData(code=types.INTERNAL_ERROR, message=failure.kind)
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=sdk_call.call.id, error=error))
