"""Our own client: JSON-RPC over any transport, in both eras. A call leaves by `start`, and returns by `receive`."""

from contextlib import suppress

import gevent
from gevent.lock import Semaphore
from msgspec.structs import replace

from loadgen.client.answers import answer
from loadgen.client.encoders import RequestEncoders
from loadgen.client.rounds import finish
from loadgen.client.session import Call, Session
from loadgen.metrics.meter import Count, Meter
from loadgen.plan.model import Target
from loadgen.protocol import messages
from loadgen.protocol.failure import Failure, Kind, excerpt, unencodable
from loadgen.protocol.messages import UNDECODABLE, UNENCODABLE, Message, decode
from loadgen.protocol.revision import notification, response
from loadgen.transport.base import Transport

_NEVER_CANCELLED = ("initialize", "server/discover")
_MAX_QUEUED_CANCELLATIONS = 4096
# Each takes a connection over HTTP, and a flood of pings must not make us open thousands.
_MAX_BACKGROUND_SENDS = 64


class FastSession(Session):
    def __init__(
        self,
        target: Target,
        meter: Meter,
        transport: Transport,
        encoders: RequestEncoders,
        session_headers: dict[str, str],
    ) -> None:
        super().__init__(target, meter)
        self.transport = transport
        self.late_discovery: object = None
        """The result of a discovery that had timed out."""
        self._encoders = encoders
        self._encoder = encoders.of("")
        self._session_headers = session_headers
        self._background_sends = Semaphore(_MAX_BACKGROUND_SENDS)
        self._last_id = 0
        self._timed_out_discovery: int | None = None

    def start(self, call: Call) -> None:
        call.id = self._last_id = request_id = self._last_id + 1
        call.holder = self
        self.pending[request_id] = call
        request = call.request
        if self._session_headers and request.headers is None:
            request = replace(request, headers=self._session_headers, wire=None)
        wire = request.wire
        try:
            if request.progress:
                wire = self._encoder.encode(request, request_id)
            elif wire is None or wire.cache_key is not self._encoder.cache_key:
                wire = request.wire = self._encoder.encode(request)
            self.transport.send(request_id, b'{"jsonrpc":"2.0","id":%d,%b' % (request_id, wire.after_id), wire)
        except UNENCODABLE as error:
            self.transport.abandon(request_id)
            # The caller does not expect `done` before this has returned.
            gevent.get_hub().loop.run_callback(self.fail, request_id, unencodable(request.method, error))

    def receive(self, data: bytes, asked_by: int | None) -> bool:
        try:
            message = decode(data)
        except UNDECODABLE:
            try:
                message = messages.decode_leniently(data)
            except UNDECODABLE as error:
                return self._on_broken_message(data, asked_by, error)
        if isinstance(message, list):
            return True in [self.receive(messages.encode(each), asked_by) for each in message]
        # The server's own requests have ids too, which may equal ours.
        if message.method is not None:
            if message.id is None:
                self.on_notification(str(message.method), message.params)
            elif self.accept_server_request(len(data)):
                self.background.spawn(self._answer, message)
            return False
        request_id = message.id
        if type(request_id) is not int:
            request_id = self._match_odd_id(message, data, asked_by)
        if (asked_by is not None and request_id != asked_by) or (call := self.pending.pop(request_id, None)) is None:
            if request_id == self._timed_out_discovery:
                self.late_discovery = message.result
            elif message.id is not None:
                self.meter.count(Count.STRAY_REPLIES)
            return False
        if message.error is not None:
            self._encoders.fail(self, call, messages.error_failure(message.error))
        elif type(message.result) is dict and message.jsonrpc == "2.0":
            finish(self, call, message.result)
        else:
            call.done(call, Failure(Kind.MALFORMED, f"not a JSON-RPC 2.0 result: {excerpt(data)}"))
        return True

    def _on_broken_message(self, data: bytes, asked_by: int | None, error: Exception) -> bool:
        request_id = asked_by or messages.id_of_broken_reply(data)
        if request_id not in self.pending:
            self.note_noise(data)
            return False
        self.fail(request_id, Failure(Kind.MALFORMED, f"not JSON-RPC ({error}): {excerpt(data)}"))
        return True

    def _match_odd_id(self, message: Message, data: bytes, asked_by: int | None) -> int:
        """The request that a reply is for when its id is not an integer; 0 for none."""
        if request_id := messages.as_request_id(message.id):
            self.meter.notice("id-type", 'The server answers id 1 as "1". We match it, but a strict client may not.')
            return request_id
        if asked_by is not None and message.error is not None:
            return asked_by
        if asked_by is None and message.id is None:
            self.note_noise(data)
        return 0

    def fail(self, request_id: int, failure: Failure) -> None:
        if call := self.pending.pop(request_id, None):
            self._encoders.fail(self, call, failure)

    def fail_all(self, failure: Failure) -> None:
        for request_id in list(self.pending):
            self.fail(request_id, failure)

    def cancel_request(self, call: Call) -> None:
        if self.pending.pop(call.id, None) is None:
            return
        self.transport.abandon(call.id)
        if call.request.method == "server/discover":
            self._timed_out_discovery = call.id
        # In the stateless era, closing a request's stream cancels it. In the handshake era it does not.
        cancelled = self._encoder.stateless and self.transport.has_stream_per_request
        can_send = not self.lost and len(self.background) < _MAX_QUEUED_CANCELLATIONS
        if can_send and not cancelled and call.request.method not in _NEVER_CANCELLED:
            self.background.spawn(self._notify, notification("notifications/cancelled", {"requestId": call.id}))

    def _answer(self, request: Message) -> None:
        result = answer(self.target.answers, request.method, request.params)
        refusal = {"code": messages.METHOD_NOT_FOUND, "message": "The plan has no answer to this (target.answers)"}
        self._notify(response(request.id, {"error": refusal} if result is None else {"result": result}))
        self.server_request_answered()

    def _notify(self, body: bytes) -> None:
        # If it is not delivered, the call that it concerns shows that.
        with suppress(Failure), self._background_sends:
            self.transport.notify(body)

    def connect(self) -> None:
        self.transport.open(self)

    def use_revision(self, revision: str) -> None:
        self.revision = revision
        self._encoder = self._encoders.of(revision)
        self.transport.use_revision(revision)

    def send_initialized(self) -> None:
        self.transport.notify(notification("notifications/initialized"))

    def open_get_stream(self) -> None:
        self.transport.listen()

    def close(self, *, politely: bool = True) -> None:
        try:
            super().close()
        finally:
            self.transport.close(politely=politely)
