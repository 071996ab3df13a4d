"""A worker's users for one plan, with their sessions."""

import random
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from time import perf_counter

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group, Pool
from locust.runners import Runner

from loadgen.client.connector import Connector, Route
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.client.session import Session
from loadgen.errors import CannotStart
from loadgen.locust_plugin.users.user import McpUser, PlanUser, Services, refuse_wait_time_at_a_rate
from loadgen.plan.model import Plan
from loadgen.protocol.failure import Failure, Kind
from loadgen.worker.dispatcher import RAISED
from loadgen.worker.server_watch import ServerWatch
from loadgen.worker.session_rotation import SessionRotation
from loadgen.worker.virtual_user import VirtualUser
from loadgen.workload.mix import Mix

# More at once would overflow a server's listen queue, and measure TCP's retransmission timer.
_OPENING_AT_ONCE = 128
_RAMP_TICK_S = 0.05
# How many of a call's deadlines `on_start` may take, and no less than a minute.
_ON_START_DEADLINES = 10


class UserPool:
    workload: Mix
    has_entries = False

    def __init__(
        self,
        runner: Runner,
        services: Services,
        plan: Plan,
        connector: Connector,
        route: Route,
        place: tuple[int, int],
        spare: ReconnectingSession | None,
        on_users_stopped: Callable[[int], None],
    ) -> None:
        """`place` is this worker's index, and the size of the fleet. `spare` is a child that preflight started."""
        self.plan = plan
        self.connector = connector
        self.seats: list[VirtualUser] = []
        self.services = services
        self.server_watch = ServerWatch(connector, first_worker=place[0] == 0)
        self._runner, self._floor, self._route, self._spare = runner, services.floor, route, spare
        self._place, self._on_users_stopped = place, on_users_stopped
        self._stopped: set[VirtualUser] = set()
        self._classes: list[type[McpUser]] = []
        self._class_order = islice(_class_order(runner), place[0], None, place[1])
        self._numbers = count(*place)
        self._users: list[McpUser] = []
        self._pool: list[SessionRotation] = []
        self._opening = Semaphore(_OPENING_AT_ONCE)
        self._leaving = Group()
        self._abandon_due = random.Random(plan.load.seed + place[0]).random()

    @property
    def pool_size(self) -> int | None:
        """How many children the users share, if they do."""
        target = self.plan.target
        return target.pool if target.is_stdio and isinstance(target.pool, int) else None

    @property
    def stop_timeout_s(self) -> float:
        return self._runner.environment.stop_timeout or 0.0

    def _new_lane(self) -> SessionRotation:
        number = next(self._numbers)
        return SessionRotation(lambda: self._new_keeper(number), self.plan.load, self._abandons)

    def _new_keeper(self, number: int) -> ReconnectingSession:
        spare, self._spare = self._spare, None
        return spare or ReconnectingSession(lambda: self._open(number), self.connector.meter)

    def _open(self, number: int) -> Session:
        session = self.connector.open(self._route, number)
        if self.plan.target.listen or self.plan.subscribe:
            try:
                session.listen(self.plan.subscribe)
            except BaseException:
                session.close()
                raise
        return session

    def _abandons(self) -> bool:
        self._abandon_due += self.plan.load.abandon
        abandons, self._abandon_due = divmod(self._abandon_due, 1)
        return abandons > 0

    def resize(
        self, users: int, per_s: float | None, *, at_a_rate: bool = False, on_spawned: Callable[[], None] = lambda: None
    ) -> Failure | None:
        """Blocks until each new user has a session or has been refused one. Returns a refusal if all of them were."""
        if self.pool_size and users and not self._pool:
            self._pool = [self._new_lane() for _ in range(self.pool_size)]
        while len(self.seats) > users:
            user, seat = self._users.pop(), self.seats.pop()
            if seat in self._stopped:
                self._stopped.remove(seat)
                self._on_users_stopped(len(self._stopped))
            else:
                self._send_away(user, seat)
        first, started = len(self.seats), perf_counter()
        while len(self.seats) < users:
            allowed = first + 1 + int((perf_counter() - started) * per_s) if per_s else users
            batch = self._enlist(min(users, allowed, len(self.seats) + _OPENING_AT_ONCE) - len(self.seats))
            if per_s:
                gevent.sleep(_RAMP_TICK_S)
            elif len(self.seats) < users:
                gevent.wait([seat.ready for seat in batch], timeout=1)
            if not first:
                self._refuse_if_out_of_resources(batch, users)
        on_spawned()
        self._await_start(first)
        for user in self._users[first:] if at_a_rate else ():
            refuse_wait_time_at_a_rate(user)
        if not first:
            self._refuse_if_out_of_resources(self.seats, users)
        troubles = [seat.trouble for seat in self.seats if seat.trouble]
        if troubles:
            text = f"Some users did not get going at first, and calls fail while one has no session: {troubles[0]}"
            self.connector.meter.notice("session-refused", text)
        return troubles[0] if troubles and len(troubles) == len(self.seats) else None

    def _await_start(self, first: int) -> None:
        patience_s = self.plan.target.open_timeout + max(60.0, _ON_START_DEADLINES * self.plan.load.deadline)
        for user, seat in zip(self._users[first:], self.seats[first:], strict=True):
            if not seat.ready.wait(patience_s):
                raise CannotStart(f"{type(user).__name__}.on_start has not returned after {patience_s:g} s.")
            if seat.trouble and seat.trouble.kind in RAISED:
                ours = seat.trouble.kind == Kind.GENERATOR_ERROR
                what = "mcp-loadgen could not start a user:" if ours else f"{type(user).__name__}.on_start raised"
                raise CannotStart(f"{what} {seat.trouble.detail}")

    def refresh_seats(self) -> None:
        for user in self._users:
            user.refresh_seat()

    def _refuse_if_out_of_resources(self, batch: list[VirtualUser], users: int) -> None:
        """The rest could only keep trying. A search that gets here by growing is told by its calls instead."""
        for trouble in (seat.trouble for seat in batch if seat.trouble):
            if trouble.kind == Kind.GENERATOR_LIMIT:
                opened = sum(seat.ready.is_set() and not seat.trouble for seat in self.seats)
                raise CannotStart(f"Only {opened:,} of {users:,} sessions could be opened: {trouble.detail}.")

    def _enlist(self, users: int) -> list[VirtualUser]:
        first = len(self.seats)
        self._classes += islice(self._class_order, max(0, first + users - len(self._classes)))
        if len(self._classes) < first + users:
            total = sum(each.fixed_count for each in _our_classes(self._runner))
            raise CannotStart(
                f"Every McpUser class has a fixed_count, {total:,} in all, but the load needs more users. "
                f"Give -u {total}, or give one class a weight instead."
            )
        classes = self._classes[first : first + users]
        spawned: dict[type, list[McpUser]] = {each: [] for each in classes}
        for user in self._runner.spawn_users(Counter(each.__name__ for each in classes)):
            spawned[type(user)].append(user)
        for rank, each in enumerate(classes, first):
            user = spawned[each].pop()
            seat = VirtualUser(
                self._floor, self._pool[rank % len(self._pool)] if self._pool else self._new_lane(), rank
            )
            # With nothing but subscriptions, a user only holds its session.
            seat.leaving = isinstance(user, PlanUser) and not self.has_entries
            seed = f"{self.plan.load.seed}/{rank * self._place[1] + self._place[0]}"
            user.take_seat(seat, self.services, self.workload, seed, partial(self._on_user_stopped, user, seat))
            self._users.append(user)
            self.seats.append(seat)
        return self.seats[first:]

    def _on_user_stopped(self, user: McpUser, seat: VirtualUser) -> None:
        self._stopped.add(seat)
        self._send_away(user, seat)
        self._on_users_stopped(len(self._stopped))

    def _send_away(self, user: McpUser, seat: VirtualUser) -> None:
        seat.leaving = True
        self._leaving.spawn(self._dismiss, user, seat)

    def _dismiss(self, user: McpUser, seat: VirtualUser) -> None:
        while (seat.iterations or not seat.ready.is_set()) and not self._floor.closed:
            gevent.sleep(_RAMP_TICK_S)
        with self._opening:
            user.group.killone(user.greenlet)
            user.greenlet.join()
            if seat.lane not in self._pool:
                seat.lane.close()

    def dismiss_users(self) -> None:
        self.resize(0, None)
        self._leaving.join()

    def close(self) -> None:
        self.server_watch.close()
        self.dismiss_users()
        pool, self._pool = self._pool, []
        Pool(_OPENING_AT_ONCE).map(SessionRotation.close, pool)
        spare, self._spare = self._spare, None
        if spare:
            spare.close()
        self.connector.close()


def _our_classes(runner: Runner) -> list[type[McpUser]]:
    return [each for each in runner.user_classes if issubclass(each, McpUser)]


def _class_order(runner: Runner) -> Iterator[type[McpUser]]:
    """The class of each user of the whole fleet: fixed counts first, then whichever is furthest below its weight."""
    classes = _our_classes(runner)
    for each in classes:
        yield from [each] * each.fixed_count
    have = dict.fromkeys((each for each in classes if each.weight and not each.fixed_count), 0)
    while have:
        chosen = min(have, key=lambda each: (have[each] + 0.5) / each.weight)
        have[chosen] += 1
        yield chosen
