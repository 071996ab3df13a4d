"""Ends the run on an exception that nothing caught. gevent would print it and carry on, with part of the load lost."""

import traceback
from pathlib import Path
from types import TracebackType
from typing import Any

import gevent

from loadgen.protocol.failure import Failure
from loadgen.worker.context import WorkerContext

_OUR_FILES = f"{Path(__file__).parents[1]}/"
# Whoever connects to the web UI or the metrics port can cause these.
_WEB_SERVER = ("gevent.baseserver", "gevent.pywsgi")


def raised_within(error: BaseException, *modules: str) -> bool:
    return any(frame.f_globals.get("__name__") in modules for frame, _ in traceback.walk_tb(error.__traceback__))


def location_of(error: BaseException) -> str:
    """The innermost line that is the user's own, or else the one that raised."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    theirs = [each for each in lines if not each[0].startswith(_OUR_FILES) and "site-packages" not in each[0]]
    file, line = (theirs or lines or [("", 0)])[-1]
    return f"{Path(file).name}:{line}"


class CrashWatch:
    def __init__(self, context: WorkerContext) -> None:
        hub: Any = gevent.get_hub()
        self._context, self._hub, self._handle_error = context, hub, hub.handle_error
        hub.handle_error = self._on_error

    def _on_error(self, source: object, kind: type[BaseException], error: object, tb: TracebackType | None) -> None:
        if (
            not isinstance(error, BaseException)
            or issubclass(kind, self._hub.NOT_ERROR + self._hub.SYSTEM_ERROR)
            # A call that failed in a greenlet which a task spawned has already been counted.
            or (isinstance(error, Failure) and isinstance(source, gevent.Greenlet))
            or raised_within(error, *_WEB_SERVER)
        ):
            self._handle_error(source, kind, error, tb)
        else:
            self.report(error)

    def report(self, error: BaseException) -> None:
        # Not logged: a handler's lock could block the event loop.
        self._hub.exception_stream.write(self._context.redact("".join(traceback.format_exception(error))))
        self._context.fail_run(f"Nothing caught {error!r} at {location_of(error)}, in the load generator.")

    def close(self) -> None:
        self._hub.handle_error = self._handle_error
