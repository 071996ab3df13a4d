"""Leaves out those of Locust's own log lines that would mislead. A line that anyone else logs is kept."""

import logging
from argparse import Namespace
from pathlib import Path

import locust
from gevent.event import Event

_LOCUSTS_FOLDER = Path(locust.__file__).parent
# We watch the generator's CPU ourselves and say what it means for the figures, a plan's user needs no tasks, and
# Locust's count of the users that it spawns leaves ours out.
_MISLEADING = ("CPU usage", "cpu threshold", "PlanUser had no tasks", "Starting Locust", "waittime is expired")


def filter_locusts_log(options: Namespace, *, level_given: bool) -> None:
    """A level on Locust's loggers would also silence a locustfile that logs through them."""
    test_started = Event()

    def is_kept(record: logging.LogRecord) -> bool:
        if not Path(record.pathname).is_relative_to(_LOCUSTS_FOLDER) or record.filename == "event.py":
            return True
        if any(words in str(record.msg) for words in _MISLEADING):
            return False
        if record.levelno >= logging.WARNING or level_given or options.logfile:
            return True
        # Without the web UI, the terminal is for our own lines, once a master has said which workers join.
        is_waiting = options.master and not options.processes and not test_started.is_set()
        return is_waiting or not (options.headless or (options.processes and options.worker))

    locust.events.test_start.add_listener(lambda **_: test_started.set())
    for name in ("", "locust.main", "locust.runners"):
        logging.getLogger(name).addFilter(is_kept)
    # It logs whole URLs, with any key in them.
    logging.getLogger("httpx").setLevel(logging.WARNING)
