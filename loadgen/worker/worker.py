"""A worker's side of one run: it carries out the coordinator's orders, one at a time.

A single process is its own worker, through the same messages.
"""

import gc
from collections.abc import Callable
from functools import partial
from typing import Protocol

import gevent
from gevent.queue import Queue

from loadgen import messages
from loadgen.client.connector import Connector
from loadgen.client.reconnecting import ReconnectingSession
from loadgen.errors import CannotStart
from loadgen.plan.model import Plan
from loadgen.worker.caller import CallListener
from loadgen.worker.context import WorkerContext, wait_until
from loadgen.worker.crash_watch import CrashWatch
from loadgen.worker.pacer import pacer_for
from loadgen.worker.preflight import preflight
from loadgen.worker.reporter import Reporter
from loadgen.worker.step_runner import StepRunner
from loadgen.worker.users.pool import UserPool
from loadgen.worker.users.virtual_user import VirtualUser
from loadgen.worker.users.workload import MixWorkload, Workload
from loadgen.workload.mix import Mix

_CLOSING_TIMEOUT_S = 20.0
# A call ends by its deadline. A flow that is still going a little after that is cancelled.
_DRAIN_MARGIN_S = 0.5


class UserFactory(Protocol):
    """What a worker needs of Locust and the locustfile."""

    @property
    def runs_plan(self) -> bool:
        """If not, Python tasks are the whole workload."""

    @property
    def stop_timeout_s(self) -> float: ...

    def preflight_listener(self) -> CallListener | None: ...

    def check_open_loop(self, users: list[VirtualUser]) -> None:
        """Raises CannotStart if a user class, or one of these users, cannot be run at a rate."""

    def spawn(self, workload: Workload, mix: Mix, seed: int, users: list[VirtualUser]) -> None:
        """Python tasks take their headers and checks from `mix`."""

    def close(self) -> None: ...


