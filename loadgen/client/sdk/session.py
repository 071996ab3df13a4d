"""A session whose calls are made by the official client. Each call is an asyncio task; one more holds the session."""

import asyncio
from contextvars import Context
from typing import Any

import mcp_types as types
from mcp import ClientSession
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from loadgen.client.dialects import Dialects
from loadgen.client.sdk.faults import call_failure, failure_of, rejection, unread_message
from loadgen.client.sdk.host import STATELESS_SERVER, AnyRequest, new_client, result_type
from loadgen.client.sdk.link import FLIGHT, Flight, Link
from loadgen.client.sdk.loop import Milestone, process_loop
from loadgen.client.sdk.taps import Inbound, Incoming, Outbound
from loadgen.client.session import Call, Session
from loadgen.metrics.meter import Count, Meter
from loadgen.plan.model import Target
from loadgen.protocol.dialect import STATELESS_REVISION, meta_for, params_in
from loadgen.protocol.failure import Failure, Kind, excerpt, unencodable
from loadgen.protocol.messages import UNENCODABLE, encode, encode_exactly, id_of_broken_reply
from loadgen.protocol.request import Json, Request

_GRACE_S = 1.0
_GOODBYE_S = 6.0


class SdkSession(Session):
    _client: ClientSession

    def __init__(self, target: Target, meter: Meter, link: Link, dialects: Dialects) -> None:
        super().__init__(target, meter)
        self._link = link
        self._dialects = dialects
        self._loop = process_loop()
        self._flights: dict[Call, Flight] = {}
        self._unanswered: dict[object, Flight] = {}
        """By the id that the SDK gave them."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._holder: asyncio.Task[None] | None = None
        self._connected = Milestone("event stream with an endpoint")
        self._ending = False

    def connect(self) -> None:
        """Blocks. Raises Failure."""
        self._link.open(self)
        self._holder = self._loop.spawn(self._hold())
        self._connected.wait(self.target.open_timeout)

    def speak(self, revision: str) -> None:
        """The SDK's own `initialize` can ask only for its latest revision, so it is told how ours ended."""
        self.revision = revision
        if revision == STATELESS_REVISION:
            self._client.adopt(STATELESS_SERVER)
        elif revision:
            self._client.adopt(types.InitializeResult.model_validate(self.server))

    def say_initialized(self) -> None:
        self._track(self._loop.spawn(self._say_initialized()))
        self._link.await_handshake()

    async def _say_initialized(self) -> None:
        await self._client.send_notification(types.InitializedNotification())

    async def _hold(self) -> None:
        failure = Failure(Kind.SESSION_LOST, "the server ended its event stream")
        try:
            async with self._link.streams() as (read, write):
                inbound, outbound = Inbound(read, self._hear, self._let_go), Outbound(write, self._admit)
                async with new_client(inbound, outbound, self.target.answers) as self._client:
                    self._connected.settle()
                    await asyncio.Event().wait()
        except Exception as error:
            failure = failure_of(error, self.target.max_message)
        finally:
            self._ending = True
            self.lose(failure)

    def _let_go(self) -> None:
        # Only once: a second cancellation would cut the SDK's goodbye short.
        if self._holder and not self._ending:
            self._ending = True
            self._holder.cancel()

    def start(self, call: Call) -> None:
        call.holder = self
        flight = self._flights[call] = Flight(call)
        flight.task = self._loop.spawn(self._fly(call, flight))

    async def _fly(self, call: Call, flight: Flight) -> None:
        FLIGHT.set(flight)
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
            if not (isinstance(error, ValidationError) and _is_task(request, flight.result)):
                failure = call_failure(error, flight, self.target.max_message)
        finally:
            self._unanswered.pop(flight.id, None)
        if failure and self._ending and not self.lost:
            return  # `lose` follows, with the real reason.
        if self._flights.get(call) is flight:
            del self._flights[call]
            if failure:
                self._dialects.heed(self, request, failure)
                call.done(call, self.lost or failure)
            else:
                self.conclude(call, flight.result)

    def withdraw(self, call: Call) -> None:
        """The SDK answers a task's cancellation as the revision requires."""
        if flight := self._flights.pop(call, None):
            self._unanswered.pop(flight.id, None)
            self._track(flight.task)
            self._loop.soon(flight.cancel)

    def _track(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        self._loop.nudge()

    def _admit(self, item: SessionMessage) -> bool:
        if isinstance(item.message, types.JSONRPCRequest) and (flight := FLIGHT.get()):
            flight.id = flight.call.id = int(item.message.id)
            self._unanswered[flight.id] = flight
            # The SDK declares one set of capabilities for the whole session.
            if (params := item.message.params) and "_meta" in params:
                params["_meta"] = meta_for(flight.call.request, params["_meta"])
        elif isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
            self.question_answered()
        return not self.lost

    def _hear(self, item: Incoming, context: Context | None) -> Incoming:
        if isinstance(item, Exception):
            return self._hear_unreadable(item) if isinstance(item, ValidationError) else item
        message = item.message
        if isinstance(message, types.JSONRPCResponse):
            if flight := self._unanswered.pop(coerce_request_id(message.id), None):
                flight.result = message.result
                return item
            self.meter.count(Count.STRAY_REPLIES)
            if context and (flight := context.get(FLIGHT)) and flight.id in self._unanswered:
                wrong = excerpt(message.model_dump_json().encode())
                return _in_place_of_answer(flight, Failure(Kind.MALFORMED, f"not an answer to this request: {wrong}"))
        elif isinstance(message, types.JSONRPCRequest):
            if not self.admit_question(len(message.model_dump_json())):
                return ValueError("more requests than we can answer")
        elif isinstance(message, types.JSONRPCNotification):
            return self._hear_notification(message.method, message.params or {}) or item
        return item

    def _hear_notification(self, method: str, params: Json) -> Incoming | None:
        if method == "notifications/progress":
            token = _as_id(params.get("progressToken"))
            if call := flight.call if (flight := self._unanswered.get(token)) else self.followed.get(token):
                self.note_progress(call)
        elif method == "notifications/subscriptions/acknowledged" and self.subscription:
            self.subscription.acknowledge(params)
        elif method == "notifications/cancelled":
            flight = self._unanswered.get(_as_id(params.get("requestId")))
            if flight and flight.call.request.method == "subscriptions/listen":
                return _in_place_of_answer(flight, Failure(Kind.NO_REPLY, "the server ended the subscription"))
        else:
            self.note_change(method)
        return None

    def _hear_unreadable(self, error: ValidationError) -> Incoming:
        """The SDK drops such a message, which would leave its call to time out."""
        message = unread_message(error)
        for part in message if isinstance(message, list) else [message]:
            is_reply = isinstance(part, dict) and "method" not in part
            if is_reply and (flight := self._unanswered.get(_as_id(part.get("id")))):
                return _in_place_of_answer(flight, rejection(error, message))
        if isinstance(message, str) and (flight := self._unanswered.get(id_of_broken_reply(message.encode()))):
            return _in_place_of_answer(flight, rejection(error, message))
        self.note_noise(message.encode() if isinstance(message, str) else encode(message))
        return error

    def open_stream(self) -> None:
        self._link.listen()

    def fail_all(self, failure: Failure) -> None:
        self._connected.settle(failure)
        for call in list(self._flights):
            if call in self._flights:
                self.withdraw(call)
                call.done(call, failure)

    def close(self, *, politely: bool = True) -> None:
        self.on_lost = None
        try:
            self.errands.join(_GRACE_S)
            self._loop.join(self._tasks, _GRACE_S)
            self.lose(Failure(Kind.CANCELLED, "the session was closed"))
            self.errands.kill()
            if not politely:
                self._link.fall_silent()
            self._loop.soon(self._let_go)
            self._loop.join({self._holder} if self._holder else set(), _GOODBYE_S)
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


def _as_id(named: object) -> Any:
    return coerce_request_id(named) if isinstance(named, int | str) else None


def _is_task(request: Request, result: Json) -> bool:
    return result.get("resultType") == "task" or (request.task and "task" in result)


def _in_place_of_answer(flight: Flight, failure: Failure) -> SessionMessage:
    flight.trouble = failure
    error = types.ErrorData(code=types.INTERNAL_ERROR, message=failure.kind)
    return SessionMessage(types.JSONRPCError(jsonrpc="2.0", id=flight.id, error=error))
