"""A worker's part in a Locust process: a `Worker` for each test that Locust starts, while there is a master."""

import logging
import os
from functools import partial
from typing import Any

import gevent
from locust.env import Environment
from locust.rpc import Message
from locust.runners import STATE_INIT, WorkerRunner

from loadgen import __version__, messages
from loadgen.errors import ExitCode
from loadgen.locust_plugin.users.classes import CLASS_WEIGHTS, apply_class_weights, class_weights
from loadgen.locust_plugin.users.factory import LocustUsers
from loadgen.worker.worker import Worker

# Locust would go on for a minute, sending load that no master records.
_MASTER_SILENT_S = 10


class WorkerAdapter:
    def __init__(self, environment: Environment, forked_from: int | None) -> None:
        assert environment.runner
        self._environment, self._runner = environment, environment.runner
        self._worker: Worker | None = None
        self._silent_s = 0
        self._classes = list(environment.user_classes)
        self._runner.register_message(messages.ORDER, self._on_order)
        environment.events.test_start.add_listener(self._on_test_start)
        environment.events.test_stopping.add_listener(self._finish)
        if isinstance(self._runner, WorkerRunner):
            # Only the master's exit code tells how the run went.
            environment.process_exit_code = ExitCode.OK
            self._runner.register_message(CLASS_WEIGHTS, self._on_class_weights)
            environment.events.quitting.add_listener(self._finish)
            environment.events.heartbeat_received.add_listener(self._on_heartbeat)
            gevent.spawn(self._watch_master, forked_from)
            if self._runner.worker_state == STATE_INIT:
                # Locust may start no test on a worker that joins during one, and the master must still name it.
                self._say_hello()
            else:
                # Locust connects before it fires `init`, so the test can start before we listen for it.
                self._on_test_start()

    def _on_test_start(self, **_: Any) -> None:
        self._worker = Worker(partial(LocustUsers, self._runner), partial(self._runner.send_message, messages.REPLY))
        self._say_hello()

    def _say_hello(self) -> None:
        self._runner.send_message(
            messages.HELLO, {"version": __version__, "classes": list(class_weights(self._classes))}
        )

    def _on_class_weights(self, msg: Message, **_: Any) -> None:
        apply_class_weights(msg.data, self._environment, self._classes)

    def _on_order(self, msg: Message, **_: Any) -> None:
        self._silent_s = 0
        if self._worker:
            self._worker.take(msg.data)

    def _finish(self, **_: Any) -> None:
        if self._worker:
            self._worker.finish().join()

    def _on_heartbeat(self, **_: Any) -> None:
        self._silent_s = 0

    def _watch_master(self, forked_from: int | None) -> None:
        while self._silent_s < _MASTER_SILENT_S and forked_from in (None, os.getppid()):
            gevent.sleep(1)
            self._silent_s += self._worker is not None and self._worker.is_loading
        logging.getLogger(__name__).error("The master is gone, so this worker stops its load and leaves.")
        self._environment.process_exit_code = ExitCode.INVALID
        self._finish()
        self._runner.quit()
