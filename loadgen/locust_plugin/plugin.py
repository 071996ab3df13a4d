"""Where we attach to Locust: once its options are parsed, and again in each process once it has a runner."""

import os
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import psutil
from locust import events
from locust.argument_parser import LocustArgumentParser
from locust.env import Environment
from locust.runners import MasterRunner, WorkerRunner

from loadgen.coordinator.job import Job
from loadgen.coordinator.plan_job import PlanJob
from loadgen.errors import CannotStart, ExitCode
from loadgen.hangup import on_hangup
from loadgen.locust_plugin import private_api
from loadgen.locust_plugin.fleet_key import secure_locusts_sockets
from loadgen.locust_plugin.logs import filter_locusts_log
from loadgen.locust_plugin.master_adapter import MasterAdapter
from loadgen.locust_plugin.options.ports import LOOPBACK, check_ports, keep_fleet_private
from loadgen.locust_plugin.options.rules import check_options, check_options_against
from loadgen.locust_plugin.options.sources import Sources
from loadgen.locust_plugin.sdk_import import restore_sdk_import
from loadgen.locust_plugin.users.classes import class_with_host
from loadgen.locust_plugin.worker_adapter import WorkerAdapter
from loadgen.plan.options import PREFIX, Options, add_options
from loadgen.worker.process_tuning import tune_process


class Plugin:
    def __init__(self) -> None:
        self.job_for: Callable[[Options], Job] = PlanJob
        self.rewrite_arguments: Callable[[LocustArgumentParser], None] = lambda _: None
        """It may edit `sys.argv`, once the parser knows the locustfile's own options."""
        self.started = False
        self._pid = os.getpid()

    def install(self) -> None:
        restore_sdk_import()
        secure_locusts_sockets()
        events.init_command_line_parser.add_listener(_add_our_options)
        private_api.around_parsing(self._parse)
        private_api.around_connecting(_connect_or_exit)
        private_api.prevent_tracebacks_at_exit()

    def _parse(self, parser: LocustArgumentParser, parse_args: Callable[[], Namespace]) -> Namespace:
        with _exit_if_refused():
            self.rewrite_arguments(parser)
            options, sources = parse_args(), Sources(parser)
            filter_locusts_log(options, level_given=bool(sources.of("loglevel")))
            check_options(options, sources)
            keep_fleet_private(options, sources)
            check_ports(options)
        others = psutil.Process().children() if options.processes else []
        # Added this late, it follows the locustfile's own listeners, which may set the host or the options.
        events.init.add_listener(lambda environment, **_: self._on_init(environment, options, sources, others))
        return options

    def _on_init(
        self, environment: Environment, options: Namespace, sources: Sources, other_children: list[psutil.Process]
    ) -> None:
        runner = environment.runner
        assert runner
        forks = (
            [each for each in psutil.Process().children() if each not in other_children] if options.processes else []
        )
        master_pid = self._pid if os.getpid() != self._pid and not sources.of("worker") else None
        tune_process()
        private_api.end_without_blocking_listeners(runner)
        if master_pid:
            # The master gets the signal too, and ends the run in good order.
            on_hangup(lambda: None)
        else:
            on_hangup()
        with _exit_if_refused(forks):
            if private_api.unhandled_exception():
                raise CannotStart("An init listener raised an exception, which is logged above.")
            if not isinstance(runner, WorkerRunner):
                if environment.shape_class:
                    raise CannotStart("A LoadTestShape cannot steer MCP users. Write `stages` in the plan.")
                check_options_against(environment.user_classes, sources)
                MasterAdapter(environment, self.job_for(_our_options(environment, options, sources)), forks)
        # Locust would send ours to every worker, and let the web UI overwrite them.
        for name in [name for name in vars(options) if name.startswith(PREFIX)]:
            delattr(options, name)
        if not isinstance(runner, MasterRunner):
            WorkerAdapter(environment, master_pid)
        self.started = True


def _add_our_options(parser: LocustArgumentParser, **_: Any) -> None:
    restore_sdk_import()
    # Options in a group never show in the web UI.
    add_options(parser.add_argument_group("MCP options"))
    parser.set_defaults(web_host=LOOPBACK)


def _our_options(environment: Environment, parsed: Namespace, sources: Sources) -> Options:
    options = Options.parsed(parsed, sources.not_typed)
    url, named_by = environment.host or options.url or None, dict(options.sources)
    if not (url or options.stdio) and (user := class_with_host(environment.user_classes)):
        url, named_by["url"] = user.host, f"{user.__name__}.host"
    return replace(options, url=url, sources=named_by, headers_written_for=sources.host_in_same_source("mcp_header"))


@contextmanager
def _exit_if_refused(forks: Sequence[psutil.Process] = ()) -> Iterator[None]:
    try:
        yield
    except CannotStart as error:
        print(f"loadgen: {error}", file=sys.stderr)
        # They would wait minutes for their master.
        for fork in forks:
            with suppress(psutil.NoSuchProcess):
                fork.kill()
        sys.exit(ExitCode.NEVER_STARTED)


def _connect_or_exit(connect: Callable[[WorkerRunner], None], runner: WorkerRunner) -> None:
    with _exit_if_refused():
        try:
            connect(runner)
        except ConnectionError:
            master = f"{runner.master_host}:{runner.master_port}"
            raise CannotStart(f"No master answered at {master}. Start it, or check its host and port.") from None


PLUGIN = Plugin()
