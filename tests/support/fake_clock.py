"""An event loop for gevent in which time jumps to the next timer, so that a test of a long run never sleeps."""

import heapq
import itertools
import sys
import time
from collections import deque
from contextlib import contextmanager

import gevent
from gevent._hub_local import set_hub
from gevent.hub import Hub

from loadgen.worker.alarm import Alarm, LoopAlarm

# Time moves with each timer, or a wait for a rounding error's worth of it would never end.
_TICK_S = 1e-8


class Watcher:
    """A timer or a callback."""

    callback = args = None

    def __init__(self, loop, after_s=0.0):
        self._loop, self._after_s = loop, after_s

    def start(self, callback, *args, update=None):
        self.callback, self.args = callback, args
        heapq.heappush(self._loop.timers, (self._loop.time_s + self._after_s + _TICK_S, next(self._loop.order), self))

    def stop(self, *_):
        self.callback = self.args = None

    close = __exit__ = stop

    def __enter__(self):
        return self

    def __bool__(self):
        """As in gevent, also while it runs."""
        return self.args is not None

    pending = active = property(lambda self: self.callback is not None)


class FakeLoop:
    default = False

    def __init__(self):
        self.time_s, self.timers, self.order, self._callbacks = 1000.0, [], itertools.count(), deque()

    def now(self):
        return self.time_s

    def update_now(self):
        pass

    def timer(self, after_s, *_, **__):
        return Watcher(self, after_s)

    def run_callback(self, callback, *args):
        self._callbacks.append(watcher := Watcher(self))
        watcher.callback, watcher.args = callback, args
        return watcher

    def run(self):
        while self._callbacks or self.timers:
            if self._callbacks:
                watcher = self._callbacks.popleft()
            else:
                at_s, _, watcher = heapq.heappop(self.timers)
                self.time_s = max(self.time_s, at_s) if watcher else self.time_s
            callback, watcher.callback = watcher.callback, None
            try:
                if callback:
                    callback(*watcher.args)
            except BaseException:
                self.error_handler.handle_error(callback, *sys.exc_info())
            watcher.args = watcher.args if watcher.callback else None


@contextmanager
def fake_clock(monkeypatch):
    """gevent, and every module of ours that is already imported, go by the loop that this yields."""
    loop, real_hub = FakeLoop(), gevent.get_hub()
    for module in [module for name, module in sys.modules.items() if name.startswith("loadgen.")]:
        if vars(module).get("perf_counter") is time.perf_counter:
            monkeypatch.setattr(module, "perf_counter", loop.now)
        if vars(module).get("Alarm") is Alarm:
            monkeypatch.setattr(module, "Alarm", LoopAlarm)
    set_hub(Hub(loop))
    try:
        yield loop
    finally:
        set_hub(real_hub)
