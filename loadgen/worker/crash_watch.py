"""Notices exceptions that nothing caught. gevent and Locust would print them and carry on, a part of the load lost."""

import traceback
from collections.abc import Callable
from types import TracebackType
from typing import Any

import gevent
from locust import log

from loadgen.locust_plugin.users.events import place_of
from loadgen.protocol.failure import Failure

_LOOK_EVERY_S = 0.1
# Whoever connects to the web UI or the metrics port can cause these.
_WEB_SERVER = ("gevent.baseserver", "gevent.pywsgi")


class CrashWatch:
    def __init__(self, on_crash: Callable[[str], None], redact: Callable[[str], str]) -> None:
        self._on_crash, self._redact = on_crash, redact
        hub: Any = gevent.get_hub()
        self._hub = hub
        self._handle_error = self._hub.handle_error
        self._hub.handle_error = self._on_error
        self._watcher = gevent.spawn(self._watch_listeners)

    def _on_error(self, context: object, kind: type[BaseException], error: object, tb: TracebackType | None) -> None:
        if (
            not isinstance(error, BaseException)
            or issubclass(kind, self._hub.NOT_ERROR + self._hub.SYSTEM_ERROR)
            # A call that failed in a greenlet of a task's own has been counted.
            or (isinstance(error, Failure) and isinstance(context, gevent.Greenlet))
            or any(frame.f_globals.get("__name__") in _WEB_SERVER for frame, _ in traceback.walk_tb(tb))
        ):
            self._handle_error(context, kind, error, tb)
        else:
            self.report(error)

    def report(self, error: BaseException) -> None:
        # Not logged: a handler's lock could block the event loop.
        print(self._redact("".join(traceback.format_exception(error))), end="", file=self._hub.exception_stream)
        self._on_crash(f"Nothing caught {error!r} at {place_of(error)}, in the load generator.")

    def _watch_listeners(self) -> None:
        while True:
            gevent.sleep(_LOOK_EVERY_S)
            self._look_at_listeners()

    def _look_at_listeners(self) -> None:
        if log.unhandled_greenlet_exception:
            log.unhandled_greenlet_exception = False
            self._on_crash("An event listener or another greenlet of Locust's raised. Its traceback is in the log.")

    def close(self) -> None:
        self._look_at_listeners()
        self._watcher.kill(block=False)
        self._hub.handle_error = self._handle_error
