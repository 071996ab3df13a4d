"""Locust's events about one user: `request` and `user_error`."""

import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from locust import User
from locust.event import EventHook
from locust.runners import Runner, WorkerRunner

import loadgen
from loadgen.client.session import Outcome
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import encode
from loadgen.protocol.request import Request

_OUR_FILES = f"{Path(loadgen.__file__).parent}/"


class UserEvents:
    def __init__(self, runner: Runner, redact: Callable[[str], str]) -> None:
        self._runner, self._events, self._redact = runner, runner.environment.events, redact

    @property
    def requests_are_heard(self) -> bool:
        """Locust's own statistics always listen. They are fed in bulk, which costs far less."""
        return bool(_without_locusts_own(self._events.request)._handlers)

    def fire_request(self, request: Request, outcome: Outcome, latency_s: float, context: dict[str, Any]) -> None:
        failure = outcome if isinstance(outcome, Failure) else None
        if failure and failure.kind == Kind.CANCELLED:
            return
        _without_locusts_own(self._events.request).fire(
            request_type=request.method,
            name=request.name or request.method,
            start_time=time.time() - latency_s,
            response_time=latency_s * 1000,
            response_length=0 if failure else len(encode(outcome)),
            # The class alone: the detail may quote a secret, and listeners write what they get to logs and databases.
            exception=failure and Failure(failure.kind),
            response=None if failure else outcome,
            context=context,
        )

    def fire_error(self, user: User, error: BaseException) -> None:
        if not isinstance(error, Failure):
            # In place of Locust's own listener, which would put secrets in its reports.
            text, tb = self._redact(str(error)), self._redact("".join(traceback.format_tb(error.__traceback__)))
            if isinstance(self._runner, WorkerRunner):
                self._runner.send_message("exception", {"msg": text, "traceback": tb})
            else:
                self._runner.log_exception("local", text, tb)
        _without_locusts_own(self._events.user_error).fire(user_instance=user, exception=error, tb=error.__traceback__)


def _without_locusts_own(hook: EventHook) -> EventHook:
    theirs = EventHook()
    theirs._handlers = [each for each in hook._handlers if getattr(each, "__module__", "") != "locust.runners"]
    return theirs


def _places(error: BaseException) -> list[tuple[str, int]]:
    return [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]


def place_of(error: BaseException) -> str:
    """The innermost line that is the user's own, or else the one that raised."""
    places = _places(error) or [("", 0)]
    theirs = [place for place in places if not place[0].startswith(_OUR_FILES) and "site-packages" not in place[0]]
    file, line = (theirs or places)[-1]
    return f"{Path(file).name}:{line}"


def as_failure(error: BaseException, *, in_task: bool) -> Failure:
    """An exception is ours if no code of the user's was running, or if it arose below the API that tasks call."""
    below_api = any(file == f"{_OUR_FILES}worker/caller.py" for file, _ in _places(error))
    # A timeout that a task has set is raised wherever the task is waiting.
    ours = not in_task or (below_api and isinstance(error, Exception) and not isinstance(error, TimeoutError))
    return Failure(Kind.GENERATOR_ERROR if ours else Kind.TASK_EXCEPTION, f"{error!r} at {place_of(error)}")
