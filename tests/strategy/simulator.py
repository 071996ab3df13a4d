"""A seeded queueing simulation that drives a strategy, and fills in its results as the engine does."""

import math
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush, heapreplace
from itertools import cycle

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Series, Tally
from loadgen.strategy.base import Conclusion
from loadgen.strategy.choose import strategy_for
from loadgen.strategy.schedule import due_times
from loadgen.strategy.step import QUICKEST, StepResult, Trends, WorkerHealth
from loadgen.workload.think import think_times
from tests.servers.stateful import parse

REPORT_S = 0.5
BETWEEN_STEPS_S = 0.05


class Freezes:
    """Stretches in which a process stands still."""

    def __init__(self, spans=()):
        self.spans = sorted(spans)

    @classmethod
    def at_random(cls, rng, every_s, shortest_s=0.05, longest_s=0.2):
        spans, now = [], 0.0
        while now < 1000:
            start = now + rng.expovariate(1 / every_s)
            now = start + rng.uniform(shortest_s, longest_s)
            spans.append((start, now))
        return cls(spans)

    def thaw(self, now):
        index = bisect_right(self.spans, (now, math.inf))
        return max(now, self.spans[index - 1][1]) if index else now


class Pool:
    """Slots behind one queue."""

    def __init__(self, slots):
        self.free_at = [0.0] * slots

    def wait_s(self, now):
        return max(0.0, self.free_at[0] - now)

    def serve(self, now, service_s, freezes):
        end = freezes.thaw(freezes.thaw(max(now, self.free_at[0])) + service_s)
        heapreplace(self.free_at, end)
        return end


@dataclass
class Server:
    slots: int = 8
    service_s: float = 0.04
    scatter: str = "fixed"
    children: int = 1
    """Each has its own slots and queue, and they take calls in turn."""
    tools: tuple = (("work", 1, 1.0),)
    """Name, weight, and service time as a multiple of `service_s`."""
    pool_per_tool: bool = False
    limit: float | None = None
    burst: float = 0.0
    sheds: bool = False
    """A call that finds no free slot gets a 503."""
    collapses: bool = False
    """A queue slows the service, up to three times."""
    background: float = 0.0
    wire_s: float = 0.0003
    """Of each call, outside any slot."""
    cold_s: float = 0.0
    dies_at_s: float = math.inf
    death: str = "refuses"
    freezes: Freezes = field(default_factory=Freezes)
    memory_mib: Callable[[float], float] | None = None
    """By the simulated time."""

    def __post_init__(self):
        self.pools = defaultdict(lambda: Pool(self.slots))
        self.tokens, self.filled_at, self.calls = self.burst, 0.0, 0

    def answer(self, now, tool, factor, rng):
        """When the call ends, and its error class if it fails."""
        if now >= self.dies_at_s:
            return (math.inf, None) if self.death == "hangs" else (now, "connection")
        if self.limit:
            self.tokens = min(self.burst, self.tokens + max(0.0, now - self.filled_at) * self.limit)
            self.filled_at = max(now, self.filled_at)
            if self.tokens < 1:
                return now, "http_429"
            self.tokens -= 1
        self.calls += 1
        pool = self.pools[tool if self.pool_per_tool else self.calls % self.children]
        if self.sheds and pool.wait_s(now):
            return now, "http_503"
        service_s = self.service_s * factor
        if self.scatter == "exponential":
            service_s *= rng.expovariate(1)
        elif self.scatter == "lognormal":
            service_s *= rng.lognormvariate(-0.125, 0.5)
        if self.collapses:
            service_s *= min(3.0, 1 + max(0.0, pool.wait_s(now) - self.service_s) * 5)
        if now < self.cold_s:
            service_s *= 5
        end = pool.serve(now, service_s, self.freezes)
        return end, "tool_error" if self.background and rng.random() < self.background else None