class Worker:
    _workload: Workload

    def __init__(self, new_factory: Callable[[WorkerContext], UserFactory], send: Callable[[bytes], None]) -> None:
        self._context = context = WorkerContext(lambda reply: send(messages.pack(reply)))
        self._reporter, self._crash_watch, self._factory = Reporter(context), CrashWatch(context), new_factory(context)
        self._from_preflight: tuple[ReconnectingSession, Connector] | None = None
        self._pool: UserPool | None = None
        self._pools: dict[str, UserPool] = {}
        self._steps: list[StepRunner] = []
        self._orders: Queue[messages.Order] = Queue()
        self._loop = gevent.spawn(self._work)
        self._finishing: gevent.Greenlet[..., None] | None = None

    @property
    def is_loading(self) -> bool:
        return self._pool is not None

    def take(self, data: bytes) -> None:
        if isinstance(order := messages.unpack_order(data), messages.Finish):
            self.finish()
        else:
            self._orders.put(order)

    def _work(self) -> None:
        for order in self._orders:
            try:
                match order:
                    case messages.Preflight():
                        self._preflight(order)
                    case messages.Prepare():
                        self._prepare(order)
                    case messages.Resize():
                        self._resize(order)
                    case messages.Begin():
                        self._begin(order)
                    case messages.Halt():
                        self._halt()
            except CannotStart as error:
                self._context.send(messages.Refused(self._context.safe_lines(str(error))))
            except Exception as error:
                self._crash_watch.report(error)

    def _preflight(self, order: messages.Preflight) -> None:
        self._close_preflight()
        if order.at_a_rate:
            self._factory.check_open_loop([])
        plan, factory = Plan.model_validate_json(order.plan), self._factory
        if plan.raw:
            self._reporter.keep_rows(0)
        listener = factory.preflight_listener()
        checked, session, connector = preflight(
            self._context, plan, order.tables, order.run_id, try_workload=factory.runs_plan, listener=listener
        )
        self._from_preflight = session, connector
        self._reporter.flush()
        self._context.send(checked)

    def _prepare(self, order: messages.Prepare) -> None:
        context, plan = self._context, Plan.model_validate_json(order.plan)
        target, (worker, workers) = context.resolve(plan), order.shard
        entries = plan.workload if order.entry is None else [plan.workload[order.entry]]
        mix = Mix(
            entries,
            order.catalog,
            order.tables,
            seed=plan.load.seed,
            worker=worker,
            workers=workers,
            run_id=order.run_id,
            headers=target.headers,
        )
        if self._pool:
            self._pool.stop_users()
        if order.plan not in self._pools:
            spare, connector = self._from_preflight or (None, None)
            if connector and connector.target == target and _reuses_preflight_session(plan):
                self._from_preflight = None
            else:
                spare, connector = None, context.connector(target, mix.session_headers)
            connector.learn(order.route, order.catalog)
            self._pools[order.plan] = UserPool(context, plan, connector, order, spare)
        self._close_preflight()
        self._workload = MixWorkload(mix if entries else None, plan.load)
        self._pool = self._pools[order.plan]
        self._pool.spawn = partial(self._factory.spawn, self._workload, mix, plan.load.seed)
        self._reporter.sample_server = self._pool.server_watch.sample
        context.dispatcher.deadline_s = plan.load.deadline
        if plan.raw:
            self._reporter.keep_rows(worker)
        if not gc.get_freeze_count():
            # A full collection of all that was imported would stall the calls for tens of milliseconds.
            gc.freeze()
        context.send(messages.Done())

    def _resize(self, order: messages.Resize) -> None:
        assert self._pool
        refusal = self._pool.resize(order.users, order.per_s)
        if order.at_a_rate:
            self._factory.check_open_loop(self._pool.users)
        self._context.send(messages.Done(self._context.safe(str(refusal)) if refusal else None))

    def _begin(self, order: messages.Begin) -> None:
        assert self._pool
        users, load = self._pool.users, self._pool.plan.load
        self._halt()
        for user in users:
            user.behavior.before_step()
        self._pool.server_watch.look_again()
        pacer = pacer_for(order.step)(self._context, order, load, users, self._workload)
        drain_s = max(load.deadline + _DRAIN_MARGIN_S, self._factory.stop_timeout_s)
        self._steps.append(StepRunner(self._context, order, pacer, self._reporter, drain_s))

    def _halt(self) -> None:
        self._steps = [step for step in self._steps if not step.greenlet.dead]
        for step in self._steps:
            step.halt()

    def _close_preflight(self) -> None:
        left, self._from_preflight = self._from_preflight, None
        for part in left or ():
            part.close()

    def finish(self) -> gevent.Greenlet[..., None]:
        """It may be asked for again, and is done once."""
        if self._finishing is None:
            self._finishing = gevent.spawn(self._finish)
        return self._finishing

    def _finish(self) -> None:
        context, stop_timeout_s = self._context, self._factory.stop_timeout_s
        try:
            with gevent.Timeout(_CLOSING_TIMEOUT_S + stop_timeout_s, False):
                self._halt()
                self._loop.kill()
                wait_until(lambda: not context.iterations or context.failed, stop_timeout_s)
                context.cancel()
                context.cancelled = True
                gevent.joinall([step.greenlet for step in self._steps])
                self._close_preflight()
                gevent.joinall([gevent.spawn(pool.close) for pool in self._pools.values()])
                self._pool = None
            if self._pool:
                text = f"Some `on_stop` methods or sessions had not ended after {_CLOSING_TIMEOUT_S:g} s."
                context.meter.notice("closing", text)
            self._reporter.close()
        except Exception as error:
            self._crash_watch.report(error)
        finally:
            for part in (self._factory, self._crash_watch, context):
                part.close()
            context.send(messages.Finished())


def _reuses_preflight_session(plan: Plan) -> bool:
    """Only a stdio server is slow enough to start to be worth keeping."""
    return plan.target.is_stdio and not (plan.target.listen or plan.subscribe) and plan.load.session_life == "kept"
