"""Spawns a Locust user for each of a worker's virtual users, and passes on what their code asks of the run."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice

import gevent
from locust.runners import Runner

from loadgen.errors import CannotStart
from loadgen.locust_plugin.private_api import intercept_endings, unhandled_exception
from loadgen.locust_plugin.users.behavior import LocustBehavior, current
from loadgen.locust_plugin.users.classes import mcp_classes
from loadgen.locust_plugin.users.events import UserEvents
from loadgen.locust_plugin.users.user import McpUser, PlanUser
from loadgen.locust_plugin.users.wait_time import has_wait_time
from loadgen.worker.caller import CallListener
from loadgen.worker.context import WorkerContext
from loadgen.worker.users.virtual_user import VirtualUser
from loadgen.worker.users.workload import Workload
from loadgen.workload.mix import Mix

_WATCH_EVERY_S = 0.1


class LocustUsers:
    def __init__(self, runner: Runner, context: WorkerContext) -> None:
        self._runner, self._context = runner, context
        self._events = UserEvents(runner, context.redact)
        self._classes: list[type[McpUser]] = []
        self._more_classes = self._classes_in_order()
        self._restore_endings = intercept_endings(runner, self._on_ending)
        self._watcher = gevent.spawn(self._watch_listeners)

    @property
    def runs_plan(self) -> bool:
        return any(issubclass(each, PlanUser) for each in self._runner.user_classes)

    @property
    def stop_timeout_s(self) -> float:
        return self._runner.environment.stop_timeout or 0.0

    def preflight_listener(self) -> CallListener | None:
        return partial(self._events.fire_request, context={}) if self._events.has_request_listeners else None

    def check_open_loop(self, users: list[VirtualUser]) -> None:
        names = [each.__name__ for each in mcp_classes(self._runner.user_classes) if has_wait_time(each)]
        for name in names + [user.name for user in users if user.pauses]:
            raise CannotStart(
                f"{name} has a wait_time, but at a rate, or in a search over one, the schedule says when tasks start. "
                "Give a number of users alone (-u N), search over them (load.knee: agents), or remove wait_time."
            )

    def _classes_in_order(self) -> Iterator[type[McpUser]]:
        """For each user of the whole fleet: fixed counts first, then whichever class is furthest below its weight."""
        classes = mcp_classes(self._runner.user_classes)
        for each in classes:
            yield from [each] * each.fixed_count
        have = dict.fromkeys((each for each in classes if each.weight and not each.fixed_count), 0)
        while have:
            chosen = min(have, key=lambda each: (have[each] + 0.5) / each.weight)
            have[chosen] += 1
            yield chosen

    def spawn(self, workload: Workload, mix: Mix, seed: int, users: list[VirtualUser]) -> None:
        needed = max((user.number + 1 for user in users), default=0)
        self._classes += islice(self._more_classes, max(0, needed - len(self._classes)))
        if (total := len(self._classes)) < needed:
            raise CannotStart(
                f"Every McpUser class has a fixed_count, {total:,} in all, but the load needs more users. "
                f"Give -u {total}, or give one class a weight instead."
            )
        for virtual in users:
            virtual.name = self._classes[virtual.number].__name__
        # Locust spawns all of one class, and then the next.
        counts = Counter(sorted(virtual.name for virtual in users))
        by_name = sorted(users, key=lambda virtual: virtual.name)
        for virtual, user in zip(by_name, self._runner.spawn_users(counts), strict=True):
            virtual.behavior = user._behavior = LocustBehavior(user, virtual, self._context, self._events, mix)
            planned = workload.iterations_of(virtual) if isinstance(user, PlanUser) else None
            virtual.next_iteration = planned or user._behavior.tasks(f"{seed}/{virtual.number}")
            virtual.stopped = not (planned or user.tasks)

    def _on_ending(self, name: str) -> bool:
        """Locust's own `stop` and `quit` would wait for the very task that calls them."""
        caller = self._context.running.get(gevent.getcurrent())
        if caller and isinstance(caller.user, VirtualUser):
            caller.user.stopped = True
        if in_users_code := bool(caller) or hasattr(current, "mcp"):
            self._context.end_run(f"The locustfile called runner.{name}().")
        return in_users_code

    def _watch_listeners(self) -> None:
        try:
            while not unhandled_exception():
                gevent.sleep(_WATCH_EVERY_S)
        finally:
            if unhandled_exception(clear=True):
                self._context.fail_run("An event listener or another greenlet of Locust's raised. See the log.")

    def close(self) -> None:
        self._watcher.kill()
        self._restore_endings()
