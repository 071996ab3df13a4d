"""A worker's side of one run: it carries out the coordinator's orders, one at a time.

A single process is its own worker, through the same messages.
"""

import gc
from collections.abc import Callable
from functools import partial

import gevent
from gevent.pool import Group
from gevent.queue import Queue
from locust.runners import Runner

from loadgen import messages
from loadgen.client.connector import Connector
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.errors import CannotStart
from loadgen.locust_plugin.users.events import UserEvents
from loadgen.locust_plugin.users.user import McpUser, PlanUser, Services, in_user_code, refuse_wait_time_at_a_rate
from loadgen.messages import (
    Begin,
    Done,
    Failed,
    Finish,
    Finished,
    Halt,
    Order,
    Preflight,
    Prepare,
    Progress,
    Refused,
    Reply,
    Resize,
    Spawned,
    StopAsked,
    UsersStopped,
)
from loadgen.plan.model import Plan
from loadgen.worker.context import WorkerContext
from loadgen.worker.crash_watch import CrashWatch
from loadgen.worker.floor import CLEAN_UP_S, UNSTOPPABLE, wait_until
from loadgen.worker.preflight import preflight
from loadgen.worker.reporter import Reporter
from loadgen.worker.step_runner import StepRunner
from loadgen.worker.user_pool import UserPool
from loadgen.workload.mix import Mix, templated

_CLOSING_TIMEOUT_S = 20.0


