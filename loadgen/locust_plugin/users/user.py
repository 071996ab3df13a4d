"""The Locust user classes that a locustfile extends."""

import inspect

from locust import TaskSet, User

from loadgen.errors import CannotStart
from loadgen.locust_plugin.users.behavior import LocustBehavior, current
from loadgen.worker.users.mcp_calls import Mcp

__all__ = ["Mcp", "McpUser", "PlanUser"]

_NEVER_RUN_BY_A_CALL = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


class McpUser(User):
    """Subclass it and write `@task` methods that call `self.mcp`. Each run of a task is one iteration of the load.

    In an open loop a user runs as many tasks at once as the schedule needs, so keep a task's state in its locals.
    """

    abstract = True
    _behavior: LocustBehavior

    @property
    def mcp(self) -> Mcp:
        """The session, for use in a task, `on_start` or `on_stop`."""
        mcp: Mcp | None = getattr(current, "mcp", None)
        if mcp is None:
            raise RuntimeError("`self.mcp` works only in a task's own greenlet. Pass its value to one that you spawn.")
        return mcp

    def run(self) -> None:  # type: ignore[misc]
        self._behavior.run()

    def wait(self) -> None:
        """Pause for the user's `wait_time`, within a task."""
        self._behavior.wait(self.mcp)

    def stop(self, force: bool = False) -> bool:
        """The user starts no more tasks. With `force`, those that it is running end at once."""
        return self._behavior.stop(force=force)

    @classmethod
    def check_tasks(cls) -> None:
        """Refuses whatever in the class would otherwise be ignored."""
        name = cls.__name__
        if not cls.tasks and not issubclass(cls, PlanUser):
            raise CannotStart(f"{name} has no @task method, or none that --tags and --exclude-tags leave.")
        if cls.tasks and issubclass(cls, PlanUser):
            raise CannotStart(f"{name} has tasks, but a PlanUser runs the plan's workload. Put them in an McpUser.")
        for each in (*cls.tasks, cls.on_start, cls.on_stop):
            if isinstance(each, type) and issubclass(each, TaskSet):
                raise CannotStart(f"{name} has a TaskSet. Write a sequence of calls as one @task method.")
            if not callable(each):
                raise CannotStart(f"{name}.tasks holds {each!r}, which is not a function.")
            if any(is_one(each) for is_one in _NEVER_RUN_BY_A_CALL):
                function = f"{name}.{getattr(each, '__name__', 'tasks')}"
                raise CannotStart(f"{function} is async or has a yield, so it would never run. Use a plain function.")
        if not callable(cls.wait_time):
            raise CannotStart(f"{name}.wait_time is {cls.wait_time!r}. It must be a function, such as constant(1).")
        for attribute in ("min_wait", "max_wait", "wait_function"):
            if getattr(cls, attribute) is not None:
                raise CannotStart(f"{name}.{attribute} is deprecated in Locust, and not read. Use wait_time.")
        if cls.run is not McpUser.run:
            raise CannotStart(f"{name} overrides run(), which is final in Locust. Use on_start and @task methods.")


class PlanUser(McpUser):
    """Does what the plan's workload says."""
