"""One step on one worker: warm up, score, stop sending, and wait for the last answer."""

import math
from collections.abc import Callable
from time import perf_counter

import gevent
from gevent.event import Event

from loadgen.messages import Begin, Reply, Sent, Settled
from loadgen.worker.context import WorkerContext
from loadgen.worker.floor import CLEAN_UP_S, UNSTOPPABLE, wait_until
from loadgen.worker.pacer import pacer_for
from loadgen.worker.reporter import Reporter
from loadgen.worker.user_pool import UserPool

_POLL_S = 0.002
# A call ends by its deadline. A flow that is still going a little after that is cancelled.
_DRAIN_MARGIN_S = 0.5


class StepRunner:
    def __init__(
        self, order: Begin, station: WorkerContext, crew: UserPool, reporter: Reporter, send: Callable[[Reply], None]
    ) -> None:
        self._order, self._station, self._reporter, self._send = order, station, reporter, send
        self._services = crew.services
        self._drain_s = max(crew.plan.load.deadline + _DRAIN_MARGIN_S, crew.stop_timeout_s)
        self._warmup = station.new_window(order.number, scored=False)
        self._scored = station.new_window(order.number, scored=True)
        pacer = pacer_for(order.step)
        seed = crew.plan.load.seed * 1_000_003 + order.number
        self._pacer = pacer(station.floor, crew.seats, order.step, crew.plan.load, order.place, seed)
        self._halted = Event()
        self._stopped = Event()
        self.greenlet = gevent.spawn(self._run)

    def halt(self) -> None:
        """Blocks until it has stopped sending."""
        self._halted.set()
        self._stopped.wait()

    def _run(self) -> None:
        try:
            self._send_turns()
        finally:
            self._stopped.set()
            self._pacer.stop()
        self._await_answers()
        self._reporter.cut()
        self._station.windows.remove(self._warmup)
        self._station.windows.remove(self._scored)
        self._send(Settled(self._order.number))

    def _send_turns(self) -> None:
        number, step, reporter, pacer = self._order.number, self._order.step, self._reporter, self._pacer
        reporter.cut(then_step=number, then_scoring=not step.warmup_s)
        started = reporter.restart_clock()
        pacer.start(started, self._warmup, self._scored)
        if step.warmup_s and self._lasts_until(started + step.warmup_s, self._halted):
            pacer.use(self._scored)
            reporter.cut(then_step=number, then_scoring=True)
        self._lasts_until(started + step.warmup_s + step.seconds, self._halted, pacer.spent)
        if pacer.spent.is_set():
            # A window of so many turns lasts until their last answer.
            self._await_answers(self._halted)
        # Between stages a closed loop goes on, unscored, while the next stage's sessions open.
        carries_on = not step.drain and step.mode != "rate" and not self._halted.is_set()
        if carries_on:
            pacer.use(self._warmup)
        else:
            pacer.stop()
        reporter.cut(then_step=number, then_scoring=False)
        self._send(Sent(number, self._station.floor.out_of_data))
        if carries_on:
            self._halted.wait()

    def _lasts_until(self, end: float, *interruptions: Event) -> bool:
        while (left_s := end - perf_counter()) > 0:
            if gevent.wait(interruptions, timeout=None if left_s == math.inf else left_s, count=1):
                return False
        return True

    def _await_answers(self, interruption: Event | None = None) -> None:
        floor, give_up = self._station.floor, perf_counter() + self._drain_s
        while (self._warmup.iterations or self._scored.iterations) and not (interruption and interruption.is_set()):
            if floor.closed:
                return
            if perf_counter() > give_up:
                if not floor.cancel(self._warmup, self._scored):
                    self._services.fail_run(UNSTOPPABLE)
                # A turn that has ended may still be closing its session.
                wait_until(lambda: floor.closed or not (self._warmup.iterations or self._scored.iterations), CLEAN_UP_S)
                return
            self._pacer.idle.clear()
            self._pacer.idle.wait(_POLL_S)