class Worker:
    def __init__(self, runner: Runner, send: Callable[[bytes], None]) -> None:
        self._runner = runner
        self._send_bytes = send
        self._station = WorkerContext()
        self._reporter = Reporter(self._station, self._send)
        self._events = UserEvents(runner, self._station.redact)
        self._services = Services(self._station.floor, self._events, self._end_run, self._fail_run)
        self._crash_watch = CrashWatch(self._fail_run, self._station.redact)
        self._sending = Group()
        self._failed = False
        self._runner_methods = {name: getattr(runner, name) for name in ("quit", "stop")}
        for name in self._runner_methods:
            setattr(runner, name, partial(self._on_runner_call, name))
        self._preflown: tuple[ReconnectingSession, Connector] | None = None
        self._crew: UserPool | None = None
        self._crews: dict[str, UserPool] = {}
        self._shifts: list[StepRunner] = []
        self._orders: Queue[Order] = Queue()
        self._loop = gevent.spawn(self._work)
        self._finishing: gevent.Greenlet[..., None] | None = None

    @property
    def is_loading(self) -> bool:
        return self._crew is not None

    def _send(self, reply: Reply) -> None:
        self._send_bytes(messages.pack(reply))

    def _send_soon(self, reply: Reply) -> None:
        """For the event loop, which must not block."""
        self._sending.spawn(self._send, reply)

    def _end_run(self, reason: str) -> None:
        self._send_soon(StopAsked(self._station.safe(reason)))

    def _fail_run(self, reason: str) -> None:
        if not self._failed:
            self._failed = True
            self._send_soon(Failed(self._station.safe(reason)))

    def _on_runner_call(self, name: str, *arguments: object, **keywords: object) -> None:
        """Locust's own way out would wait for the very task that asks for it."""
        running = self._station.floor.running.get(gevent.getcurrent())
        if running:
            running[0].leaving = True
        if running or in_user_code():
            self._end_run(f"The locustfile called runner.{name}().")
        else:
            self._runner_methods[name](*arguments, **keywords)

    def take(self, data: bytes) -> None:
        order = messages.unpack_order(data)
        if isinstance(order, Finish):
            self.finish()
        else:
            self._orders.put(order)

    def _work(self) -> None:
        for order in self._orders:
            try:
                self._carry_out(order)
            except CannotStart as error:
                self._send(Refused(self._station.safe_lines(str(error))))
            except Exception as error:
                self._crash_watch.report(error)

    def _carry_out(self, order: Order) -> None:
        match order:
            case Preflight():
                self._preflight(order)
            case Prepare():
                self._prepare(order)
            case Resize():
                assert self._crew
                refusal = self._crew.resize(
                    order.users, order.per_s, at_a_rate=order.at_a_rate, on_spawned=partial(self._send, Spawned())
                )
                self._send(Done(self._station.safe(str(refusal)) if refusal else None))
            case Begin():
                assert self._crew
                self._halt()
                self._crew.refresh_seats()
                self._crew.server_watch.look_again()
                self._shifts.append(StepRunner(order, self._station, self._crew, self._reporter, self._send))
            case Halt():
                self._halt()

    def _preflight(self, order: Preflight) -> None:
        self._close_preflight()
        for each in self._runner.user_classes:
            if order.at_a_rate and issubclass(each, McpUser):
                refuse_wait_time_at_a_rate(each)
        plan = Plan.model_validate_json(order.plan)
        if plan.raw:
            self._reporter.keep_rows(0)
        planned = any(issubclass(each, PlanUser) for each in self._runner.user_classes)
        checked, keeper, connector = preflight(
            self._station,
            plan,
            order.tables,
            order.run_id,
            try_workload=planned,
            listener=partial(self._events.fire_request, context={}) if self._events.requests_are_heard else None,
            on_progress=lambda line: self._send(Progress(self._station.safe(line))),
        )
        self._preflown = keeper, connector
        self._reporter.cut()
        self._send(checked)

    def _prepare(self, order: Prepare) -> None:
        station, plan = self._station, Plan.model_validate_json(order.plan)
        target = station.resolve(plan)
        worker, workers = order.place
        entries = plan.workload if order.entry is None else [plan.workload[order.entry]]
        workload = Mix(
            entries,
            order.catalog,
            order.tables,
            seed=plan.load.seed,
            worker=worker,
            workers=workers,
            run_id=order.run_id,
            headers=templated(target.headers),
        )
        if self._crew:
            self._crew.dismiss_users()
        if order.plan not in self._crews:
            spare, connector = self._preflown or (None, None)
            if connector and connector.target == target and _can_serve(plan):
                self._preflown = None
            else:
                spare, connector = None, station.connector(target, workload.session_headers)
            connector.learn(order.route, order.catalog)
            self._crews[order.plan] = UserPool(
                self._runner,
                self._services,
                plan,
                connector,
                order.route,
                order.place,
                spare,
                lambda users: self._send_soon(UsersStopped(users)),
            )
        self._close_preflight()
        self._crew = self._crews[order.plan]
        self._crew.workload, self._crew.has_entries = workload, bool(entries)
        self._reporter.sample_server = self._crew.server_watch.sample
        station.dispatcher.deadline_s = plan.load.deadline
        if plan.raw:
            self._reporter.keep_rows(worker)
        if not gc.get_freeze_count():
            # A full collection of all that was imported would stall the calls for tens of milliseconds.
            gc.freeze()
        self._send(Done())

    def _halt(self) -> None:
        self._shifts = [shift for shift in self._shifts if not shift.greenlet.dead]
        for shift in self._shifts:
            shift.halt()

    def _close_preflight(self) -> None:
        preflown, self._preflown = self._preflown, None
        for part in preflown or ():
            part.close()

    def finish(self) -> gevent.Greenlet[..., None]:
        """It may be asked for again, and is done once."""
        if self._finishing is None:
            self._finishing = gevent.spawn(self._finish)
        return self._finishing

    def _finish(self) -> None:
        floor, stop_timeout_s = self._station.floor, self._runner.environment.stop_timeout or 0.0
        try:
            with gevent.Timeout(_CLOSING_TIMEOUT_S + stop_timeout_s, False):
                self._halt()
                self._loop.kill()
                wait_until(lambda: not floor.iterations or self._failed, stop_timeout_s)
                if not floor.cancel():
                    self._fail_run(UNSTOPPABLE)
                wait_until(lambda: not floor.iterations or self._failed, CLEAN_UP_S)
                floor.closed = True
                gevent.joinall([shift.greenlet for shift in self._shifts])
                self._close_preflight()
                gevent.joinall([gevent.spawn(crew.close) for crew in self._crews.values()])
                self._crew = None
            if self._crew:
                self._station.meter.notice(
                    "closing", f"Some `on_stop` methods or sessions had not ended after {_CLOSING_TIMEOUT_S:g} s."
                )
            self._reporter.close()
        except Exception as error:
            self._crash_watch.report(error)
        finally:
            self._station.close()
            self._crash_watch.close()
            for name, method in self._runner_methods.items():
                setattr(self._runner, name, method)
            self._sending.join()
            self._send(Finished())


def _can_serve(plan: Plan) -> bool:
    """Whether preflight's session will do for the load. Only a child is dear enough to be worth keeping."""
    return plan.target.is_stdio and not (plan.target.listen or plan.subscribe) and plan.load.session_life == "kept"
