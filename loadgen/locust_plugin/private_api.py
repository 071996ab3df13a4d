"""Every use of a private part of Locust, and every patch to it, but for the sockets in `fleet_key`.

tests/locust_plugin/test_private_api.py fails when a line of Locust's that one of these relies on has changed.
"""

import termios
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gevent
import locust.main
from locust import User, events, log
from locust.event import EventHook
from locust.runners import LocalRunner, MasterRunner, Runner, WorkerRunner
from locust.stats import StatsCSVFileWriter


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> Callable[[], None]:
    """`wrapper` is called with the original, and then its arguments. Returns a function that undoes this."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    return lambda: setattr(owner, name, original)


def around_parsing(parse: Callable[[Any, Callable[[], Namespace]], Namespace]) -> None:
    """`parse` is given the parser and its `parse_args`. Locust has no event between parsing and forking."""

    def get_parser(original: Callable[[], ArgumentParser]) -> ArgumentParser:
        parser = original()
        _wrap(parser, "parse_args", lambda parse_args: parse(parser, parse_args))
        return parser

    _wrap(locust.main, "get_parser", get_parser)


def around_loading(load: Callable[[Callable[[list[str]], Any], list[str]], Any]) -> None:
    """`load` is given Locust's loader and the locustfiles. That gives a tuple, the user classes by name first."""
    _wrap(locust.main, "merge_locustfiles_content", load)


def around_connecting(connect: Callable[[Callable[[WorkerRunner], None], WorkerRunner], None]) -> None:
    _wrap(WorkerRunner, "connect_to_master", connect)


def around_starting(runner: Runner, start: Callable[..., None]) -> None:
    _wrap(runner, "start", start)


def intercept_endings(runner: Runner, handler: Callable[[str], bool]) -> Callable[[], None]:
    """`runner.stop` and `runner.quit` do nothing if `handler(name)` is true. Returns a function that undoes this."""

    def intercept(name: str) -> Callable[[], None]:
        return _wrap(runner, name, lambda end, *args, **kwargs: None if handler(name) else end(*args, **kwargs))

    undo_stop, undo_quit = intercept("stop"), intercept("quit")
    return lambda: undo_stop() or undo_quit()


def end_without_blocking_listeners(runner: Runner) -> None:
    """Stopping waits for the workers' last reports, which cannot come while it holds up whatever delivers them."""
    endings: dict[str, gevent.Greenlet[..., None]] = {}

    def in_own_greenlet(name: str) -> bool:
        current = gevent.getcurrent()
        has_workers = isinstance(runner, LocalRunner | MasterRunner) and runner.worker_count > 0
        would_block = current is gevent.get_hub() or (has_workers and current in runner.greenlet.greenlets)
        if would_block and (name not in endings or endings[name].dead):
            endings[name] = gevent.spawn(getattr(runner, name))
        return would_block

    intercept_endings(runner, in_own_greenlet)


def prevent_tracebacks_at_exit() -> None:
    """Locust's CSV writer raises once its files are closed, and its key listener once the terminal is gone."""

    def write_until_quit(write: Callable[..., None], writer: StatsCSVFileWriter) -> None:
        writing = gevent.spawn(write, writer)
        events.quit.add_listener(lambda **_: writing.kill())

    def listen(make_listener: Callable[..., Callable[[], None]], keys: object) -> None:
        with suppress(termios.error):
            make_listener(keys)()

    _wrap(StatsCSVFileWriter, "stats_writer", write_until_quit)
    _wrap(locust.main, "input_listener", lambda make_listener, keys: lambda: listen(make_listener, keys))


def actions_of(parser: ArgumentParser) -> list[Action]:
    return parser._actions


def after_all_quitting_listeners(listener: Callable[..., None]) -> None:
    """They are fired in reverse."""
    events.quitting._handlers.insert(0, listener)


def without_locusts_own(hook: EventHook) -> EventHook:
    others = EventHook()
    others._handlers = [each for each in hook._handlers if getattr(each, "__module__", "") != "locust.runners"]
    return others


def has_listeners(hook: EventHook) -> bool:
    """Other than Locust's own."""
    return bool(without_locusts_own(hook)._handlers)


def restart_pacing(user: User, at: float) -> None:
    """`constant_pacing` keeps its state in the user."""
    user._cp_last_run, user._cp_last_wait_time = at, 0


def unhandled_exception(*, clear: bool = False) -> bool:
    """Whether a listener or a greenlet of Locust's has raised."""
    raised = log.unhandled_greenlet_exception
    log.unhandled_greenlet_exception = raised and not clear
    return raised


def other_users_exceptions(runner: Runner) -> list[str]:
    """Only other users' tasks are run by Locust's own loop."""
    return [each["msg"] for each in runner.exceptions.values() if "locust/user/task.py" in each["traceback"]]
