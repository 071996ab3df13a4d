"""The Locust users. The pacer runs their tasks, and they keep the meaning that Locust gives to the rest."""

import inspect
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gevent
from gevent.event import Event
from gevent.local import local
from locust import TaskSet, User
from locust.exception import InterruptTaskSet, RescheduleTask, RescheduleTaskImmediately, StopTest, StopUser

from loadgen.client.session import Outcome
from loadgen.errors import CannotStart
from loadgen.locust_plugin.users.events import UserEvents, as_failure, place_of
from loadgen.locust_plugin.users.wait_time import WaitTime, has_wait_time, seconds_to_wait
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Request
from loadgen.worker.caller import Caller, CallListener
from loadgen.worker.dispatcher import RAISED
from loadgen.worker.floor import Floor
from loadgen.worker.mcp_calls import Mcp
from loadgen.worker.virtual_user import Script, VirtualUser
from loadgen.workload.data.table import OutOfData
from loadgen.workload.mix import Mix

__all__ = ["Mcp", "McpUser", "PlanUser"]

_CONTROLS = (StopUser, StopTest, RescheduleTask, RescheduleTaskImmediately, InterruptTaskSet)
_DEPRECATED = ("min_wait", "max_wait", "wait_function")
# Turns that fail at once would otherwise make a closed loop spin.
_UNSTARTED_PAUSE_S = 0.02

_now_running = local()


def in_user_code() -> bool:
    """Whether this greenlet runs tasks, `on_start` or `on_stop`."""
    return hasattr(_now_running, "mcp")


@dataclass
class Services:
    """What a worker does for its users."""

    floor: Floor
    events: UserEvents
    end_run: Callable[[str], None]
    """End it here, and judge what ran."""
    fail_run: Callable[[str], None]
    """End it with no valid result."""


class _Task:
    cleans_up = False

    def __init__(self, user: McpUser, function: Any) -> None:
        self.name = getattr(function, "__name__", "task")
        self._user = user
        self._function = function

    def run(self, caller: Caller) -> None:
        user = self._user
        _now_running.mcp = Mcp(caller, user._workload)
        self._function(user)


@dataclass
class _Unstarted:
    """Stands in for the tasks of a user whose `on_start` has not succeeded, so that its share of the load fails."""

    failure: Failure
    name = "on_start"
    cleans_up = False

    def run(self, caller: Caller) -> None:
        gevent.sleep(_UNSTARTED_PAUSE_S)
        raise self.failure.with_traceback(None)


