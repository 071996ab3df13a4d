"""Runs a Locust user's hooks and tasks for its virtual user, with the meaning that Locust gives to each exception."""

import random
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import gevent
from gevent.event import Event
from gevent.local import local
from locust import User
from locust.exception import InterruptTaskSet, RescheduleTask, RescheduleTaskImmediately, StopTest, StopUser

from loadgen.client.session import Outcome
from loadgen.locust_plugin.users.events import UserEvents
from loadgen.locust_plugin.users.wait_time import WaitTime, has_wait_time, seconds_to_wait
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Request
from loadgen.worker.caller import Caller, CallListener
from loadgen.worker.context import WorkerContext
from loadgen.worker.crash_watch import location_of, raised_within
from loadgen.worker.dispatcher import EXCEPTION_KINDS
from loadgen.worker.pacer import PAUSE_AFTER_INSTANT_FAILURE_S
from loadgen.worker.users.mcp_calls import Mcp
from loadgen.worker.users.virtual_user import VirtualUser
from loadgen.workload.data.table import OutOfData
from loadgen.workload.mix import Mix

_CONTROLS = (StopUser, StopTest, RescheduleTask, RescheduleTaskImmediately)

current = local()
"""It has `mcp` in a greenlet that runs tasks, `on_start` or `on_stop`."""


class _Task:
    cleans_up = False

    def __init__(self, function: Any, user: User, mix: Mix) -> None:
        self.name = getattr(function, "__name__", "task")
        self._function, self._user, self._mix = function, user, mix

    def run(self, caller: Caller) -> None:
        caller.is_task, current.mcp = True, Mcp(caller, self._mix)
        self._function(self._user)


@dataclass
class _FailedStart:
    """Replaces the tasks of a user whose `on_start` has not succeeded, so that its share of the load fails."""

    failure: Failure
    name = "on_start"
    cleans_up = False

    def run(self, caller: Caller) -> None:
        gevent.sleep(PAUSE_AFTER_INSTANT_FAILURE_S)
        raise self.failure.with_traceback(None)


