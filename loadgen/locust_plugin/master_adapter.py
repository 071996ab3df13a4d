"""The master's part in a Locust process: a run for each test that Locust starts, and the exit code."""

import atexit
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gevent
import psutil
from gevent.event import AsyncResult
from locust import User
from locust.env import Environment
from locust.html import process_html_filename
from locust.rpc import Message
from locust.runners import MasterRunner

from loadgen import messages
from loadgen.coordinator.job import Job
from loadgen.coordinator.plan_job import Commission, PlanCommission
from loadgen.coordinator.result_writer import STOPPED_BY_HAND, ResultWriter
from loadgen.errors import CannotStart, ExitCode
from loadgen.locust_plugin.exit_code import exit_code, fail_stored_results
from loadgen.locust_plugin.options import CliArgs
from loadgen.locust_plugin.users.classes import CHOICE, choice_of, mcp_classes
from loadgen.locust_plugin.users.other_users import bystander_count, dispatcher_of
from loadgen.locust_plugin.users.user import PlanUser
from loadgen.locust_plugin.web import guard_start_form
from loadgen.prometheus.exporter import Exporter
from loadgen.secrets.resolution import address
from loadgen.transport.stdio.child import await_exits

_BYSTANDERS_A_SECOND = 100
_FORKED_EXIT_S = 5.0
_WATCH_FORKS_EVERY_S = 0.5


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class MasterAdapter:
    def __init__(
        self, environment: Environment, given: CliArgs, commission: Commission, forks: list[psutil.Process]
    ) -> None:
        """`forks` are the workers of --processes."""
        assert environment.runner
        assert environment.parsed_options
        self._environment, self._runner, self._options = environment, environment.runner, environment.parsed_options
        self._given = given
        self._first_commission = self._commission = commission
        self._remote = isinstance(self._runner, MasterRunner) and not self._options.processes
        self._run: ResultWriter | None = None
        self._playing: gevent.Greenlet[..., None] | None = None
        self._users_ready: AsyncResult[int] = AsyncResult()
        self._classes_on: dict[str, list[str]] = {}
        self._quitting = self._stopped_early = self._restarting = False
        self._exit_code: int = ExitCode.INVALID
        self._settled_code: int | None = None
        self._stdout = sys.stdout
        self._exporter = Exporter(given.metrics)
        self._take_over_users_and_time()
        self._take_over_output()
        self._refuse_resizing()
        self._runner.register_message(messages.HELLO, self._on_hello)
        self._runner.register_message(messages.REPLY, self._on_reply)
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._on_test_stopping)
        environment.events.test_stop.add_listener(self._on_test_stop)
        environment.events.quitting.add_listener(self._on_quitting)
        # These are fired in reverse, so the run is over before the locustfile's listeners and this one comes last.
        environment.events.quitting._handlers.insert(0, self._after_quitting)
        if self._options.expect_workers_max_wait and (self._options.headless or self._options.autostart):
            gevent.spawn_later(self._options.expect_workers_max_wait, self._give_up_on_workers)
            # Locust would give up with exit code 1, which says that the server fell short.
            self._options.expect_workers_max_wait = 0
        if self._options.processes:
            gevent.spawn(self._watch_forks, forks)
            # Locust would exit while the workers that it forked are still leaving.
            atexit.register(await_exits, forks, _FORKED_EXIT_S)
        if environment.web_ui:
            guard_start_form(environment, given.options.url, self._on_start_form)

    def _take_over_users_and_time(self) -> None:
        environment, options, commission = self._environment, self._options, self._commission
        self._bystanders = 0
        self._share_users(options.num_users, None, environment.user_classes)
        environment.dispatcher_class = dispatcher_of(lambda: self._bystanders, lambda: self._users_ready.get() or 0)
        # Locust would wait for its count of users to match the number that it spawned, which leaves ours out.
        os.environ["LOCUST_WAIT_FOR_WORKERS_REPORT_AFTER_RAMP_UP"] = "0"
        if options.html_file and (options.headless or options.autostart):
            process_html_filename(options)
        options.run_time = None
        options.spawn_rate = options.spawn_rate or _BYSTANDERS_A_SECOND
        if isinstance(commission, PlanCommission):
            load = commission.plan.load
            options.num_users = (
                options.num_users or (load.concurrency or load.agents or load.sessions) + self._bystanders
            )
            if environment.host:
                environment.host = options.host = address(commission.plan.target)
        self._users_in_form = options.num_users
        if options.headless:
            options.num_users = self._bystanders

    def _take_over_output(self) -> None:
        """Locust's tables round to milliseconds and take in the warm-up, so they are printed only if asked for."""
        options = self._options
        self._shows_progress = not options.only_summary
        options.only_summary = options.only_summary or not options.print_stats
        if options.json:
            sys.stdout = sys.stderr

    def _refuse_resizing(self) -> None:
        """Locust's keys w, W, s and S resize a test by starting it again, and so may a locustfile."""
        runner, start = self._runner, self._runner.start

        def start_unless_resizing(user_count: int, *args: Any, **kwargs: Any) -> None:
            if self._is_playing and user_count != runner.target_user_count:
                logging.getLogger(__name__).warning("A run cannot be resized. For a load that changes, write `stages`.")
            else:
                start(user_count, *args, **kwargs)

        runner.start = start_unless_resizing  # type: ignore[method-assign]

    @property
    def _is_playing(self) -> bool:
        return self._playing is not None and not self._playing.dead

    def _share_users(self, users: int | None, run_time_s: int | None, classes: list[type[User]]) -> None:
        bystanders = bystander_count(classes, users)
        if users is not None and users <= bystanders:
            raise CannotStart(f"Of {users} users, none is left for MCP once the other classes have their share.")
        if isinstance(self._first_commission, PlanCommission) and (run_time_s or users):
            self._commission = self._first_commission.resized(users and users - bystanders, run_time_s)
        self._bystanders = bystanders

    def _on_start_form(self, users: int, run_time_s: int | None, classes: list[type[User]]) -> None:
        """A number of users that was left as offered means the plan as it is. Any other means what -u does."""
        unchanged = users == self._users_in_form and self._given.options.users is None and not run_time_s
        self._commission = self._first_commission
        self._share_users(None if unchanged else users, run_time_s, classes)
        if self._is_playing:
            # A run has one load, so a new size ends it and starts another.
            self._restarting = True
            self._runner.stop()

    def _give_up_on_workers(self) -> None:
        runner, expected = self._runner, self._options.expect_workers
        if isinstance(runner, MasterRunner) and not self._run and runner.worker_count < expected:
            self._never_start(f"Only {runner.worker_count} of {expected} workers connected in time.")

    def _watch_forks(self, forks: list[psutil.Process]) -> None:
        """Locust would wait for ever for a worker that ended before it joined."""
        while not (self._run or self._quitting):
            if sum(map(_is_alive, forks)) < self._options.processes:
                self._never_start("A worker of --processes ended before the run began.")
            gevent.sleep(_WATCH_FORKS_EVERY_S)

    def _never_start(self, why: str) -> None:
        print(f"loadgen: {why}", file=sys.stderr)
        self._runner.quit()
        # gevent hands this on to the main greenlet.
        sys.exit(ExitCode.NEVER_STARTED)

    def _on_hello(self, msg: Message, **_: Any) -> None:
        if isinstance(self._runner, MasterRunner):
            self._classes_on[msg.node_id] = msg.data.get("classes", [])
            self._runner.send_message(CHOICE, choice_of(self._environment.user_classes), msg.node_id)
        if self._run:
            self._run.fleet.hello(msg.node_id, str(msg.data.get("version")))

    def _on_reply(self, msg: Message, **_: Any) -> None:
        if self._run:
            try:
                self._run.fleet.take(msg.node_id, msg.data)
            except Exception:
                # Locust would log it and carry on, with figures missing or an answer awaited for ever.
                logging.getLogger(__name__).exception("A worker's message could not be taken in")
                self._run.fleet.interrupt("mcp-loadgen itself failed")

    def _on_test_start(self, **_: Any) -> None:
        self._users_ready, self._exit_code = AsyncResult(), ExitCode.INVALID
        self._stopped_early = self._restarting = False
        self._run = ResultWriter(
            self._runner, self._job, on_users_ready=self._on_users_ready, progress=self._shows_progress
        )
        self._exporter.watch(self._run.aggregator)
        self._playing = gevent.spawn(self._play, self._run)

    def _on_users_ready(self, users: int) -> None:
        assert self._run
        # Preflight's calls must reach Locust's statistics before --reset-stats clears them.
        self._run.aggregator.post()
        self._users_ready.set(users)
        gevent.sleep(0)

    @contextmanager
    def _job(self) -> Iterator[Job]:
        ours = mcp_classes(self._environment.user_classes)
        if not ours:
            raise CannotStart("None of the chosen user classes is an McpUser.")
        for each in ours:
            each.check_tasks()
            self._check_workers_have(each.__name__)
        planned = any(issubclass(each, PlanUser) for each in ours)
        warning = None if self._given.check else self._exporter.open()
        with self._commission.job(remote=self._remote, planned=planned) as job:
            job.warnings += [warning] if warning else []
            yield job

    def _check_workers_have(self, name: str) -> None:
        assert self._run
        for member in self._run.fleet.members:
            if name not in self._classes_on.get(member.id, [name]):
                raise CannotStart(f"Worker {member.name} has no user class {name}. Give it the master's locustfile.")

    def _play(self, run: ResultWriter) -> None:
        try:
            run.play()
            self._exit_code = run.exit_code
        finally:
            if not (self._quitting or self._stopped_early):
                gevent.spawn(self._end_test)

    def _end_test(self) -> None:
        if not self._options.headless:
            self._runner.stop()
        self._quit_if_unattended()

    def _quit_if_unattended(self) -> None:
        options, run = self._options, self._run
        if not options.headless:
            if not options.autostart or options.autoquit == -1:
                return
            gevent.sleep(options.autoquit)
            if self._run is not run:
                return
        if self._exit_code != ExitCode.NEVER_STARTED:
            self._exporter.await_last_scrape(fleet=self._remote)
        self._runner.quit()
        if self._environment.web_ui:
            self._environment.web_ui.stop()

    def _on_test_stopping(self, **_: Any) -> None:
        if self._playing is None or self._playing.dead:
            return
        self._stopped_early = True
        if isinstance(self._runner, MasterRunner) and not self._runner.worker_count and not self._quitting:
            # Locust stops the test when the last worker goes. The run names that loss itself.
            self._playing.join()
        else:
            self._stop_run(STOPPED_BY_HAND)

    def _on_test_stop(self, **_: Any) -> None:
        """After `runner.stop()`, Locust would leave at the end of --run-time, which we have taken over."""
        if self._stopped_early and not (self._quitting or self._restarting):
            gevent.spawn(self._quit_if_unattended)

    def _on_quitting(self, **_: Any) -> None:
        self._quitting = True
        self._stop_run("Interrupted")

    def _stop_run(self, how: str) -> None:
        if self._run and self._playing is not None and not self._playing.dead:
            self._run.fleet.interrupt(how)
            self._playing.join()

    def _explain_exit_code(self, code: int, reason: str) -> None:
        print(f"loadgen: Exit code {code}. {reason}", file=sys.stderr)
        if self._exit_code == ExitCode.OK and self._run and (folder := self._run._folder.path):
            try:
                fail_stored_results(folder, code, reason)
            except CannotStart as error:
                print(f"loadgen: {error}", file=sys.stderr)

    def _after_quitting(self, **_: Any) -> None:
        # After SIGTERM, Locust shuts down twice over.
        if self._settled_code is None:
            methods = {series.method for series in self._run.aggregator.totals} if self._run else set()
            self._settled_code, reason = exit_code(self._environment, self._exit_code, methods)
            if reason:
                self._explain_exit_code(self._settled_code, reason)
        self._environment.process_exit_code = int(self._settled_code)
        logging.getLogger("locust.stats_logger").disabled = not self._options.print_stats
        sys.stdout = self._stdout
