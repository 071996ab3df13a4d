"""A worker's virtual users for one plan, with their sessions."""

import random
from collections.abc import Callable
from itertools import count
from time import perf_counter

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group, Pool

from loadgen import messages
from loadgen.client.connector import Connector
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Session
from loadgen.client.subscription import listen
from loadgen.errors import CannotStart
from loadgen.plan.model import Plan
from loadgen.protocol.failure import Failure, Kind
from loadgen.worker.context import WorkerContext
from loadgen.worker.dispatcher import EXCEPTION_KINDS
from loadgen.worker.server_watch import ServerWatch
from loadgen.worker.users.session_rotation import SessionRotation
from loadgen.worker.users.virtual_user import VirtualUser

# More at once would overflow a server's listen queue, and measure TCP's retransmission timer.
_OPENING_AT_ONCE = 128
_POLL_S = 0.05
# How many of a call's deadlines `on_start` may take, and no less than a minute.
_ON_START_DEADLINES = 10


class UserPool:
    spawn: Callable[[list[VirtualUser]], None]
    """Gives new users their behavior, and starts it."""

    def __init__(
        self,
        context: WorkerContext,
        plan: Plan,
        connector: Connector,
        order: messages.Prepare,
        spare: ReconnectingSession | None,
    ) -> None:
        """`spare` is a stdio server that preflight started."""
        self.plan = plan
        self.users: list[VirtualUser] = []
        self.server_watch = ServerWatch(connector, first_worker=order.shard.worker == 0)
        self._context, self._connector, self._spare = context, connector, spare
        self._route, self._shard = order.route, order.shard
        self._session_numbers = count(*order.shard)
        self._shared: list[SessionRotation] = []
        self._stopped_themselves: set[VirtualUser] = set()
        self._closing = Semaphore(_OPENING_AT_ONCE)
        self._exiting = Group()
        self._abandon_due = random.Random(plan.load.seed + order.shard.worker).random()

    def _new_rotation(self) -> SessionRotation:
        number = next(self._session_numbers)

        def new_session() -> ReconnectingSession:
            spare, self._spare = self._spare, None
            return spare or ReconnectingSession(lambda: self._open(number), self._context.meter)

        return SessionRotation(new_session, self.plan.load, self._abandons)

    def _open(self, number: int) -> Session:
        session = self._connector.open(self._route, number)
        if self.plan.target.listen or self.plan.subscribe:
            try:
                listen(session, self.plan.subscribe)
            except BaseException:
                session.close()
                raise
        return session

    def _abandons(self) -> bool:
        abandons, self._abandon_due = divmod(self._abandon_due + self.plan.load.abandon, 1)
        return abandons > 0

    def resize(self, users: int, per_s: float | None) -> Failure | None:
        """Blocks until each new user has a session or has been refused one. Returns a refusal if all of them were."""
        target = self.plan.target
        if target.is_stdio and isinstance(target.pool, int) and not self._shared and users:
            self._shared = [self._new_rotation() for _ in range(target.pool)]
        self._shrink(users)
        first, started = len(self.users), perf_counter()
        while len(self.users) < users:
            allowed = first + 1 + int((perf_counter() - started) * per_s) if per_s else users
            batch = self._grow(min(users, allowed, len(self.users) + _OPENING_AT_ONCE))
            if per_s:
                gevent.sleep(_POLL_S)
            elif len(self.users) < users:
                gevent.wait([user.ready for user in batch], timeout=1)
            if not first:
                self._refuse_if_out_of_resources(batch, users)
        self._context.send(messages.Spawned())
        for user in self.users[first:]:
            self._await_start(user)
        if not first:
            self._refuse_if_out_of_resources(self.users, users)
        failures = [user.start_failure for user in self.users if user.start_failure]
        if failures:
            text = f"Some users could not open a session or start at first, and their calls fail: {failures[0]}"
            self._context.meter.notice("session-refused", text)
        return failures[0] if failures and len(failures) == len(self.users) else None

    def _grow(self, size: int) -> list[VirtualUser]:
        batch = []
        for rank in range(len(self.users), size):
            sessions = self._shared[rank % len(self._shared)] if self._shared else self._new_rotation()
            number = self._shard.in_fleet(rank)
            batch.append(VirtualUser(self._context, sessions, rank, number, self._on_stopped_itself))
        self.spawn(batch)
        self.users += batch
        return batch

    def _await_start(self, user: VirtualUser) -> None:
        patience_s = self.plan.target.open_timeout + max(60.0, _ON_START_DEADLINES * self.plan.load.deadline)
        if not user.ready.wait(patience_s):
            raise CannotStart(f"{user.name}.on_start has not returned after {patience_s:g} s.")
        if (failure := user.start_failure) and failure.kind in EXCEPTION_KINDS:
            ours = failure.kind == Kind.GENERATOR_ERROR
            what = "mcp-loadgen could not start a user:" if ours else f"{user.name}.on_start raised"
            raise CannotStart(f"{what} {failure.detail}")

    def _refuse_if_out_of_resources(self, batch: list[VirtualUser], users: int) -> None:
        """The rest could only keep trying. A search that runs out as it grows sees that in its failed calls."""
        for failure in (user.start_failure for user in batch if user.start_failure):
            if failure.kind == Kind.GENERATOR_LIMIT:
                opened = sum(user.ready.is_set() and not user.start_failure for user in self.users)
                raise CannotStart(f"Only {opened:,} of {users:,} sessions could be opened: {failure.detail}.")

    def _shrink(self, size: int) -> None:
        while len(self.users) > size:
            if (user := self.users.pop()) in self._stopped_themselves:
                self._stopped_themselves.remove(user)
                self._context.send_soon(messages.UsersStopped(len(self._stopped_themselves)))
            else:
                self._stop(user)

    def _on_stopped_itself(self, user: VirtualUser) -> None:
        self._stop(user)
        self._stopped_themselves.add(user)
        self._context.send_soon(messages.UsersStopped(len(self._stopped_themselves)))

    def _stop(self, user: VirtualUser) -> None:
        user.stopped = True
        self._exiting.spawn(self._exit, user)

    def _exit(self, user: VirtualUser) -> None:
        while (user.iterations or not user.ready.is_set()) and not self._context.cancelled:
            gevent.sleep(_POLL_S)
        with self._closing:
            user.behavior.exit()
            if not self._shared:
                user.sessions.close()

    def stop_users(self) -> None:
        self._shrink(0)
        self._exiting.join()

    def close(self) -> None:
        self.server_watch.close()
        self.stop_users()
        Pool(_OPENING_AT_ONCE).map(SessionRotation.close, self._shared)
        if self._spare:
            self._spare.close()
        self._connector.close()