class LocustBehavior:
    def __init__(self, user: User, virtual: VirtualUser, context: WorkerContext, events: UserEvents, mix: Mix) -> None:
        self._user, self._virtual, self._context, self._events, self._mix = user, virtual, context, events, mix
        self._wait_time = WaitTime(user, self._on_wait_time_error)

    def tasks(self, seed: str) -> Callable[[], _Task]:
        draw, user = random.Random(seed).random, self._user
        task_of = cache(partial(_Task, user=user, mix=self._mix))
        return lambda: task_of(user.tasks[int(draw() * len(user.tasks))])

    def before_step(self) -> None:
        """`on_start` may have added a listener, or set a `wait_time`."""
        self._virtual.listen(self._call_listener())
        self._virtual.pauses = self._wait_time if has_wait_time(self._user) else None

    def run(self) -> None:
        """The user's own greenlet runs only its hooks. The pacer runs its tasks."""
        virtual, started = self._virtual, False
        try:
            started = self._start()
            self.before_step()
            virtual.ready.set()
            Event().wait()
        except gevent.GreenletExit:
            virtual.stop()
            if started and (failure := self._run_hook("on_stop")) and failure.kind in EXCEPTION_KINDS:
                self._context.fail_run(f"{virtual.name}.on_stop raised {failure.detail}.")
        finally:
            virtual.ready.set()

    def exit(self) -> None:
        self._user.group.killone(self._user.greenlet)
        self._user.greenlet.join()

    def _start(self) -> bool:
        virtual, session = self._virtual, self._virtual.sessions.first
        virtual.start_failure = session.wait() if session else None
        if type(self._user).on_start is User.on_start:
            return not virtual.start_failure
        next_iteration = virtual.next_iteration
        while session and (failure := virtual.start_failure):
            self._withhold_tasks(failure)
            if failure.kind == Kind.CANCELLED:
                return False
            virtual.start_failure = session.wait()
        if failure := self._run_hook("on_start"):
            self._withhold_tasks(failure)
            return False
        virtual.next_iteration = next_iteration
        return True

    def _withhold_tasks(self, failure: Failure) -> None:
        self._virtual.start_failure, self._virtual.next_iteration = failure, lambda: _FailedStart(failure)
        self._virtual.ready.set()

    def _run_hook(self, name: str) -> Failure | None:
        if (hook := getattr(type(self._user), name)) is getattr(User, name):
            return None
        lease = self._virtual.sessions.acquire()
        try:
            _Task(hook, self._user, self._mix).run(self._context.caller(lease.session, self._call_listener()))
        except gevent.GreenletExit, KeyboardInterrupt:
            raise
        except OutOfData as error:
            return Failure(Kind.TASK_EXCEPTION, repr(error))
        except BaseException as error:
            outcome = self.on_error(error, in_hook=True)
            return outcome if isinstance(outcome, Failure) else None
        finally:
            self._virtual.sessions.release(lease)
        return None

    def wait(self, mcp: Mcp) -> None:
        if not self._virtual.stopped:
            mcp.think(seconds_to_wait(self._user))
        if self._virtual.stopped:
            raise StopUser

    def stop(self, *, force: bool) -> bool:
        virtual, running = self._virtual, self._context.running
        virtual.stop()
        if force and virtual.iterations:
            own = running.get(gevent.getcurrent())
            others = [caller for caller in running.values() if caller.user is virtual and caller is not own]
            gevent.spawn(self._context.interrupt, others)
            if own and own.user is virtual:
                raise StopUser
        return force or not virtual.iterations

    def on_error(self, error: BaseException, *, in_hook: bool = False) -> Outcome:
        if isinstance(error, StopUser | StopTest | SystemExit):
            self._virtual.stop()
        match error:
            case RescheduleTask() | StopUser():
                pass
            case RescheduleTaskImmediately():
                self._wait_time.skip_next = True
            case StopTest():
                self._context.end_run(f"{self._virtual.name} raised {error!r}.")
            case SystemExit():
                self._context.fail_run(f"{self._virtual.name} called sys.exit at {location_of(error)}.")
                return Failure(Kind.CANCELLED)
            case _:
                in_users_code = in_hook or bool(self._user.tasks)
                failure = error if isinstance(error, Failure) else _as_failure(error, in_users_code=in_users_code)
                if in_users_code and failure.kind != Kind.CANCELLED:
                    self._fire_error(error)
                return failure
        return {}

    def _fire_error(self, error: BaseException) -> None:
        try:
            with suppress(InterruptTaskSet):
                self._events.fire_error(self._user, error)
        except _CONTROLS as control:
            self.on_error(control)
        if isinstance(error, InterruptTaskSet) or not self._user.environment.catch_exceptions:
            self._virtual.stop()

    def _on_wait_time_error(self, error: Exception) -> None:
        if isinstance(error, StopUser | StopTest):
            self.on_error(error)
        else:
            self._context.fail_run(f"{self._virtual.name}.wait_time raised {error!r}.")

    def _call_listener(self) -> CallListener | None:
        return self._fire_request if self._events.has_request_listeners else None

    def _fire_request(self, request: Request, outcome: Outcome, latency_s: float) -> None:
        try:
            context = self._user.context()
        except _CONTROLS:
            raise
        except Exception as error:
            self._context.fail_run(f"{self._virtual.name}.context raised {error!r} at {location_of(error)}.")
        else:
            self._events.fire_request(request, outcome, latency_s, context)


def _as_failure(error: BaseException, *, in_users_code: bool) -> Failure:
    """An exception is ours if no code of the user's was running, or if it arose below the API that tasks call."""
    # A timeout that a task has set is raised wherever the task is waiting.
    is_timeout = isinstance(error, TimeoutError | gevent.Timeout)
    ours = not in_users_code or (raised_within(error, Caller.__module__) and not is_timeout)
    return Failure(Kind.GENERATOR_ERROR if ours else Kind.TASK_EXCEPTION, f"{error!r} at {location_of(error)}")
