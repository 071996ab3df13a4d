"""A worker's side of one run: it carries out the conductor's orders, one at a time.

A single process is its own worker, through the same messages.
"""

import gc
import logging
from collections.abc import Callable

import gevent
from gevent.queue import Queue
from locust.runners import Runner

from loadgen.client.connector import Connector
from loadgen.client.keeper import Keeper
from loadgen.engine import messages
from loadgen.engine.crew import Crew
from loadgen.engine.messages import (
    Begin,
    Done,
    Finish,
    Finished,
    Halt,
    Order,
    Preflight,
    Prepare,
    Refused,
    Reply,
    Resize,
)
from loadgen.engine.preflight import preflight
from loadgen.engine.reporter import Reporter
from loadgen.engine.shift import Shift
from loadgen.engine.station import Station
from loadgen.engine.user import PlanUser
from loadgen.errors import CannotStart
from loadgen.plan.model import Plan
from loadgen.workload.mix import Workload, templated

_CLOSING_TIMEOUT_S = 20.0


class Worker:
    def __init__(self, runner: Runner, send: Callable[[bytes], None]) -> None:
        self._runner = runner
        self._send_bytes = send
        self._station = Station()
        self._reporter = Reporter(self._station, self._send, runner.environment.events.request)
        self._preflown: tuple[Keeper, Connector] | None = None
        self._crew: Crew | None = None
        self._crews: dict[str, Crew] = {}
        self._shifts: list[Shift] = []
        self._orders: Queue[Order] = Queue()
        self._loop = gevent.spawn(self._work)
        self._finishing: gevent.Greenlet[..., None] | None = None

    @property
    def is_loading(self) -> bool:
        return self._crew is not None

    def _send(self, reply: Reply) -> None:
        self._send_bytes(messages.pack(reply))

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
                logging.getLogger(__name__).exception("A worker failed")
                self._send(Refused(self._station.safe(f"A worker failed: {error!r}")))

    def _carry_out(self, order: Order) -> None:
        match order:
            case Preflight():
                self._preflight(order)
            case Prepare():
                self._prepare(order)
            case Resize():
                assert self._crew
                refusal = self._crew.resize(order.users, order.per_s)
                self._send(Done(self._station.safe(str(refusal)) if refusal else None))
            case Begin():
                assert self._crew
                self._halt()
                self._crew.server_watch.look_again()
                self._shifts.append(Shift(order, self._station, self._crew, self._reporter, self._send))
            case Halt():
                self._halt()

    def _preflight(self, order: Preflight) -> None:
        self._close_preflight()
        plan = Plan.model_validate_json(order.plan)
        if plan.raw:
            self._reporter.keep_rows(0)
        planned = any(issubclass(each, PlanUser) for each in self._runner.user_classes)
        checked, keeper, connector = preflight(self._station, plan, order.tables, order.run_id, try_workload=planned)
        self._preflown = keeper, connector
        self._reporter.cut()
        self._send(checked)

    def _prepare(self, order: Prepare) -> None:
        station, plan = self._station, Plan.model_validate_json(order.plan)
        target = station.resolve(plan.target)
        worker, workers = order.place
        entries = plan.workload if order.entry is None else [plan.workload[order.entry]]
        workload = Workload(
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
            self._crews[order.plan] = Crew(
                self._runner, station.floor, plan, connector, order.route, order.place, spare
            )
        self._close_preflight()
        self._crew = self._crews[order.plan]
        self._crew.workload = workload if entries else None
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
        try:
            with gevent.Timeout(_CLOSING_TIMEOUT_S, False):
                self._halt()
                self._loop.kill()
                self._station.floor.cancel()
                gevent.joinall([shift.greenlet for shift in self._shifts])
                self._close_preflight()
                gevent.joinall([gevent.spawn(crew.close) for crew in self._crews.values()])
                self._crew = None
        finally:
            self._reporter.close()
            self._station.close()
            self._send(Finished())


def _can_serve(plan: Plan) -> bool:
    """Whether preflight's session will do for the load. Only a child is dear enough to be worth keeping."""
    return plan.target.is_stdio and not (plan.target.listen or plan.subscribe) and plan.load.session_life == "kept"
