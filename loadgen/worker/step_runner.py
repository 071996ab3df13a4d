"""One step on one worker: warm up, score, stop sending, and wait for the last answer."""

import math
from time import perf_counter

import gevent
from gevent.event import Event

from loadgen.messages import Begin, Sent, Settled
from loadgen.worker.context import WorkerContext
from loadgen.worker.pacer import Pacer
from loadgen.worker.reporter import Reporter

_POLL_S = 0.002


class StepRunner:
    def __init__(self, context: WorkerContext, order: Begin, pacer: Pacer, reporter: Reporter, drain_s: float) -> None:
        """An iteration that is still going `drain_s` after the step's end is cancelled."""
        self._context, self._order, self._pacer, self._reporter = context, order, pacer, reporter
        self._drain_s = drain_s
        self._halted, self._stopped = Event(), Event()
        self.greenlet = gevent.spawn(self._run)

    def halt(self) -> None:
        """Blocks until it has stopped sending."""
        self._halted.set()
        self._stopped.wait()

    def _run(self) -> None:
        try:
            self._offer_load()
        finally:
            self._stopped.set()
            self._pacer.stop()
        self._drain()
        # A greenlet that a task left running may still make calls.
        self._pacer.warmup.later = self._pacer.scored.later = self._context.unscored
        self._reporter.flush()
        for window in (self._pacer.warmup, self._pacer.scored):
            self._context.windows.remove(window)
        self._context.send(Settled(self._order.number))

    def _offer_load(self) -> None:
        number, step, reporter, pacer = self._order.number, self._order.step, self._reporter, self._pacer
        started = reporter.start_step(number, scoring=not step.warmup_s)
        pacer.start(started)
        if step.warmup_s and _sleep_until(started + step.warmup_s, self._halted, pacer.exhausted):
            pacer.window = pacer.scored
            pacer.warmup.later = None if step.mode == "rate" else pacer.scored
            reporter.flush(then_scoring=True)
        _sleep_until(started + step.warmup_s + step.seconds, self._halted, pacer.exhausted)
        if pacer.exhausted.is_set():
            # A window of so many iterations lasts until their last answer.
            self._drain(self._halted)
        pacer.scored.later = None if step.mode == "rate" else self._context.unscored
        # Between stages a closed loop goes on, unscored, while the next stage's sessions open.
        carries_on = not step.drain and step.mode != "rate" and not self._halted.is_set()
        if carries_on:
            pacer.window = pacer.warmup
        else:
            pacer.stop()
        reporter.flush(then_scoring=False)
        self._context.send(Sent(number, self._context.out_of_data))
        if carries_on:
            self._halted.wait()

    def _drain(self, interruption: Event | None = None) -> None:
        pacer, give_up, has_calls = self._pacer, perf_counter() + self._drain_s, self._context.dispatcher.has_calls
        # A call outlives its iteration if a task stops waiting for it.
        while pacer.warmup.iterations or pacer.scored.iterations or has_calls(pacer.warmup, pacer.scored):
            if self._context.cancelled or (interruption and interruption.is_set()):
                return
            if perf_counter() > give_up:
                self._context.cancel(pacer.warmup, pacer.scored)
                return
            pacer.idle.clear()
            pacer.idle.wait(_POLL_S)


def _sleep_until(end: float, *interruptions: Event) -> bool:
    """False if it was interrupted."""
    while (left_s := end - perf_counter()) > 0:
        if gevent.wait(interruptions, timeout=None if left_s == math.inf else left_s, count=1):
            return False
    return True
