"""A worker's users for one plan, with their sessions."""

import random
from collections import Counter
from itertools import count
from time import perf_counter

import gevent
from gevent.lock import Semaphore
from gevent.pool import Group, Pool
from locust.runners import Runner

from loadgen.client.connector import Connector, Route
from loadgen.client.keeper import Keeper
from loadgen.client.session import Session
from loadgen.engine.lane import Lane
from loadgen.engine.seat import Floor, Seat
from loadgen.engine.server_watch import ServerWatch
from loadgen.engine.user import McpUser, PlanUser
from loadgen.errors import CannotStart
from loadgen.plan.model import Plan
from loadgen.protocol.failure import Failure, Kind
from loadgen.workload.mix import Workload

# More at once would overflow a server's listen queue, and measure TCP's retransmission timer.
_OPENING_AT_ONCE = 128
_RAMP_TICK_S = 0.05


class Crew:
    def __init__(
        self,
        runner: Runner,
        floor: Floor,
        plan: Plan,
        connector: Connector,
        route: Route,
        place: tuple[int, int],
        spare: Keeper | None,
    ) -> None:
        """`place` is this worker's index, and the size of the fleet. `spare` is a child that preflight started."""
        self.plan = plan
        self.connector = connector
        self.seats: list[Seat] = []
        self.workload: Workload | None = None
        self.server_watch = ServerWatch(connector, first_worker=place[0] == 0)
        self._runner, self._floor, self._route, self._spare = runner, floor, route, spare
        self._numbers = count(*place)
        self._users: list[McpUser] = []
        self._pool: list[Lane] = []
        self._opening = Semaphore(_OPENING_AT_ONCE)
        self._leaving = Group()
        self._abandon_due = random.Random(plan.load.seed + place[0]).random()

    @property
    def pool_size(self) -> int | None:
        """How many children the users share, if they do."""
        target = self.plan.target
        return target.pool if target.is_stdio and isinstance(target.pool, int) else None

    def _new_lane(self) -> Lane:
        number = next(self._numbers)
        return Lane(lambda: self._new_keeper(number), self.plan.load, self._abandons)

    def _new_keeper(self, number: int) -> Keeper:
        spare, self._spare = self._spare, None
        return spare or Keeper(lambda: self._open(number), self.connector.meter)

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

    def resize(self, users: int, per_s: float | None) -> Failure | None:
        """Blocks until each new user has a session or has been refused one. Returns a refusal if all of them were."""
        if self.pool_size and users and not self._pool:
            self._pool = [self._new_lane() for _ in range(self.pool_size)]
        while len(self.seats) > users:
            self._leaving.spawn(self._dismiss, self._users.pop(), self.seats.pop())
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
        for seat in self.seats[first:]:
            seat.ready.wait()
            if seat.trouble and seat.trouble.kind == Kind.TASK_EXCEPTION:
                raise CannotStart(f"on_start raised {seat.trouble.detail}")
        if not first:
            self._refuse_if_out_of_resources(self.seats, users)
        troubles = [seat.trouble for seat in self.seats if seat.trouble]
        if troubles:
            text = f"Some users did not get going at first, and calls fail while one has no session: {troubles[0]}"
            self.connector.meter.notice("session-refused", text)
        return troubles[0] if troubles and len(troubles) == len(self.seats) else None

    def _refuse_if_out_of_resources(self, batch: list[Seat], users: int) -> None:
        """The rest could only keep trying. A search that gets here by growing is told by its calls instead."""
        for trouble in (seat.trouble for seat in batch if seat.trouble):
            if trouble.kind == Kind.GENERATOR_LIMIT:
                opened = sum(seat.ready.is_set() and not seat.trouble for seat in self.seats)
                raise CannotStart(f"Only {opened:,} of {users:,} sessions could be opened: {trouble.detail}.")

    def _enlist(self, users: int) -> list[Seat]:
        first = len(self.seats)
        for user in self._runner.spawn_users(self._classes_for(users)):
            assert isinstance(user, McpUser)
            rank = len(self.seats)
            lane = self._pool[rank % len(self._pool)] if self._pool else self._new_lane()
            planned = isinstance(user, PlanUser) and self.workload
            seat = Seat(self._floor, lane, planned.next if planned else user.next_task, rank)
            # With nothing but subscriptions, a user only holds its session.
            seat.leaving = isinstance(user, PlanUser) and not planned
            user.take_seat(seat, self._floor)
            self._users.append(user)
            self.seats.append(seat)
        return self.seats[first:]

    def _classes_for(self, users: int) -> dict[str, int]:
        """Fixed counts first, as Locust has it; then whichever class is furthest below its weight."""
        classes = [each for each in self._runner.user_classes if issubclass(each, McpUser)]
        have = Counter(type(user) for user in self._users)
        more: Counter[str] = Counter()
        for _ in range(users):
            chosen = min(
                classes,
                key=lambda each: (
                    (-1 if have[each] < each.fixed_count else float("inf"))
                    if each.fixed_count
                    else (have[each] + 0.5) / (each.weight or 1e-9)
                ),
            )
            have[chosen] += 1
            more[chosen.__name__] += 1
        return more

    def _dismiss(self, user: McpUser, seat: Seat) -> None:
        seat.leaving = True
        while seat.turns:
            gevent.sleep(_RAMP_TICK_S)
        with self._opening:
            if not user.greenlet.dead:
                user.stop(force=True)
            if seat.lane not in self._pool:
                seat.lane.close()

    def dismiss_users(self) -> None:
        self.resize(0, None)
        self._leaving.join()

    def close(self) -> None:
        self.server_watch.close()
        self.dismiss_users()
        pool, self._pool = self._pool, []
        Pool(_OPENING_AT_ONCE).map(Lane.close, pool)
        spare, self._spare = self._spare, None
        if spare:
            spare.close()
        self.connector.close()