class Stateful(Server):
    """The behaviour of tests/servers/stateful.py, by its flags."""

    def __init__(self, flags, seed=0):
        self.behaviour, _ = parse([*flags.split(), "--seed", str(seed)])
        super().__init__(tools=tuple((name, 1, 1.0) for name in self.behaviour.names))

    def answer(self, now, tool, factor, rng):
        end, refusal = self.behaviour.answer(now)
        return self.freezes.thaw(end), refusal


@dataclass
class Generator:
    cost_s: float = 0.00003
    """CPU for each call."""
    freezes: Freezes = field(default_factory=Freezes)
    free_at: float = 0.0

    def send(self, due):
        self.free_at = self.freezes.thaw(max(due, self.free_at)) + self.cost_s
        return self.free_at


@dataclass
class Run:
    conclusion: Conclusion
    history: list
    seconds: float

    @property
    def knee(self):
        return self.conclusion.knee


def simulate(plan, server, seed=0, generator=None, nearby=True):
    return Simulation(plan, server, generator or Generator(), seed).run(strategy_for(plan, nearby=nearby))


class Simulation:
    def __init__(self, plan, server, generator, seed):
        self.load, self.server, self.generator, self.rng = plan.load, server, generator, random.Random(seed)
        iterations = sorted(
            ((iteration + 0.5) / weight, Series("tools/call", name), factor)
            for name, weight, factor in server.tools
            for iteration in range(weight)
        )
        self.iterations = cycle([iteration[1:] for iteration in iterations])
        self.think = think_times(plan.load.think, self.rng)
        self.now, self.sequence = 0.0, 0
        self.in_flight = []

    def run(self, strategy):
        history = []
        while not isinstance(move := strategy.next(history), Conclusion):
            history.append(self.run_step(move, lambda running: strategy.cut_short(history, running)))
            strategy.judge(history)
        return Run(move, history, self.now)

    def run_step(self, step, cut_short):
        result = self.result = StepResult(step, self.load.max_in_flight, self.now, workers={"local": WorkerHealth()})
        result.trends, self.slice_latencies_s = Trends([], [], [], defaultdict(list)), defaultdict(list)
        self.allowed_at = 0.0
        start = self.now
        self.opens, self.closes, self.begun = start + step.warmup_s, start + step.warmup_s + step.seconds, 0
        self.ready, self.timed, self.lags = [], defaultdict(list), []
        self.slice = Tally()
        if step.mode == "rate":
            schedule = (
                start + due
                for due in due_times(step, 0, 1, step.arrivals or self.load.arrivals, self.rng.getrandbits(32))
            )
        else:
            schedule, thinks = iter(()), step.mode == "agents"
            self.ready = sorted(start + thinks * self.first_pause_s() for _ in range(int(step.load)))
        due = next(schedule, math.inf)
        while self.now < self.closes and not result.stopped_early:
            report_at = self.now + REPORT_S
            while True:
                ready, ending = self.ready[0] if self.ready else due, self.next_end()
                if min(ready, ending) >= min(report_at, self.closes):
                    break
                if ending <= ready:
                    self.end_call()
                elif self.ready:
                    self.begin_call(heappop(self.ready))
                else:
                    self.begin_call(due)
                    due = next(schedule, math.inf)
            self.report(min(report_at, self.closes), start)
            if self.now < self.closes:
                result.stopped_early = cut_short(result)
        self.closes = self.now
        if step.drain:
            while self.in_flight:
                self.now = max(self.now, self.next_end())
                self.end_call()
            self.record()
            result.elapsed_s = self.now - start
            self.now += BETWEEN_STEPS_S
        return result

    def first_pause_s(self):
        """What is left of a pause, seen at a random moment. An exponential one has no memory."""
        return self.think() * (1 if self.load.think.distribution == "exponential" else self.rng.random())

    def next_end(self):
        return self.in_flight[0][0] if self.in_flight else math.inf

    def begin_call(self, due):
        result = self.result
        # After a step that did not drain, the sessions beyond this step's number leave.
        if result.step.mode != "rate" and len(self.in_flight) + len(self.ready) >= result.step.load:
            return
        if cap := result.step.max_calls_per_s:
            if due < self.allowed_at:
                heappush(self.ready, self.allowed_at)
                return
            self.allowed_at = max(self.allowed_at + 1 / cap, due - 0.05)
        series, factor = next(self.iterations)
        scored = due >= self.opens
        tally = (result.series.get(series) or result.series.setdefault(series, Tally())) if scored else result.warmup
        self.begun += scored
        if self.begun == result.step.iterations:
            self.closes = due
        if result.step.mode == "rate" and len(self.in_flight) >= (result.step.max_in_flight or result.in_flight_cap):
            tally.dropped += 1
            self.slice.dropped += scored
            return
        sent = self.generator.send(due)
        end, error = self.server.answer(sent, series.name, factor, self.rng)
        end = self.generator.freezes.thaw(end + self.server.wire_s)
        if end > due + self.load.deadline:
            end, error = due + self.load.deadline, "timeout"
        if scored:
            self.lags.append(sent - due)
        self.sequence += 1
        heappush(self.in_flight, (end, self.sequence, due, sent, series, tally, error))

    def end_call(self):
        end, _, due, sent, series, tally, error = heappop(self.in_flight)
        result, step = self.result, self.result.step
        in_window = self.opens <= end < self.closes
        if in_window:
            result.ended[series] = result.ended.get(series, 0) + 1
            result.ended_ok[series] = result.ended_ok.get(series, 0) + (not error)
            self.slice_latencies_s[series] += [] if error else [end - due]
        for each in (tally, self.slice) if in_window else (tally,):
            if not error:
                each.ok += 1
                self.timed[id(each)].append((each, end - due, end - sent))
                continue
            each.timed_out += error == "timeout"
            each.failed += error != "timeout"
            each.errors[error] = each.errors.get(error, 0) + 1
        if step.mode != "rate":
            pause_s = self.think() if step.mode == "agents" else 0.02 * (error == "connection")
            heappush(self.ready, max(end + pause_s, due + step.spacing_s))

    def record(self):
        for rows in self.timed.values():
            tallies, latencies_s, services_s = zip(*rows, strict=True)
            tallies[0].latency.record(latencies_s)
            tallies[0].service.record(services_s)
        self.timed.clear()

    def report(self, now, start):
        result, health = self.result, self.result.workers["local"]
        self.record()
        passed_s = max(0.0, now - max(self.now, self.opens))
        self.now, result.elapsed_s, result.in_flight = now, now - start, len(self.in_flight)
        result.seconds = health.seconds = max(0.0, now - self.opens)
        health.cpu_s = min(health.seconds, self.begun * self.generator.cost_s)
        health.send_lag.record(self.lags)
        self.lags.clear()
        ticks = [now - 0.02 * tick for tick in range(int(passed_s / 0.02))]
        health.loop_lag.record(self.generator.freezes.thaw(tick) - tick for tick in ticks)
        result.crashes += self.server.death == "crashes" and now >= self.server.dies_at_s and not result.crashes
        slice_s = result.seconds - (result.timeline[-1][0] if result.timeline else 0.0)
        if slice_s >= 1 or now >= self.closes:
            result.outage_s += slice_s if self.slice.not_ok and not self.slice.ok else 0.0
            result.timeline.append((result.seconds, self.slice))
            self.note_trends(result.seconds - slice_s / 2)
            self.slice = Tally()

    def note_trends(self, at_s):
        trends = self.result.trends
        trends.in_flight.append((at_s, len(self.in_flight)))
        if self.server.memory_mib:
            trends.memory_bytes.append((at_s, self.server.memory_mib(self.now) * 2**20))
        for series, latencies_s in self.slice_latencies_s.items():
            if latencies_s:
                trends.quickest_s[series].append((at_s, Histogram.of(latencies_s).percentile_s(QUICKEST)))
        self.slice_latencies_s.clear()
