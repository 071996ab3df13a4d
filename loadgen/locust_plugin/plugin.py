"""Where we attach to Locust."""

import os
import sys
import termios
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import gevent
import locust.main
import psutil
from locust import events, log
from locust.argument_parser import LocustArgumentParser, get_parser
from locust.env import Environment
from locust.input_events import input_listener
from locust.runners import LocalRunner, MasterRunner, Runner, WorkerRunner

from loadgen.coordinator.plan_job import Commission, PlanCommission
from loadgen.errors import CannotStart, ExitCode
from loadgen.hangup import on_hangup
from loadgen.locust_plugin.fleet_key import secure_locusts_sockets
from loadgen.locust_plugin.locust_options import check_options, check_options_against, check_ports
from loadgen.locust_plugin.logs import LocustLogFilter
from loadgen.locust_plugin.master_adapter import MasterAdapter
from loadgen.locust_plugin.option_sources import Sources
from loadgen.locust_plugin.options import CliArgs, add_options, keep_fleet_private, take_ours_out
from loadgen.locust_plugin.shadow import uncover_sdk
from loadgen.locust_plugin.statistics import end_csv_writer_on
from loadgen.locust_plugin.worker_adapter import WorkerAdapter
from loadgen.worker.process_tuning import tune_process


class Plugin:
    def __init__(self) -> None:
        self.commission_for: Callable[[CliArgs], Commission] = PlanCommission
        self.rewrite_arguments: Callable[[LocustArgumentParser], None] = lambda _: None
        """It may edit `sys.argv`, once the parser knows the locustfile's own options."""
        self.started = False
        self._pid = os.getpid()

    def install(self) -> None:
        uncover_sdk()
        secure_locusts_sockets()
        events.init_command_line_parser.add_listener(self._on_parser)
        # Locust has no event between parsing its options and acting on them.
        locust.main.get_parser = self._parser_that_checks  # type: ignore[attr-defined, assignment]
        locust.main.input_listener = _keys_that_outlast_the_terminal  # type: ignore[attr-defined]
        _explain_a_missing_master()
        end_csv_writer_on(events.quit)

    def _on_parser(self, parser: LocustArgumentParser, **_: Any) -> None:
        uncover_sdk()
        add_options(parser)

    def _parser_that_checks(self) -> LocustArgumentParser:
        parser = get_parser()
        parse = parser.parse_args

        def parse_and_check() -> Namespace:
            with _exit_if_refused():
                self.rewrite_arguments(parser)
                options: Namespace = parse()
                self._before_fork(options, Sources(parser))
            return options

        parser.parse_args = parse_and_check
        return parser

    def _before_fork(self, options: Namespace, sources: Sources) -> None:
        log_filter = LocustLogFilter(options, level_given=bool(sources.of("loglevel")))
        log_filter.install()
        events.test_start.add_listener(lambda **_: setattr(log_filter, "test_started", True))
        check_options(options, sources)
        keep_fleet_private(options, sources)
        if not (options.list_commands or options.show_task_ratio or options.show_task_ratio_json):
            check_ports(options)
        others = psutil.Process().children() if options.processes else []
        # Added this late, it follows the locustfile's own listeners, which may set the host or the options.
        events.init.add_listener(lambda environment, **_: self._on_init(environment, sources, others))

    def _on_init(self, environment: Environment, sources: Sources, other_children: list[psutil.Process]) -> None:
        options, runner = environment.parsed_options, environment.runner
        assert options
        assert runner
        forked = os.getpid() != self._pid
        children = psutil.Process().children() if options.processes and not forked else []
        forks = [each for each in children if each not in other_children]
        tune_process()
        _keep_listeners_from_blocking(runner)
        master_pid = self._pid if forked and not sources.of("worker") else None
        if master_pid:
            # The master hears of it too, and ends the run in good order.
            on_hangup(lambda: None)
        else:
            on_hangup()
        with _exit_if_refused(forks):
            if log.unhandled_greenlet_exception:
                raise CannotStart("An init listener raised an exception, which is logged above.")
            if not isinstance(runner, WorkerRunner):
                self._start_master(environment, sources, forks)
        take_ours_out(options)
        if not isinstance(runner, MasterRunner):
            WorkerAdapter(environment, master_pid)
        self.started = True

    def _start_master(self, environment: Environment, sources: Sources, forks: list[psutil.Process]) -> None:
        assert environment.parsed_options
        if environment.shape_class:
            raise CannotStart("A LoadTestShape cannot steer MCP users. Write `stages` in the plan.")
        check_options_against(environment.user_classes, sources)
        if environment.parsed_options.equal_weights:
            # Locust would do it only after we have shared out the users.
            environment.assign_equal_weights()
        given = CliArgs.read(environment, sources)
        MasterAdapter(environment, given, self.commission_for(given), forks)


@contextmanager
def _exit_if_refused(forks: list[psutil.Process] | None = None) -> Iterator[None]:
    try:
        yield
    except CannotStart as error:
        print(f"loadgen: {error}", file=sys.stderr)
        # They would wait minutes for their master.
        for fork in forks or ():
            with suppress(psutil.NoSuchProcess):
                fork.kill()
        sys.exit(ExitCode.NEVER_STARTED)


def _keep_listeners_from_blocking(runner: Runner) -> None:
    """Stopping waits for the workers' last figures, which cannot come while it holds up whatever delivers them."""

    def would_block() -> bool:
        current = gevent.getcurrent()
        has_workers = isinstance(runner, LocalRunner | MasterRunner) and runner.worker_count > 0
        return current is gevent.get_hub() or (has_workers and current in runner.greenlet.greenlets)

    def detached(end: Callable[..., None]) -> Callable[..., None]:
        ending: gevent.Greenlet[..., None] | None = None

        def call(*args: Any, **kwargs: Any) -> None:
            nonlocal ending
            if not would_block():
                end(*args, **kwargs)
            elif ending is None or ending.dead:
                ending = gevent.spawn(end, *args, **kwargs)

        return call

    runner.stop, runner.quit = detached(runner.stop), detached(runner.quit)  # type: ignore[method-assign]


def _keys_that_outlast_the_terminal(key_to_func_map: dict[str, Callable[..., Any]]) -> Callable[[], None]:
    """Locust's listener raises if the terminal that it would reset has gone."""
    listen = input_listener(key_to_func_map)

    def listen_while_possible() -> None:
        with suppress(termios.error):
            listen()

    return listen_while_possible


def _explain_a_missing_master() -> None:
    connect = WorkerRunner.connect_to_master

    def connect_or_exit(self: WorkerRunner) -> None:
        with _exit_if_refused():
            try:
                connect(self)  # type: ignore[no-untyped-call]
            except ConnectionError:
                raise CannotStart(
                    f"No master answered at {self.master_host}:{self.master_port}. "
                    "Start it, or check --master-host and --master-port."
                ) from None

    WorkerRunner.connect_to_master = connect_or_exit  # type: ignore[method-assign]


PLUGIN = Plugin()