class McpUser(User):
    """Subclass it and write `@task` methods that call `self.mcp`. Each run of a task is one turn of the load.

    In an open loop a user runs as many tasks at once as the schedule needs, so keep a task's state in its locals.
    """

    abstract = True
    _seat: VirtualUser
    _services: Services
    _workload: Mix
    _leave: Callable[[], None]
    _wait_time: WaitTime

    @property
    def mcp(self) -> Mcp:
        """The session, for use in a task, `on_start` or `on_stop`."""
        mcp: Mcp | None = getattr(_now_running, "mcp", None)
        if mcp is None:
            raise RuntimeError("`self.mcp` is for a task's own greenlet; hand its value to any other")
        return mcp

    @classmethod
    def check_tasks(cls) -> None:
        """Refuses whatever in the class would otherwise be ignored."""
        name = cls.__name__
        if not cls.tasks and not issubclass(cls, PlanUser):
            raise CannotStart(f"{name} has no @task method, or none that --tags and --exclude-tags leave.")
        if cls.tasks and issubclass(cls, PlanUser):
            raise CannotStart(f"{name} has tasks, but a PlanUser runs the plan's workload. Put them in an McpUser.")
        for each in cls.tasks:
            if isinstance(each, type) and issubclass(each, TaskSet):
                raise CannotStart(f"{name} has a TaskSet. Write a sequence of calls as one @task method.")
            if not callable(each):
                raise CannotStart(f"{name}.tasks holds {each!r}, which is not a function.")
        for function in (*cls.tasks, cls.on_start, cls.on_stop):
            if _needs_driving(function):
                raise CannotStart(
                    f"{name}.{function.__name__} is async or has a yield, so its body would never run. "  # type: ignore[union-attr]
                    "Write it as a plain function."
                )
        if not callable(cls.wait_time):
            raise CannotStart(f"{name}.wait_time is {cls.wait_time!r}. It must be a function, such as constant(1).")
        for attribute in _DEPRECATED:
            if getattr(cls, attribute) is not None:
                raise CannotStart(f"{name}.{attribute} is deprecated in Locust, and not read. Use wait_time.")
        if cls.run is not McpUser.run:
            raise CannotStart(f"{name} overrides run(), which is final in Locust. Use on_start and @task methods.")

    def take_seat(
        self, seat: VirtualUser, services: Services, workload: Mix, seed: str, leave: Callable[[], None]
    ) -> None:
        self._seat, self._services, self._workload, self._leave = seat, services, workload, leave
        self._wait_time = WaitTime(self, self._on_wait_time_error)
        seat.next_iteration = self._source_of_turns(seed)
        seat.on_error = self._on_error
        self.refresh_seat()

    def refresh_seat(self) -> None:
        """`on_start` may have added a listener, or set a `wait_time`."""
        self._seat.listen(self._call_listener())
        self._seat.pauses = self._wait_time if has_wait_time(self) else None

    def _source_of_turns(self, seed: str) -> Callable[[], Request | Script]:
        choose = random.Random(seed).choice
        return lambda: _Task(self, choose(self.tasks))

    def run(self) -> None:  # type: ignore[misc]
        """The pacer runs the tasks. The user's own greenlet only marks its life."""
        seat, started = self._seat, False
        try:
            started = self._start()
            seat.ready.set()
            Event().wait()
        except gevent.GreenletExit:
            if not seat.leaving:
                self._leave()
            if started and (failure := self._run_hook("on_stop")) and failure.kind in RAISED:
                self._services.fail_run(f"{type(self).__name__}.on_stop raised {failure.detail}.")
        finally:
            seat.ready.set()

    def _start(self) -> bool:
        seat, next_iteration = self._seat, self._seat.next_iteration
        keeper = seat.lane.keeper
        seat.trouble = keeper.wait() if keeper else None
        if type(self).on_start is User.on_start:
            return not seat.trouble
        while keeper and seat.trouble:
            self._withhold_tasks(seat.trouble)
            if seat.trouble.kind == Kind.CANCELLED:
                return False
            seat.trouble = keeper.wait()
        if failure := self._run_hook("on_start"):
            seat.trouble = failure
            self._withhold_tasks(failure)
            return False
        seat.next_iteration = next_iteration
        return True

    def _withhold_tasks(self, failure: Failure) -> None:
        turn = _Unstarted(failure)
        self._seat.next_iteration = lambda: turn
        self._seat.ready.set()

    def _run_hook(self, name: str) -> Failure | None:
        if getattr(type(self), name) is getattr(User, name):
            return None
        floor, lane = self._services.floor, self._seat.lane
        tenure = lane.enter()
        caller = Caller(floor.dispatcher, tenure.keeper, floor.unscored, self._call_listener())
        try:
            _Task(self, getattr(type(self), name)).run(caller)
        except gevent.GreenletExit, KeyboardInterrupt:
            raise
        except OutOfData as error:
            return Failure(Kind.TASK_EXCEPTION, repr(error))
        except BaseException as error:
            outcome = self._on_error(error, in_task=True)
            return outcome if isinstance(outcome, Failure) else None
        finally:
            lane.leave(tenure)
        return None

    def wait(self) -> None:
        """Pause for the user's `wait_time`, within a task."""
        if not self._seat.leaving:
            self.mcp.think(seconds_to_wait(self))
        if self._seat.leaving:
            raise StopUser

    def stop(self, force: bool = False) -> bool:
        """The user begins no more tasks. With `force`, those that it is running end at once."""
        seat, floor = self._seat, self._services.floor
        if not seat.leaving:
            self._leave()
        if force and seat.iterations:
            iterations = {strand: caller for strand, (its, caller) in floor.running.items() if its is seat}
            own = iterations.pop(gevent.getcurrent(), None)
            gevent.spawn(floor.interrupt, iterations)
            if own:
                raise StopUser
        return force or not seat.iterations

    def _on_error(self, error: BaseException, *, in_task: bool = False) -> Outcome:
        """What Locust does with an exception that gets out of a task."""
        in_task = in_task or not isinstance(self, PlanUser)
        match error:
            case RescheduleTaskImmediately():
                self._wait_time.skip_next = True
            case RescheduleTask():
                pass
            case StopUser():
                self.stop()
            case StopTest():
                self.stop()
                self._services.end_run(f"{type(self).__name__} raised {error!r}.")
            case SystemExit():
                self.stop()
                self._services.fail_run(f"{type(self).__name__} called sys.exit at {place_of(error)}.")
                return Failure(Kind.CANCELLED)
            case _:
                failure = error if isinstance(error, Failure) else as_failure(error, in_task=in_task)
                if in_task and failure.kind != Kind.CANCELLED:
                    self._report(error)
                return failure
        return {}

    def _report(self, error: BaseException) -> None:
        try:
            self._services.events.fire_error(self, error)
        except (StopUser, StopTest, RescheduleTask, RescheduleTaskImmediately) as control:
            self._on_error(control)
        if isinstance(error, InterruptTaskSet) or not self.environment.catch_exceptions:
            self.stop()

    def _on_wait_time_error(self, error: Exception) -> None:
        if isinstance(error, StopUser | StopTest):
            self._on_error(error)
        else:
            self._services.fail_run(f"{type(self).__name__}.wait_time raised {error!r}.")

    def _call_listener(self) -> CallListener | None:
        return self._fire_request if self._services.events.requests_are_heard else None

    def _fire_request(self, request: Request, outcome: Outcome, latency_s: float) -> None:
        try:
            context = self.context()
        except _CONTROLS:
            raise
        except Exception as error:
            self._services.fail_run(f"{type(self).__name__}.context raised {error!r} at {place_of(error)}.")
        else:
            self._services.events.fire_request(request, outcome, latency_s, context)


class PlanUser(McpUser):
    """Does what the plan's workload says."""

    def _source_of_turns(self, seed: str) -> Callable[[], Request | Script]:
        return self._workload.next


def _needs_driving(function: object) -> bool:
    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    return any(is_one(function) for is_one in kinds)


def refuse_wait_time_at_a_rate(user: McpUser | type[McpUser]) -> None:
    if has_wait_time(user):
        name = (user if isinstance(user, type) else type(user)).__name__
        raise CannotStart(
            f"{name} has a wait_time, but at a rate, or in a search over one, the schedule says when tasks start. "
            "Give a number of users alone (-u N), search over them (load.knee: agents), or remove wait_time."
        )
