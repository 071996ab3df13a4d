"""Where we attach to Locust."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from locust import events
from locust.argument_parser import LocustArgumentParser
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from loadgen.engine.commission import Commission, PlanCommission
from loadgen.engine.fleet_key import secure_locusts_sockets
from loadgen.engine.hand import Hand
from loadgen.engine.master import Master
from loadgen.engine.options import Given, add_options, keep_fleet_private, keep_forked_workers_private, take_ours_out
from loadgen.engine.process_tuning import tune_process
from loadgen.engine.shadow import uncover_sdk
from loadgen.engine.statistics import end_csv_writer_on
from loadgen.errors import CannotStart, ExitCode

# We watch the generator's CPU ourselves and say what it means for the figures, and a plan's user needs no tasks.
_BESIDE_THE_POINT = ("CPU usage", "cpu threshold", "PlanUser had no tasks", "Starting Locust")


class Plugin:
    def __init__(self) -> None:
        self.commission_for: Callable[[Given], Commission] = PlanCommission
        self._before_fork: tuple[int, Commission] | None = None
        self._started = False

    def install(self) -> None:
        uncover_sdk()
        secure_locusts_sockets()
        for name in ("", "locust.main", "locust.runners"):
            logging.getLogger(name).addFilter(_is_worth_logging)
        events.init_command_line_parser.add_listener(self._on_parser)
        events.init.add_listener(self._on_init)
        end_csv_writer_on(events.quit)

    def _on_parser(self, parser: LocustArgumentParser, **_: Any) -> None:
        uncover_sdk()
        add_options(parser)
        if self._started or {"-h", "--help"} & set(sys.argv):
            return
        parsed = parser.parse_known_args()[0]
        with _exit_if_refused():
            keep_fleet_private(parser, parsed)
        if parsed.processes and not parsed.worker:
            keep_forked_workers_private(parser, parsed)
            # Workers forked for a plan that is then refused would wait minutes for their master.
            with _exit_if_refused():
                self._before_fork = self._before_fork or (os.getpid(), self.commission_for(Given.read(parsed)))

    def _on_init(self, environment: Environment, **_: Any) -> None:
        options, runner = environment.parsed_options, environment.runner
        assert options
        self._started = True
        given = Given.read(options)
        take_ours_out(options)
        _quieten_locust(environment)
        tune_process()
        parent, commission = self._before_fork or (None, None)
        with _exit_if_refused():
            if not isinstance(runner, WorkerRunner):
                if environment.shape_class:
                    raise CannotStart("A LoadTestShape cannot steer MCP users. Write `stages` in the plan.")
                commission = commission or self.commission_for(given)
                Master(environment, given, commission)
        if not isinstance(runner, MasterRunner):
            Hand(environment, parent)


@contextmanager
def _exit_if_refused() -> Iterator[None]:
    try:
        yield
    except CannotStart as error:
        print(f"loadgen: {error}", file=sys.stderr)
        sys.exit(ExitCode.NEVER_STARTED)


def _quieten_locust(environment: Environment) -> None:
    """Its tables mix failures into percentiles and round them to milliseconds, and our verdict is the last word."""
    options = environment.parsed_options
    assert options
    options.only_summary = True
    logging.getLogger("locust.stats_logger").disabled = True
    logging.getLogger("httpx").setLevel(logging.WARNING)
    if (
        options.loglevel.upper() == "INFO"
        and not options.logfile
        and (options.headless or (options.processes and options.worker))
    ):
        waiting = options.master and not options.processes
        logging.getLogger("locust").setLevel(logging.INFO if waiting else logging.WARNING)
        events.test_start.add_listener(lambda **_: logging.getLogger("locust").setLevel(logging.WARNING))


def _is_worth_logging(record: logging.LogRecord) -> bool:
    return not any(words in str(record.msg) for words in _BESIDE_THE_POINT)


PLUGIN = Plugin()
