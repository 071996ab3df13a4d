"""The master's side of a Locust process: a run for each test that Locust starts, and the exit code."""

import atexit
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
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
from loadgen.coordinator.coordinator import STOPPED_BY_HAND, Coordinator
from loadgen.coordinator.exit_code import fail_stored_results, process_exit_code
from loadgen.coordinator.fleet import LOCAL, WorkerLink
from loadgen.coordinator.job import Job
from loadgen.coordinator.plan_job import PlanJob
from loadgen.errors import CannotStart, ExitCode
from loadgen.locust_plugin import private_api
from loadgen.locust_plugin.statistics import feed_statistics
from loadgen.locust_plugin.users.classes import CLASS_WEIGHTS, class_weights, mcp_classes
from loadgen.locust_plugin.users.other_users import count_other_users, dispatcher_of
from loadgen.locust_plugin.users.user import PlanUser
from loadgen.locust_plugin.web import guard_start_form
from loadgen.plan.credentials import address
from loadgen.prometheus.exporter import Exporter
from loadgen.transport.stdio.child import await_exits

_OTHER_USERS_A_SECOND = 100
_FORKED_EXIT_S = 5.0
_WATCH_FORKS_EVERY_S = 0.5

_log = logging.getLogger(__name__)


class MasterAdapter:
    def __init__(self, environment: Environment, job: Job, forks: list[psutil.Process]) -> None:
        """`forks` are the workers of --processes."""
        runner, options, events = environment.runner, environment.parsed_options, environment.events
        assert runner
        assert options
        self._environment, self._runner, self._options = environment, runner, options
        self._first_job = self._job = job
        self._remote = isinstance(runner, MasterRunner) and not options.processes
        self._run: Coordinator | None = None
        self._running: gevent.Greenlet[..., None] | None = None
        self._users_ready: AsyncResult[int] = AsyncResult()
        self._classes_on: dict[str, list[str]] = {}
        self._quitting = self._stopped_early = self._restarting = False
        self._exit_code: int = ExitCode.INVALID
        self._final_code: int | None = None
        self._exporter = Exporter(job.options.metrics)
        self._take_over_users_and_time()
        # Locust's tables round to milliseconds and take in the warm-up, so they are printed only if asked for.
        self._shows_progress = not options.only_summary
        options.only_summary = options.only_summary or not options.print_stats
        self._stdout, sys.stdout = sys.stdout, sys.stderr if options.json else sys.stdout
        runner.register_message(messages.HELLO, self._on_hello)
        runner.register_message(messages.REPLY, self._on_reply)
        events.test_start.add_listener(self._on_test_start)
        events.test_stopping.add_listener(self._on_test_stopping)
        events.test_stop.add_listener(self._on_test_stop)
        # These are fired in reverse, so the run is over before the locustfile's listeners hear of it.
        events.quitting.add_listener(self._on_quitting)
        private_api.after_all_quitting_listeners(self._set_exit_code)
        private_api.around_starting(runner, self._start_unless_resizing)
        if options.expect_workers_max_wait and (options.headless or options.autostart):
            gevent.spawn_later(options.expect_workers_max_wait, self._give_up_on_workers)
            # Locust would give up with exit code 1, which says that the server fell short.
            options.expect_workers_max_wait = 0
        if options.processes:
            gevent.spawn(self._watch_forks, forks)
            # Locust would exit while the workers that it forked are still leaving.
            atexit.register(await_exits, forks, _FORKED_EXIT_S)
        if environment.web_ui:
            guard_start_form(environment, job.options.url, self._on_start_form)

    def _take_over_users_and_time(self) -> None:
        """The coordinator spawns MCP users and ends the run. Locust is left to spawn the other users."""
        environment, options, job = self._environment, self._options, self._job
        if options.equal_weights:
            # Locust would do it only after we have shared out the users.
            environment.assign_equal_weights()
        self._share_users(options.num_users, None, environment.user_classes)
        environment.dispatcher_class = dispatcher_of(lambda: self._other_users, lambda: self._users_ready.get() or 0)
        # Locust would wait for its count of users to match the number that it spawned, which leaves ours out.
        os.environ["LOCUST_WAIT_FOR_WORKERS_REPORT_AFTER_RAMP_UP"] = "0"
        if options.html_file and (options.headless or options.autostart):
            process_html_filename(options)
        options.run_time, options.spawn_rate = None, options.spawn_rate or _OTHER_USERS_A_SECOND
        if isinstance(job, PlanJob):
            ours = job.plan.load.concurrency or job.plan.load.agents or job.plan.load.sessions
            options.num_users = options.num_users or ours + self._other_users
            if environment.host:
                environment.host = options.host = address(job.plan.target)
        self._users_in_form = options.num_users
        if options.headless:
            options.num_users = self._other_users

    def _share_users(self, users: int | None, run_time_s: int | None, classes: list[type[User]]) -> None:
        others = count_other_users(classes, users)
        if users is not None and users <= others:
            raise CannotStart(f"Of {users} users, none is left for MCP once the other classes have their share.")
        if isinstance(self._first_job, PlanJob):
            self._job = self._first_job.resized(users and users - others, run_time_s)
        self._other_users = others

    def _start_unless_resizing(self, start: Callable[..., None], user_count: int, *args: Any, **kwargs: Any) -> None:
        """Locust's keys w, W, s and S resize a test by starting it again, and so may a locustfile."""
        if self._running is not None and user_count != self._runner.target_user_count:
            _log.warning("A run cannot be resized. For a load that changes, write `stages` in the plan.")
        else:
            start(user_count, *args, **kwargs)

    def _on_start_form(self, users: int, run_time_s: int | None, classes: list[type[User]]) -> None:
        """A number of users that was left as offered means the plan as it is. Any other means what -u does."""
        unchanged = users == self._users_in_form and self._first_job.options.users is None and not run_time_s
        self._share_users(None if unchanged else users, run_time_s, classes)
        if self._running is not None:
            # A run has one load, so a new size ends it and starts another.
            self._restarting = True
            self._runner.stop()

    def _give_up_on_workers(self) -> None:
        runner, expected = self._runner, self._options.expect_workers
        if isinstance(runner, MasterRunner) and not self._run and runner.worker_count < expected:
            self._exit_unstarted(
                f"Only {runner.worker_count} of {expected} workers connected within --expect-workers-max-wait."
            )

    def _watch_forks(self, forks: list[psutil.Process]) -> None:
        """Locust would wait for ever for a worker that ended before it joined."""
        while not (self._run or self._quitting):
            if sum(map(_is_alive, forks)) < self._options.processes:
                self._exit_unstarted("A worker of --processes ended before the run began.")
            gevent.sleep(_WATCH_FORKS_EVERY_S)

    def _exit_unstarted(self, why: str) -> None:
        print(f"loadgen: {why}", file=sys.stderr)
        self._runner.quit()
        # gevent hands this on to the main greenlet.
        sys.exit(ExitCode.NEVER_STARTED)

    def _on_hello(self, msg: Message, **_: Any) -> None:
        if isinstance(self._runner, MasterRunner):
            self._classes_on[msg.node_id] = msg.data.get("classes", [])
            self._runner.send_message(CLASS_WEIGHTS, class_weights(self._environment.user_classes), msg.node_id)
        if self._run:
            self._run.fleet.hello(msg.node_id, str(msg.data.get("version")))

    def _on_reply(self, msg: Message, **_: Any) -> None:
        if self._run:
            self._run.fleet.take(msg.node_id, msg.data)

    def _on_test_start(self, **_: Any) -> None:
        self._users_ready, self._exit_code = AsyncResult(), ExitCode.INVALID
        self._stopped_early = self._restarting = False
        link = WorkerLink(self._worker_ids, self._runner.send_message, self._environment.stop_timeout or 0.0)
        self._run = Coordinator(
            link,
            self._started_job,
            on_calls=partial(feed_statistics, self._runner.stats),
            on_users_ready=self._on_users_ready,
            progress=self._shows_progress,
        )
        self._exporter.watch(self._run.aggregator)
        self._running = gevent.spawn(self._run_to_end, self._run)

    def _worker_ids(self) -> list[str]:
        if not isinstance(self._runner, MasterRunner):
            return [LOCAL]
        clients = self._runner.clients
        return [each.id for each in clients.ready + clients.spawning + clients.running]

    def _on_users_ready(self, users: int) -> None:
        assert self._run
        # Preflight's calls must reach Locust's statistics before --reset-stats clears them.
        self._run.aggregator.post()
        self._users_ready.set(users)
        gevent.sleep(0)

    @contextmanager
    def _started_job(self) -> Iterator[Job]:
        assert self._run
        job, ours = self._job, mcp_classes(self._environment.user_classes)
        if not ours:
            raise CannotStart("None of the chosen user classes is an McpUser.")
        for each in ours:
            each.check_tasks()
            for worker in self._run.fleet.members:
                if (name := each.__name__) not in self._classes_on.get(worker.id, [name]):
                    raise CannotStart(f"Worker {worker.name} has no class {name}. Give it the master's locustfile.")
        if isinstance(job, PlanJob):
            # A locustfile may start the test again, and a job's strategy cannot be used twice.
            self._job = job.resized(None, None)
        if not job.check_only and (warning := self._exporter.open()):
            job.warnings.append(warning)
        with job.started(remote=self._remote, runs_plan=any(issubclass(each, PlanUser) for each in ours)):
            yield job

    def _run_to_end(self, run: Coordinator) -> None:
        try:
            run.run()
            self._exit_code = run.exit_code
        finally:
            self._running = None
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
        self._stopped_early = self._running is not None
        # Locust stops the test when the last worker goes. The run reports that loss itself.
        lost_workers = isinstance(self._runner, MasterRunner) and not self._runner.worker_count and not self._quitting
        self._await_run(None if lost_workers else STOPPED_BY_HAND)

    def _on_test_stop(self, **_: Any) -> None:
        """After `runner.stop()`, Locust would leave at the end of --run-time, which we have taken over."""
        if self._stopped_early and not (self._quitting or self._restarting):
            gevent.spawn(self._quit_if_unattended)

    def _on_quitting(self, **_: Any) -> None:
        self._quitting = True
        self._await_run("Interrupted")

    def _await_run(self, interruption: str | None) -> None:
        if self._run and (running := self._running) is not None:
            if interruption:
                self._run.fleet.interrupt(interruption)
            running.join()

    def _set_exit_code(self, **_: Any) -> None:
        # After SIGTERM, Locust shuts down twice over.
        if self._final_code is None:
            self._final_code = self._decide_exit_code()
        self._environment.process_exit_code = int(self._final_code)
        logging.getLogger("locust.stats_logger").disabled = not self._options.print_stats
        sys.stdout = self._stdout

    def _decide_exit_code(self) -> int:
        ours = {series.method for series in self._run.aggregator.totals} if self._run else set()
        failed = {f"{each.method} {each.name}" for each in self._runner.errors.values() if each.method not in ours}
        code, reason = process_exit_code(
            self._exit_code,
            asked=self._environment.process_exit_code,
            other_failures=[*sorted(failed), *private_api.other_users_exceptions(self._runner)],
            code_on_error=self._options.exit_code_on_error,
            crashed=private_api.unhandled_exception(),
        )
        if reason:
            print(f"loadgen: Exit code {code}. {reason}", file=sys.stderr)
        if reason and self._exit_code == ExitCode.OK and self._run and (folder := self._run.folder):
            try:
                fail_stored_results(folder, code, reason)
            except CannotStart as error:
                print(f"loadgen: {error}", file=sys.stderr)
        return code


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
