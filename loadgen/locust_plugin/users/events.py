"""Locust's events about one user: `request` and `user_error`."""

import time
import traceback
from collections.abc import Callable
from typing import Any

from locust import User
from locust.runners import Runner, WorkerRunner

from loadgen.client.session import Outcome
from loadgen.locust_plugin.private_api import has_listeners, without_locusts_own
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import encode
from loadgen.protocol.request import Request


class UserEvents:
    def __init__(self, runner: Runner, redact: Callable[[str], str]) -> None:
        self._runner, self._events, self._redact = runner, runner.environment.events, redact

    @property
    def has_request_listeners(self) -> bool:
        """Locust's own statistics always listen. They are fed in bulk, which costs far less."""
        return has_listeners(self._events.request)

    def fire_request(self, request: Request, outcome: Outcome, latency_s: float, context: dict[str, Any]) -> None:
        failure = outcome if isinstance(outcome, Failure) else None
        if failure and failure.kind == Kind.CANCELLED:
            return
        without_locusts_own(self._events.request).fire(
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
        without_locusts_own(self._events.user_error).fire(user_instance=user, exception=error, tb=error.__traceback__)
