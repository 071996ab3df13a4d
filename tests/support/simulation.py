"""The real coordinator and workers in this process, on a fake clock, against a simulated server."""

import json
from collections import Counter
from contextlib import nullcontext
from functools import partial

import gevent
import pytest
from gevent.lock import Semaphore

from loadgen import __version__
from loadgen.client.connector import Route
from loadgen.coordinator import result_writer
from loadgen.coordinator.coordinator import Coordinator
from loadgen.coordinator.fleet import WorkerLink
from loadgen.coordinator.job import Job
from loadgen.metrics.resources import OwnUsage, OwnWatch
from loadgen.plan.model import Plan
from loadgen.plan.options import Options
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure
from loadgen.strategy.choose import strategy_for
from loadgen.summary.environment import EnvironmentInfo
from loadgen.worker import preflight, worker
from loadgen.worker.context import WorkerContext
from tests.support.fake_clock import fake_clock
from tests.support.runs import Ended

TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("work", "create", "pay", "delete")]


class Server:
    """It is also the connector to itself. A tool's `s` argument, or else `service_s`, is how long it takes."""

    origin, children = None, frozenset()

    def __init__(self):
        self.service_s, self.open_s, self.slots = 0.01, 0.0, Semaphore(1_000_000)
        self.received, self.answered, self.closed = [], Counter(), Counter()
        self.failure_of = lambda request: None

    def connector(self, context, target, _):
        self.target, self.meter = target, context.meter
        return self

    def detect(self):
        return Session(self), Route("http", "2025-11-25")

    def open(self, route, number):
        gevent.sleep(self.open_s)
        return Session(self)

    def learn(self, route, catalog):
        return {}

    def skipped_output(self):
        return ""

    def close(self):
        pass


class Session:
    lost = on_lost = None

    def __init__(self, server):
        self._server, self._serving = server, {}

    def start(self, call):
        self._server.received.append(call.request)
        call.holder, self._serving[call] = self, gevent.spawn(self._serve, call)

    def _serve(self, call):
        with self._server.slots:
            gevent.sleep(call.request.params["arguments"].get("s", self._server.service_s))
        if self._serving.pop(call, None) is not None:
            self._server.answered[call.request.name] += 1
            call.done(call, self._server.failure_of(call.request) or {"content": []})

    def cancel(self, call):
        self._serving.pop(call).kill(block=False)

    def close(self, *, politely=True):
        self._server.closed["politely" if politely else "abandoned"] += 1


class Users:
    """Stands in for Locust: every user runs the plan."""

    runs_plan, stop_timeout_s = True, 0.0

    def __init__(self, context):
        self.context, self.spawned = context, []

    def spawn(self, workload, mix, seed, users):
        self.spawned += users
        for user in users:
            user.name, user.behavior, user.next_iteration = "User", self, workload.iterations_of(user)
            gevent.spawn(self._start, user)

    def _start(self, user):
        user.start_failure = user.sessions.first and user.sessions.first.wait()
        user.ready.set()

    def on_error(self, error):
        if not isinstance(error, Failure):
            raise error
        return error

    def _nothing(self, *_):
        pass

    preflight_listener = check_open_loop = before_step = exit = close = _nothing


class Simulation:
    def __init__(self, folder, clock, capsys):
        self.server, self.clock, self.folder, self._capsys = Server(), clock, folder, capsys
        self.workers, self.users, self.cut_off = {}, [], set()
        self.versions, self.on_users_ready = {}, lambda users: None

    def at(self, seconds, action):
        """So long from now."""
        gevent.spawn_later(seconds, action)

    def run(self, workers=1, workload=({"tool": "work", "args": {}},), sections=None, **load):
        fields = {"target": {"url": "http://127.0.0.1/mcp"}, "workload": list(workload)} | (sections or {})
        plan = Plan.model_validate_json(json.dumps(fields | {"load": {"warmup": "0s"} | load}))
        job = Job(Options(out=self.folder), {"": plan}, strategy_for(plan, nearby=True))
        link = WorkerLink(lambda: list(self.workers), lambda _, data, to: self.workers[to].take(data))
        self.coordinator = coordinator = Coordinator(link, lambda: nullcontext(job), on_users_ready=self.on_users_ready)
        self.workers = {
            f"host_{index}": worker.Worker(self._new_users, partial(self._reply, f"host_{index}"))
            for index in range(workers)
        }
        for worker_id in self.workers:
            coordinator.fleet.hello(worker_id, self.versions.get(worker_id, __version__))
        started_s = self.clock.now()
        with gevent.Timeout(3600):
            coordinator.run()
            gevent.joinall([each.finish() for each in self.workers.values()])
        self.seconds = self.clock.now() - started_s
        return Ended(coordinator.exit_code, *self._capsys.readouterr(), self.folder)

    def _new_users(self, context):
        self.users.append(Users(context))
        return self.users[-1]

    def _reply(self, worker_id, data):
        if worker_id not in self.cut_off:
            self.coordinator.fleet.take(worker_id, data)


@pytest.fixture
def simulation(tmp_path, monkeypatch, capsys):
    with fake_clock(monkeypatch) as clock:
        simulation = Simulation(tmp_path / "results", clock, capsys)
        monkeypatch.setattr(WorkerContext, "connector", lambda *given: simulation.server.connector(*given))
        monkeypatch.setattr(preflight, "read_catalog", lambda *_: Catalog("2025-11-25", tools=TOOLS))
        # What is left reads this machine, changes this process, or is slow and has tests of its own.
        monkeypatch.setattr(preflight, "describe_machine", EnvironmentInfo)
        monkeypatch.setattr(OwnWatch, "sample", lambda _: IDLE)
        monkeypatch.setattr(worker.gc, "freeze", lambda: None)
        monkeypatch.setattr(result_writer, "write_views", lambda *_: None)
        yield simulation


IDLE = OwnUsage(**dict.fromkeys(OwnUsage.__struct_fields__, 0) | {"cpu_limit": 1.0})
