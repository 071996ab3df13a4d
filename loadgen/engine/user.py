"""The Locust users, and the calls that a Python task can make."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import gevent
from gevent.event import Event
from gevent.local import local
from locust import TaskSet, User
from locust.exception import RescheduleTask, RescheduleTaskImmediately

from loadgen.engine.caller import Caller
from loadgen.engine.seat import Floor, Seat, task_exception
from loadgen.errors import CannotStart
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Check, Json, Request

Expectation = Callable[[Json], object]

_now_running = local()


class Mcp:
    """Each method makes one measured call and returns its result, or raises `Failure` if the call was not ok.

    `name` files the call's figures under another name. `expect` is given the result; if it returns a false value or
    raises, the call fails as an `expectation`.
    """

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def call_tool(
        self,
        tool: str,
        arguments: Json | None = None,
        *,
        name: str | None = None,
        expect: Expectation | None = None,
        progress: bool = False,
    ) -> Json:
        params = {"name": tool, "arguments": arguments or {}}
        return self._caller.call(Request("tools/call", params, name or tool, _as_check(expect), progress))

    def call_tools(self, calls: Sequence[tuple[str, Json]]) -> list[Json]:
        """All at once, in this session. Raises the first failure once all have ended."""
        requests = [Request("tools/call", {"name": tool, "arguments": arguments}, tool) for tool, arguments in calls]
        return self._caller.gather(requests)

    def read_resource(self, uri: str, *, name: str | None = None, expect: Expectation | None = None) -> Json:
        return self.request("resources/read", {"uri": uri}, name=name or uri, expect=expect)

    def get_prompt(
        self,
        prompt: str,
        arguments: dict[str, str] | None = None,
        *,
        name: str | None = None,
        expect: Expectation | None = None,
    ) -> Json:
        params = {"name": prompt, "arguments": arguments or {}}
        return self.request("prompts/get", params, name=name or prompt, expect=expect)

    def request(
        self, method: str, params: Json | None = None, *, name: str | None = None, expect: Expectation | None = None
    ) -> Json:
        """Any other method, such as `tools/list` or `completion/complete`."""
        return self._caller.call(Request(method, params or {}, name or method, _as_check(expect)))

    def think(self, seconds: float) -> None:
        self._caller.think(seconds)


def _as_check(expect: Expectation | None) -> Check | None:
    if expect is None:
        return None

    def check(result: Json) -> str | None:
        try:
            return None if expect(result) else "`expect` was not met"
        except Exception as error:
            return f"`expect` raised {error!r}"

    return check


class _Task:
    def __init__(self, user: McpUser, function: Any) -> None:
        self.name = getattr(function, "__name__", "task")
        self._user = user
        self._function = function

    def run(self, caller: Caller) -> None:
        _now_running.mcp = Mcp(caller)
        try:  # noqa: SIM105 - `suppress` would cost each task half a microsecond
            self._function(self._user)
        except RescheduleTask, RescheduleTaskImmediately:
            pass


class McpUser(User):
    """Subclass it and write `@task` methods that call `self.mcp`. Each run of a task is one turn of the load.

    In an open loop a user runs as many tasks at once as the schedule needs, so keep a task's state in its locals.
    """

    abstract = True
    _seat: Seat
    _floor: Floor

    @property
    def mcp(self) -> Mcp:
        """The session, for use in a task, `on_start` or `on_stop`."""
        mcp: Mcp | None = getattr(_now_running, "mcp", None)
        if mcp is None:
            raise RuntimeError("`self.mcp` is for a task's own greenlet; hand its value to any other")
        return mcp

    @classmethod
    def check_tasks(cls) -> None:
        if not cls.tasks:
            raise CannotStart(f"{cls.__name__} has no @task method.")
        if any(isinstance(each, type) and issubclass(each, TaskSet) for each in cls.tasks):
            raise CannotStart(f"{cls.__name__} has a TaskSet. Write a sequence of calls as one @task method.")

    def next_task(self) -> _Task:
        return _Task(self, random.choice(self.tasks))

    def take_seat(self, seat: Seat, floor: Floor) -> None:
        self._seat, self._floor = seat, floor
        if type(self).wait_time is not User.wait_time:
            seat.think_s = self.wait_time

    def run(self) -> None:  # type: ignore[misc]
        """The pacer runs the tasks. The user's own greenlet only marks its life."""
        seat = self._seat
        try:
            keeper = seat.lane.keeper
            seat.trouble = (keeper and keeper.wait()) or self._run_hook("on_start")
            seat.ready.set()
            Event().wait()
        except gevent.GreenletExit:
            if seat.ready.is_set() and not seat.trouble:
                self._run_hook("on_stop")
        finally:
            seat.ready.set()

    def _run_hook(self, name: str) -> Failure | None:
        if getattr(type(self), name) is getattr(User, name):
            return None
        tenure = self._seat.lane.enter()
        _now_running.mcp = Mcp(Caller(self._floor.dispatcher, tenure.keeper, self._floor.unscored))
        try:
            getattr(self, name)()
        except Failure as failure:
            return failure
        except Exception as error:
            return task_exception(error)
        finally:
            self._seat.lane.leave(tenure)
        return None


class PlanUser(McpUser):
    """Does what the plan's workload says."""

    @classmethod
    def check_tasks(cls) -> None:
        pass
