"""Our own client: JSON-RPC over any transport, in both eras."""

from contextlib import suppress

import gevent
from gevent.lock import Semaphore
from msgspec.structs import replace

from loadgen.client.answers import answer
from loadgen.client.dialects import Dialects
from loadgen.client.session import Call, Session
from loadgen.metrics.meter import Count, Meter
from loadgen.plan.model import Target
from loadgen.protocol.dialect import (
    notification,
    response,
)
from loadgen.protocol.failure import Failure, Kind, excerpt, unencodable
from loadgen.protocol.messages import (
    METHOD_NOT_FOUND,
    UNDECODABLE,
    UNENCODABLE,
    Message,
    decode,
    decode_leniently,
    error_failure,
    id_of_broken_reply,
)
from loadgen.transport.base import Transport

_NEVER_CANCELLED = ("initialize", "server/discover")
_MAX_ERRANDS = 4096
# Each takes a connection over HTTP, and a flood of pings must not make us open thousands.
_MAX_TELLING = 64
_ERRANDS_GRACE_S = 1.0


class FastSession(Session):
    def __init__(
        self,
        target: Target,
        meter: Meter,
        transport: Transport,
        dialects: Dialects,
        stand_in_headers: dict[str, str],
    ) -> None:
        super().__init__(target, meter)
        self.transport = transport
        self._dialects = dialects
        self._dialect = dialects.of("")
        self._stand_in_headers = stand_in_headers
        self._pending: dict[int, Call] = {}
        self._telling = Semaphore(_MAX_TELLING)
        self._last_id = 0
        self._overdue_probe: int | None = None
        self.late_discovery: object = None
        """The result of a discovery that had been given up on."""

    def speak(self, revision: str) -> None:
        self.revision = revision
        self._dialect = self._dialects.of(revision, self)
        self.transport.speak(revision)

    def say_initialized(self) -> None:
        self.transport.tell(notification("notifications/initialized"))

    def start(self, call: Call) -> None:
        call.id = self._last_id = request_id = self._last_id + 1
        call.holder = self
        self._pending[request_id] = call
        request = call.request
        if self._stand_in_headers and request.headers is None:
            request = replace(request, headers=self._stand_in_headers, wire=None)
        wire = request.wire
        try:
            if request.progress:
                wire = self._dialect.write(request, request_id)
            elif wire is None or wire[0] is not self._dialect:
                wire = request.wire = self._dialect.write(request)
        except UNENCODABLE as error:
            # The caller does not expect to hear of the end before this has returned.
            gevent.get_hub().loop.run_callback(self.fail, request_id, unencodable(request.method, error))
            return
        self.transport.send(request_id, b'{"jsonrpc":"2.0","id":%d,%b' % (request_id, wire[1]), wire[2])

    def withdraw(self, call: Call) -> None:
        if self._pending.pop(call.id, None) is None:
            return
        self.transport.abandon(call.id)
        if call.request.method == "server/discover":
            self._overdue_probe = call.id
        # In the stateless era a hang-up is the cancellation; in the other it is not.
        hung_up = self._dialect.stateless and self.transport.hangs_up_to_cancel
        if not hung_up and call.request.method not in _NEVER_CANCELLED:
            self._say_cancelled(call)

    def receive(self, data: bytes, asked_by: int | None) -> bool:
        try:
            message = decode(data)
        except UNDECODABLE:
            try:
                message = decode_leniently(data)
            except UNDECODABLE as error:
                return self._take_broken(data, asked_by, error)
        if type(message) is list:
            return any([self._take(each, data, asked_by) for each in message])  # noqa: C419 - all must be taken
        return self._take(message, data, asked_by)  # type: ignore[arg-type]

    def _take_broken(self, data: bytes, asked_by: int | None, error: Exception) -> bool:
        request_id = asked_by or id_of_broken_reply(data)
        if request_id not in self._pending:
            self.note_noise(data)
            return False
        self.fail(request_id, Failure(Kind.MALFORMED, f"not JSON-RPC ({error}): {excerpt(data)}"))
        return True

    def _take(self, message: Message, data: bytes, asked_by: int | None) -> bool:
        # The server's own requests have ids too, which may equal ours.
        if message.method is not None:
            self._hear(message, len(data))
            return False
        request_id = message.id
        if type(request_id) is not int:
            request_id = self._odd_id(message, data, asked_by)
        if (asked_by is not None and request_id != asked_by) or (call := self._pending.pop(request_id, None)) is None:
            if request_id == self._overdue_probe:
                self.late_discovery = message.result
            elif message.id is not None:
                self.meter.count(Count.STRAY_REPLIES)
            return False
        if message.error is not None:
            self._end_badly(call, error_failure(message.error))
        elif type(message.result) is dict and message.jsonrpc == "2.0":
            self.conclude(call, message.result)
        else:
            call.done(call, Failure(Kind.MALFORMED, f"not a JSON-RPC 2.0 result: {excerpt(data)}"))
        return True

    def _odd_id(self, message: Message, data: bytes, asked_by: int | None) -> int:
        """The request that a reply is for when its id is not an integer; 0 for none."""
        odd = message.id
        if request_id := _quoted_id(odd):
            self.meter.notice("id-type", 'The server answers id 1 as "1". We match it, but a strict client may not.')
            return request_id
        if asked_by is not None and message.error is not None:
            return asked_by
        if asked_by is None and odd is None:
            self.note_noise(data)
        return 0

    def _hear(self, message: Message, size: int) -> None:
        method = str(message.method)
        if message.id is not None:
            if self.admit_question(size):
                self.errands.spawn(self._answer, message)
        elif method == "notifications/progress":
            if call := self._call_named(message, "progressToken"):
                self.note_progress(call)
        elif method == "notifications/subscriptions/acknowledged":
            if self.subscription:
                self.subscription.acknowledge(message.params)
        elif method == "notifications/cancelled":
            if (call := self._call_named(message, "requestId")) and call.request.method == "subscriptions/listen":
                self.transport.abandon(call.id)
                self.fail(call.id, Failure(Kind.NO_REPLY, "the server ended the subscription"))
        else:
            self.note_change(method)

    def _call_named(self, message: Message, key: str) -> Call | None:
        named = message.params.get(key) if isinstance(message.params, dict) else None
        request_id = named if type(named) is int else _quoted_id(named)
        return self._pending.get(request_id) or self.followed.get(request_id)

    def _answer(self, question: Message) -> None:
        result = answer(self.target.answers, question.method, question.params)
        refusal = {"code": METHOD_NOT_FOUND, "message": "The plan has no answer to this (target.answers)"}
        self._tell(response(question.id, {"error": refusal} if result is None else {"result": result}))
        self.question_answered()

    def _tell(self, body: bytes) -> None:
        # If it is not delivered, the call that it concerns shows that.
        with suppress(Failure), self._telling:
            self.transport.tell(body)

    def _say_cancelled(self, call: Call) -> None:
        if not self.lost and len(self.errands) < _MAX_ERRANDS:
            self.errands.spawn(self._tell, notification("notifications/cancelled", {"requestId": call.id}))

    def open_stream(self) -> None:
        self.transport.listen()

    def fail(self, request_id: int, failure: Failure) -> None:
        if call := self._pending.pop(request_id, None):
            self._end_badly(call, failure)

    def _end_badly(self, call: Call, failure: Failure) -> None:
        self._dialects.heed(self, call.request, failure)
        call.done(call, failure)

    def fail_all(self, failure: Failure) -> None:
        for request_id in list(self._pending):
            self.fail(request_id, failure)

    def close(self, *, politely: bool = True) -> None:
        self.on_lost = None
        try:
            self.errands.join(_ERRANDS_GRACE_S)
            self.lose(Failure(Kind.CANCELLED, "the session was closed"))
            self.errands.kill()
        finally:
            self.transport.close(politely=politely)


def _quoted_id(value: object) -> int:
    """The id that came back as a string; 0 for anything else."""
    return int(value) if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20 else 0
