"""What every MCP session does, whichever client carries it: it takes a call to its end, and judges it."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter
from typing import Any, Protocol

import gevent
from gevent.event import AsyncResult
from gevent.pool import Group
from msgspec import Struct, field

from loadgen.client import rounds
from loadgen.client.answers import capabilities
from loadgen.metrics.meter import Count, Meter, Phase
from loadgen.plan.model import Target
from loadgen.protocol.dialect import CLIENT_INFO, HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.protocol.failure import EXCERPT_BYTES, Failure, Kind, excerpt
from loadgen.protocol.messages import METHOD_NOT_FOUND, judge
from loadgen.protocol.request import Json, Request
from loadgen.transport.budget import Share
lazy from loadgen.client.subscription import Subscription

type Outcome = Json | Failure
MAX_SKIPPED = 4
_MAX_OPEN_QUESTIONS = 4096


class Holder(Protocol):
    def cancel(self, call: Call) -> None:
        """Stop work on the call. Its `done` is then never called."""


class Call(Struct, eq=False):
    """A request on its way. `done` is called once, from the event loop, and must not block."""

    request: Request
    done: Callable[[Any, Outcome], None]
    sent: float = field(default_factory=perf_counter)
    one_round: bool = False
    """The first result is handed over as it is, neither followed up nor judged."""
    part_of: Call | None = None
    holder: Holder | None = None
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
        self.errands = Group()
        """Small sends that no call waits for: cancellations, and answers to the server."""
        self.subscription: Subscription | None = None
        self.followed: dict[int, Call] = {}
        """By id, the calls that have had a first result and go on. A task reports progress under that id."""
        self.skipped: deque[bytes] = deque(maxlen=MAX_SKIPPED)
        """The last of the server's output that was not MCP."""
        self._question_sizes: deque[int] = deque()
        self._questions = Share(target.max_message, self.lose)
        self._holds_stream = False
        self._follow_ups: dict[Call, gevent.Greenlet[..., object]] = {}

    def speak(self, revision: str) -> None:
        """Messages from now on are of this revision; "" before a handshake."""
        raise NotImplementedError

    def say_initialized(self) -> None:
        """Blocks until the server has accepted it. Raises Failure."""
        raise NotImplementedError

    def start(self, call: Call) -> None:
        raise NotImplementedError

    def withdraw(self, call: Call) -> None:
        """Cancel a request that is on the wire, as its revision requires."""
        raise NotImplementedError

    def open_stream(self) -> None:
        """The handshake era's GET stream, where the server offers one. Blocks. Raises Failure."""
        raise NotImplementedError

    def fail_all(self, failure: Failure) -> None:
        """End every request that is on the wire."""
        raise NotImplementedError

    def close(self, *, politely: bool = True) -> None:
        """Blocks for a bounded time. Without `politely`, the session is abandoned with no word to the server."""
        raise NotImplementedError

    def begin(self, revision: str) -> None:
        """Make it ready for calls, in a revision that the server is known to speak. Blocks. Raises Failure."""
        if revision != STATELESS_REVISION:
            self.initialize(revision)
        elif self.target.is_stdio:
            # Any answer shows that the child has started, which the first call would otherwise wait for.
            try:
                self.discover(self.target.open_timeout)
            except Failure as failure:
                if failure.kind != Kind.JSONRPC_ERROR:
                    raise
        else:
            self.speak(revision)

    def discover(self, timeout_s: float) -> Json:
        started = perf_counter()
        self.speak(STATELESS_REVISION)
        self.server = self.ask(Request("server/discover"), timeout_s)
        self.meter.time(Phase.DISCOVER, perf_counter() - started)
        return self.server

    def initialize(self, revision: str) -> None:
        started = perf_counter()
        self.speak("")
        declared = capabilities(self.target.answers)
        hello = {"protocolVersion": revision, "capabilities": declared, "clientInfo": CLIENT_INFO}
        self.server = self.ask(Request("initialize", hello), self.target.open_timeout)
        agreed = self.server.get("protocolVersion")
        if agreed not in HANDSHAKE_REVISIONS:
            raise Failure(Kind.MALFORMED, f"the server answered with the unknown revision {agreed!r}")
        self.speak(agreed)
        self.say_initialized()
        self.meter.time(Phase.INITIALIZE, perf_counter() - started)
        if declared:
            # A server may put its questions on the GET stream alone. One that refuses the stream asks in other ways.
            with suppress(Failure):
                self.hold_stream()

    def hold_stream(self) -> None:
        if not self._holds_stream:
            self.open_stream()
            self._holds_stream = True

    def lose(self, failure: Failure) -> None:
        if self.lost:
            return
        self.lost = failure
        self._questions.release()
        # Told first, so that the calls which these failures set off go to the next session.
        if self.on_lost:
            self.on_lost(failure)
        self.fail_all(failure)

    def listen(self, uris: list[str]) -> None:
        """Hold open the stream of change events, and subscribe to those resources. Blocks. Raises Failure."""
        try:
            if self.revision == STATELESS_REVISION:
                self.subscription = Subscription(self, uris, self.lose)
                self.subscription.open()
            else:
                self.hold_stream()
                for uri in uris:
                    self.ask(Request("resources/subscribe", {"uri": uri}), self.target.open_timeout)
        except Failure as failure:
            unknown = failure.error.get("code") == METHOD_NOT_FOUND or failure.status in (404, 405, 501)
            if uris or not unknown or self.revision != STATELESS_REVISION:
                wanted = f"subscribe to {', '.join(uris)}" if uris else "listen"
                raise Failure(failure.kind, f"cannot {wanted}: {failure.detail}", error=failure.error) from None
            self.meter.notice("no-listen", "The server offers no subscriptions/listen, so no stream is held open.")

    def cancel(self, call: Call) -> None:
        if (follow_up := self._follow_ups.pop(call, None)) is not None:
            self.followed.pop(call.id, None)
            # As an errand, so that closing the session waits for it to cancel its task.
            self.errands.add(follow_up)
            follow_up.kill(block=False)
        else:
            self.withdraw(call)

    def ask(self, request: Request, timeout_s: float | None = None, *, part_of: Call | None = None) -> Json:
        """One round, outside the workload's figures. Blocks. Raises Failure."""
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

    def conclude(self, call: Call, result: Json) -> None:
        if call.one_round:
            call.done(call, result)
        elif (
            result.get("resultType", "complete") == "complete" and not call.request.task and "nextCursor" not in result
        ):
            call.done(call, judge(call.request, result) or result)
        else:
            self.followed[call.id] = call
            self._follow_ups[call] = gevent.spawn(self._follow_up, call, result)

    def _follow_up(self, call: Call, first_result: Json) -> None:
        outcome: Outcome
        try:
            result = rounds.final_result(self, call, first_result)
            outcome = judge(call.request, result) or result
        except Failure as failure:
            # It may be kept as a sample, and its traceback would keep the results with it.
            outcome = failure.with_traceback(None)
        if self._follow_ups.pop(call, None) is not None:
            self.followed.pop(call.id, None)
            call.done(call, outcome)

    def note_progress(self, call: Call) -> None:
        self.meter.count(Count.PROGRESS_NOTIFICATIONS)
        call = call.part_of or call
        if not call.progressed:
            call.progressed = True
            self.meter.time(Phase.FIRST_PROGRESS, perf_counter() - call.sent)

    def admit_question(self, size: int) -> bool:
        """Whether to answer a request of the server's. If so, `question_answered` must follow."""
        self.meter.count(Count.SERVER_REQUESTS)
        if self.lost or len(self._question_sizes) >= _MAX_OPEN_QUESTIONS:
            return False
        self._question_sizes.append(size)
        self._questions.resize(self._questions.size + size)
        return True

    def question_answered(self) -> None:
        if self._question_sizes and not self.lost:
            # They may be answered in another order, which the sum soon forgets.
            held = self._questions.size - self._question_sizes.popleft()
            self._questions.release()
            self._questions.resize(held)

    def skip(self, data: bytes) -> None:
        if (start := data[:EXCERPT_BYTES].strip()) and start not in self.skipped:
            self.skipped.append(start)

    def note_noise(self, data: bytes) -> None:
        if data.strip():
            self.skip(data)
            self.meter.count(Count.NOISE_LINES)
            self.meter.notice("noise", f"The server sent output that is not MCP, which we skipped: {excerpt(data)}")

    def note_change(self, method: str) -> None:
        if method == "notifications/resources/updated":
            self.meter.count(Count.RESOURCE_UPDATES)
        elif method.endswith("/list_changed"):
            self.meter.count(Count.LIST_CHANGES)
