"""The machinery that makes calls in one process, for one run."""

import os
from collections.abc import Callable
from time import perf_counter

from loadgen.client.connector import Connector
from loadgen.metrics.meter import Meter
from loadgen.metrics.tally import Series
from loadgen.metrics.window import Window
from loadgen.plan.credentials import learn_secrets
from loadgen.plan.model import Plan, Target
from loadgen.plan.resolution import resolve
from loadgen.secrets.redaction import Redactor
from loadgen.text import printable
from loadgen.worker.alarm import Alarm
from loadgen.worker.dispatcher import Dispatcher
from loadgen.worker.floor import Floor

# Not a round number, so that ticks do not keep landing on a schedule's calls.
_TICK_S = 0.0237


class WorkerContext:
    def __init__(self) -> None:
        self.meter = Meter()
        self.redact = Redactor()
        self.safe = self.redact.safe
        self.dispatcher = Dispatcher(self.meter, self.redact)
        self.loop_lags_s: list[float] = []
        self._known: set[Series] = set()
        self.windows = [Window(self._known)]
        self.floor = Floor(self.dispatcher, self.windows[0], self.meter)
        self._alarm = Alarm(self._tick)
        self._set_tick(perf_counter())

    def new_window(self, step: int, *, scored: bool) -> Window:
        self.windows.append(Window(self._known, step, scored=scored))
        return self.windows[-1]

    def resolve(self, target: Target | Plan) -> Target:
        learn_secrets(self.redact, target, os.environ)
        return resolve(target.target if isinstance(target, Plan) else target, os.environ)

    def connector(self, resolved: Target, stand_in_headers: Callable[[], dict[str, str]]) -> Connector:
        return Connector(resolved, self.meter, self.redact.add, stand_in_headers)

    def safe_lines(self, message: str) -> str:
        """A message of ours, fit to leave this process with its lines and their indents."""
        lines = self.redact(message).split("\n")
        return "\n".join(" " * (len(line) - len(line.lstrip(" "))) + printable(line.strip(), 1000) for line in lines)

    def _set_tick(self, now: float) -> None:
        self._tick_due = now + _TICK_S
        self._alarm.set(self._tick_due)

    def _tick(self) -> None:
        now = perf_counter()
        self.loop_lags_s.append(now - self._tick_due)
        self._set_tick(now)
        self.dispatcher.expire(now)
        for window in self.windows:
            window.fold()

    def close(self) -> None:
        self._alarm.close()
