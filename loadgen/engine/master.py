"""The master's part in a Locust process: a run for each test that Locust starts, and the exit code."""

import atexit
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gevent
import psutil
from locust.env import Environment
from locust.rpc import Message
from locust.runners import MasterRunner

from loadgen.engine import messages
from loadgen.engine.bystanders import bystander_count, dispatcher_of
from loadgen.engine.commission import Commission, PlanCommission
from loadgen.engine.job import Job
from loadgen.engine.options import Given
from loadgen.engine.run import STOPPED_BY_HAND, Run
from loadgen.engine.user import McpUser, PlanUser
from loadgen.engine.web import guard_start_form
from loadgen.errors import CannotStart, ExitCode
from loadgen.plan.secrets import address
from loadgen.report.exporter import Exporter
from loadgen.transport.child import await_exits

_BYSTANDERS_A_SECOND = 100
_FORKED_EXIT_S = 5.0


class Master:
    def __init__(self, environment: Environment, given: Given, commission: Commission) -> None:
        assert environment.runner
        assert environment.parsed_options
        self._environment, self._runner, self._options = environment, environment.runner, environment.parsed_options
        self._given = given
        self._first_commission = self._commission = commission
        self._remote = isinstance(self._runner, MasterRunner) and not self._options.processes
        self._run: Run | None = None
        self._playing: gevent.Greenlet[..., None] | None = None
        self._quitting = False
        self._exporter = Exporter(given.metrics)
        self._take_over_users_and_time()
        environment.process_exit_code = ExitCode.INVALID
        self._runner.register_message(messages.HELLO, self._on_hello)
        self._runner.register_message(messages.REPLY, self._on_reply)
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._on_test_stopping)
        environment.events.quitting.add_listener(self._on_quitting)
        if self._options.expect_workers_max_wait and (self._options.headless or self._options.autostart):
            gevent.spawn_later(self._options.expect_workers_max_wait, self._give_up_on_workers)
            # Locust would give up with exit code 1, which says that the server fell short.
            self._options.expect_workers_max_wait = 0
        if self._options.processes:
            # Locust would exit while the workers that it forked are still leaving.
            atexit.register(await_exits, psutil.Process().children(), _FORKED_EXIT_S)
        if environment.web_ui:
            guard_start_form(environment, self._on_start_form)

    def _take_over_users_and_time(self) -> None:
        environment, options, commission = self._environment, self._options, self._commission
        self._bystanders = 0
        self._share_users(options.num_users, None)
        environment.dispatcher_class = dispatcher_of(lambda: self._bystanders)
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

    def _share_users(self, users: int | None, run_time_s: int | None) -> None:
        bystanders = bystander_count(self._environment.user_classes, users)
        if users is not None and users <= bystanders:
            raise CannotStart(f"Of {users} users, none is left for MCP once the other classes have their share.")
        if isinstance(self._first_commission, PlanCommission) and (run_time_s or users):
            self._commission = self._first_commission.resized(users and users - bystanders, run_time_s)
        self._bystanders = bystanders

    def _on_start_form(self, users: int, run_time_s: int | None) -> None:
        """A number of users that was left as offered means the plan as it is. Any other means what -u does."""
        unchanged = users == self._users_in_form and self._given.options.users is None and not run_time_s
        self._commission = self._first_commission
        self._share_users(None if unchanged else users, run_time_s)
        if self._playing is not None and not self._playing.dead:
            # A run has one load, so a new size ends it and starts another.
            self._runner.stop()

    def _give_up_on_workers(self) -> None:
        runner, expected = self._runner, self._options.expect_workers
        if isinstance(runner, MasterRunner) and not self._run and runner.worker_count < expected:
            print(f"loadgen: Only {runner.worker_count} of {expected} workers connected in time.", file=sys.stderr)
            runner.quit()
            # gevent hands this on to the main greenlet.
            sys.exit(ExitCode.NEVER_STARTED)

    def _on_hello(self, msg: Message, **_: Any) -> None:
        if self._run:
            self._run.fleet.hello(msg.node_id, str(msg.data.get("version")))

    def _on_reply(self, msg: Message, **_: Any) -> None:
        if self._run:
            self._run.fleet.take(msg.node_id, msg.data)

    def _on_test_start(self, **_: Any) -> None:
        self._run = Run(self._runner, self._job)
        self._exporter.watch(self._run.ledger)
        self._playing = gevent.spawn(self._play, self._run)

    @contextmanager
    def _job(self) -> Iterator[Job]:
        ours = [each for each in self._environment.user_classes if issubclass(each, McpUser)]
        if not ours:
            raise CannotStart("None of the chosen user classes is an McpUser.")
        for each in ours:
            each.check_tasks()
        planned = any(issubclass(each, PlanUser) for each in ours)
        warning = None if self._given.check else self._exporter.open()
        with self._commission.job(remote=self._remote, planned=planned) as job:
            job.warnings += [warning] if warning else []
            yield job

    def _play(self, run: Run) -> None:
        try:
            run.play()
        finally:
            self._environment.process_exit_code = int(run.exit_code)
            if not self._quitting and not run.fleet.interruption:
                gevent.spawn(self._end_test)

    def _end_test(self) -> None:
        options = self._options
        if not options.headless:
            self._runner.stop()
            if not options.autostart or options.autoquit == -1:
                return
            gevent.sleep(options.autoquit)
        if self._environment.process_exit_code != ExitCode.NEVER_STARTED:
            self._exporter.await_last_scrape(fleet=self._remote)
        self._runner.quit()
        if self._environment.web_ui:
            self._environment.web_ui.stop()

    def _on_test_stopping(self, **_: Any) -> None:
        if isinstance(self._runner, MasterRunner) and not self._runner.worker_count and not self._quitting:
            # Locust stops the test when the last worker goes. The run names that loss itself.
            if self._playing is not None:
                self._playing.join()
        else:
            self._stop_run("Stopped" if self._options.headless else STOPPED_BY_HAND)

    def _on_quitting(self, **_: Any) -> None:
        self._quitting = True
        self._stop_run("Interrupted")

    def _stop_run(self, how: str) -> None:
        if self._run and self._playing is not None and not self._playing.dead:
            self._run.fleet.interrupt(how)
            self._playing.join()
