"""What every MCP session has, whichever client carries it: its calls in flight, and what the server sends unasked."""

from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, Protocol

import gevent
from gevent.event import AsyncResult
from gevent.pool import Group
from msgspec import Struct, field

from loadgen.metrics.meter import Count, Meter, Phase
from loadgen.plan.model import Target
from loadgen.protocol.failure import EXCERPT_BYTES, Failure, Kind, excerpt
from loadgen.protocol.messages import as_request_id, member
from loadgen.protocol.request import Json, Request
from loadgen.transport.budget import Allocation

type Outcome = Json | Failure
MAX_SKIPPED = 4
CLOSE_GRACE_S = 1.0
_MAX_SERVER_REQUESTS = 4096


class Cancellable(Protocol):
    def cancel(self, call: Call) -> None:
        """Stop work on the call. Its `done` is then never called."""


class Call(Struct, eq=False):
    """A request in flight. `done` is called once, from the event loop, and must not block."""

    request: Request
    done: Callable[[Any, Outcome], None]
    sent: float = field(default_factory=perf_counter)
    one_round: bool = False
    """The first result is handed over as it is, neither followed up nor checked."""
    part_of: Call | None = None
    holder: Cancellable | None = None
    id: int = 0
    progressed: bool = False


class Session:
    def __init__(self, target: Target, meter: Meter) -> None:
        self.target = target
        self.meter = meter
        self.revision = ""
        self.server: Json = {}
        """The result of `initialize` or of discovery."""
        self.lost: Failure | None = None
        self.on_lost: Callable[[Failure], None] | None = None
        self.on_subscribed: Callable[[object], None] | None = None
        self.pending: dict[int, Call] = {}
        """By id, the calls that await a reply."""
        self.follow_ups: dict[int, tuple[Call, gevent.Greenlet[..., object]]] = {}
        """By id, the calls that have had a first result and go on. A task reports progress under that id."""
        self.background = Group()
        """Small sends that no call waits for: cancellations, and answers to the server."""
        self.skipped: deque[bytes] = deque(maxlen=MAX_SKIPPED)
        """The last of the server's output that was not MCP."""
        self.has_get_stream = False
        self._server_request_sizes: deque[int] = deque()
        self._server_requests = Allocation(target.max_message, self.lose)

    def connect(self) -> None:
        """Blocks. Raises Failure."""
        raise NotImplementedError

    def use_revision(self, revision: str) -> None:
        """Messages from now on are of this revision; "" before a handshake."""
        raise NotImplementedError

    def send_initialized(self) -> None:
        """Blocks until the server has accepted it. Raises Failure."""
        raise NotImplementedError

    def open_get_stream(self) -> None:
        """The handshake era's stream for messages of no call, where the server has one. Blocks. Raises Failure."""
        raise NotImplementedError

    def start(self, call: Call) -> None:
        raise NotImplementedError

    def cancel_request(self, call: Call) -> None:
        """Cancel a request that awaits its reply, as its revision requires."""
        raise NotImplementedError

    def fail_all(self, failure: Failure) -> None:
        raise NotImplementedError

    def round_trip(self, request: Request, timeout_s: float | None = None, *, part_of: Call | None = None) -> Json:
        """One request and its first result, outside the workload's figures. Blocks. Raises Failure."""
        if self.lost:
            raise self.lost.with_traceback(None)
        arrival: AsyncResult[Outcome] = AsyncResult()
        call = Call(request, lambda _, outcome: arrival.set(outcome), one_round=True, part_of=part_of)
        self.start(call)
        try:
            outcome = arrival.wait(timeout_s)
        finally:
            if not arrival.ready():
                self.cancel(call)
        if outcome is None:
            raise Failure(Kind.TIMEOUT, f"no answer to {request.method} within {timeout_s:g} s")
        if isinstance(outcome, Failure):
            raise outcome
        return outcome

    def cancel(self, call: Call) -> None:
        if call.id in self.follow_ups and self.follow_ups[call.id][0] is call:
            _, greenlet = self.follow_ups.pop(call.id)
            # So that closing the session waits for it to cancel its task.
            self.background.add(greenlet)
            greenlet.kill(block=False)
        else:
            self.cancel_request(call)

    def lose(self, failure: Failure) -> None:
        if self.lost:
            return
        self.lost = failure
        self._server_requests.release()
        # The owner hears first: a failed call may start another at once, which must go to the next session.
        if self.on_lost:
            self.on_lost(failure)
        self.fail_all(failure)

    def close(self, *, politely: bool = True) -> None:
        """Blocks for a bounded time. Without `politely`, the server is not told."""
        self.on_lost = None
        self.background.join(CLOSE_GRACE_S)
        self.lose(Failure(Kind.CANCELLED, "the session was closed"))
        self.background.kill()

    def on_notification(self, method: str, params: object) -> None:
        if method == "notifications/progress":
            token = as_request_id(member(params, "progressToken"))
            if call := self.pending.get(token) or self.follow_ups.get(token, (None,))[0]:
                self.meter.count(Count.PROGRESS_NOTIFICATIONS)
                call = call.part_of or call
                if not call.progressed:
                    call.progressed = True
                    self.meter.time(Phase.FIRST_PROGRESS, perf_counter() - call.sent)
        elif method == "notifications/subscriptions/acknowledged" and self.on_subscribed:
            self.on_subscribed(params)
        elif method == "notifications/cancelled":
            call = self.pending.get(as_request_id(member(params, "requestId")))
            if call and call.request.method == "subscriptions/listen":
                self.cancel_request(call)
                call.done(call, Failure(Kind.NO_REPLY, "the server ended the subscription"))
        elif method == "notifications/resources/updated":
            self.meter.count(Count.RESOURCE_UPDATES)
        elif method.endswith("/list_changed"):
            self.meter.count(Count.LIST_CHANGES)

    def accept_server_request(self, size: int) -> bool:
        """Whether to answer it. If so, `server_request_answered` must follow."""
        self.meter.count(Count.SERVER_REQUESTS)
        if self.lost or len(self._server_request_sizes) >= _MAX_SERVER_REQUESTS:
            return False
        self._server_request_sizes.append(size)
        self._server_requests.resize(self._server_requests.size + size)
        return True

    def server_request_answered(self) -> None:
        if self._server_request_sizes and not self.lost:
            # This may be another request's size, but the total is right again once all are answered.
            held = self._server_requests.size - self._server_request_sizes.popleft()
            self._server_requests.release()
            self._server_requests.resize(held)

    def skip(self, data: bytes) -> None:
        if (start := data[:EXCERPT_BYTES].strip()) and start not in self.skipped:
            self.skipped.append(start)

    def note_noise(self, data: bytes) -> None:
        if data.strip():
            self.skip(data)
            self.meter.count(Count.NOISE_LINES)
            self.meter.notice("noise", f"The server sent output that is not MCP, which we skipped: {excerpt(data)}")
