"""A virtual user runs an iteration whenever the pacer says. An iteration is one call, a flow or a Python task."""

from collections.abc import Callable
from time import perf_counter
from typing import Protocol

from gevent.event import Event
from greenlet import GreenletExit, getcurrent

from loadgen.client.session import Outcome
from loadgen.metrics.tally import FLOW
from loadgen.metrics.window import Window
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Request
from loadgen.worker.caller import Caller, CallListener
from loadgen.worker.context import WorkerContext
from loadgen.worker.users.session_rotation import SessionRotation
from loadgen.workload.data.table import OutOfData

_CANCELLED = Failure(Kind.CANCELLED)


class Script(Protocol):
    """A flow, or a Python task."""

    @property
    def name(self) -> str: ...

    @property
    def cleans_up(self) -> bool: ...

    def run(self, caller: Caller) -> None: ...


type Iteration = Request | Script


class Pauses(Protocol):
    """A user's own `wait_time`."""

    def next_s(self) -> float: ...

    def typical_s(self, *, may_sample: bool) -> Callable[[], float]:
        """A source of pauses like its own, whose use leaves `next_s` as it was."""

    def restart(self, at: float) -> None:
        """The user's next iteration, at that time, is its first of a step."""


class Behavior(Protocol):
    """The user's own code. It sets `ready` once it has a session and has started, or has failed to."""

    def before_step(self) -> None: ...

    def on_error(self, error: BaseException) -> Outcome:
        """The outcome of an iteration that raised."""

    def exit(self) -> None:
        """Blocks while `on_stop` runs."""


class VirtualUser:
    name: str
    behavior: Behavior
    next_iteration: Callable[[], Iteration]

    def __init__(
        self,
        context: WorkerContext,
        sessions: SessionRotation,
        rank: int,
        number: int,
        on_stop: Callable[[VirtualUser], None],
    ) -> None:
        self.sessions = sessions
        self.rank, self.number = rank, number
        """Among this worker's users, and in the whole fleet as it began."""
        self.iterations = 0
        """Now in flight."""
        self.started_at = 0.0
        self.last_calls = 1
        """Of the last iteration that had a greenlet."""
        self.pauses: Pauses | None = None
        self.ready = Event()
        self.start_failure: Failure | None = None
        self.stopped = False
        self._context, self._on_stop = context, on_stop
        # Bound once, since that costs an allocation.
        self._send, self._on_end = context.dispatcher.send, self._end
        self.listen(None)

    def listen(self, listener: CallListener | None) -> None:
        self._listener = listener
        # A listener may block, and so may opening a session. Either needs a greenlet.
        self._direct_session = None if listener else self.sessions.kept

    def stop(self) -> None:
        """At the user's own request. Its iterations in flight run to their end."""
        if not self.stopped:
            self._on_stop(self)

    def start(self, due: float | None, window: Window) -> bool:
        """Start an iteration. False if the data has run out. With no `due`, it is due now."""
        context = self._context
        try:
            iteration = self.next_iteration()
        except OutOfData as error:
            context.out_of_data = str(error)
            return False
        self.iterations += 1
        context.iterations += 1
        window.iterations += 1
        session = self._direct_session
        if session and type(iteration) is Request:
            self._send(session, iteration, due, window, self._on_end)
        else:
            context.greenlets.run(self._run_blocking, iteration, due, window)
        return True

    def _end(self, window: Window, outcome: Outcome) -> None:
        context = self._context
        self.iterations -= 1
        context.iterations -= 1
        window.iterations -= 1
        context.on_iteration_end(self, outcome)

    def drop(self, due: float, window: Window) -> bool:
        """Count an iteration that cannot be started. False if the data has run out."""
        try:
            self._context.dispatcher.record(window, _key(self.next_iteration()), due, due, due, None)
        except OutOfData as error:
            self._context.out_of_data = str(error)
            return False
        return True

    def _run_blocking(self, iteration: Iteration, due: float | None, window: Window) -> None:
        context, current = self._context, getcurrent()
        outcome: Outcome = _CANCELLED
        late_s = perf_counter() - due if due else 0.0
        lease, session = None, self.sessions.kept
        if not session:
            session = (lease := self.sessions.acquire()).session
        caller = context.running[current] = Caller(context.dispatcher, session, window, self._listener)
        caller.user, sent = self, None
        try:
            # Setting up a session is timed apart, so the iteration's clock starts once it has one. The wait for one
            # that was lost is the server's doing, and counts.
            refusal = None if session.has_opened else session.wait()
            sent = perf_counter()
            caller.due = sent - late_s if due else None
            outcome = self._run_iteration(iteration, caller, refusal)
        finally:
            now = perf_counter()
            del context.running[current]
            if not (caller.calls and isinstance(iteration, Request)):
                sent = sent or now
                context.dispatcher.record(window, _key(iteration), sent - late_s, sent, now, outcome)
            try:
                if lease:
                    self.sessions.release(lease, caller.calls)
            finally:
                self.last_calls = caller.calls
                self._end(window, outcome)

    def _run_iteration(self, iteration: Iteration, caller: Caller, refusal: Failure | None) -> Outcome:
        try:
            if refusal:
                if self._listener and isinstance(iteration, Request):
                    self._listener(iteration, refusal, 0.0)
            elif isinstance(iteration, Request):
                return caller.call(iteration)
            else:
                caller.has_clean_up = iteration.cleans_up
                iteration.run(caller)
        except OutOfData as error:
            self._context.out_of_data = str(error)
            return _CANCELLED
        except GreenletExit, KeyboardInterrupt:
            raise
        except BaseException as error:
            outcome = self.behavior.on_error(error)
            return refusal or outcome
        return refusal or {}


def _key(iteration: Iteration) -> tuple[str, str]:
    return iteration.method if isinstance(iteration, Request) else FLOW, iteration.name
