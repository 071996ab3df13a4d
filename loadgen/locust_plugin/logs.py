"""Leaves out those of Locust's own log lines that would mislead. A line that anyone else logs is kept."""

import logging
from argparse import Namespace
from pathlib import Path

import locust

_LOCUSTS_FOLDER = Path(locust.__file__).parent
# We watch the generator's CPU ourselves and say what it means for the figures, a plan's user needs no tasks, and
# Locust's count of the users that it spawns leaves ours out.
_MISLEADING = ("CPU usage", "cpu threshold", "PlanUser had no tasks", "Starting Locust", "waittime is expired")


class LocustLogFilter(logging.Filter):
    """A level on Locust's loggers would also silence a locustfile that logs through them."""

    def __init__(self, options: Namespace, *, level_given: bool) -> None:
        super().__init__()
        self._test_started = False
        self._options, self._level_given = options, level_given

    def install(self) -> None:
        for name in ("", "locust.main", "locust.runners"):
            logging.getLogger(name).addFilter(self)
        locust.events.test_start.add_listener(lambda **_: setattr(self, "_test_started", True))
        # It logs whole URLs, with any key in them.
        logging.getLogger("httpx").setLevel(logging.WARNING)

    def filter(self, record: logging.LogRecord) -> bool:
        if not Path(record.pathname).is_relative_to(_LOCUSTS_FOLDER) or Path(record.pathname).name == "event.py":
            return True
        if any(words in str(record.msg) for words in _MISLEADING):
            return False
        return record.levelno >= logging.WARNING or not self._is_quiet()

    def _is_quiet(self) -> bool:
        """Whether the terminal is ours. A master says who joins until the test starts."""
        options = self._options
        if self._level_given or options.logfile:
            return False
        if options.master and not options.processes and not self._test_started:
            return False
        return bool(options.headless or (options.processes and options.worker))
