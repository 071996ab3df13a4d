"""A step is a load to offer, and its result is what the workers measured.

An *iteration* is one pick from the workload: a single call, or a whole flow. A rate counts iterations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from msgspec import Struct

from loadgen.metrics.growth import Samples
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Readings
from loadgen.metrics.tally import Series, Tally

type Mode = Literal["rate", "concurrency", "agents"]
QUICKEST = 10


class Step(Struct, frozen=True):
    mode: Mode
    load: float
    """Across the whole fleet: iterations a second, or sessions in a closed loop."""
    seconds: float
    """The scored window. It may be infinite."""
    purpose: str
    """A word or two for people: "scout", "hold", "steady", a stage's name."""
    warmup_s: float = 0.0
    """Unscored time at the same load, straight before the window."""
    iterations: int | None = None
    """The window also ends once this many iterations have begun in it."""
    scored: bool = True
    """False for a step that only informs the strategy, which the summary's steps leave out."""
    ramp_from: float | None = None
    """The load moves in a straight line from here to `load` over the window."""
    spacing_s: float = 0.0
    """Closed loop: the least time from the start of a session's iteration to the start of its next."""
    max_calls_per_s: float | None = None
    """Closed loop: iterations are held back so that the whole fleet sends no more calls than this."""
    arrivals: Literal["even", "poisson"] | None = None
    """Open loop: in place of the plan's."""
    max_in_flight: int | None = None
    """Open loop: a lower cap than the plan's for each worker, which keeps the queue of an overloaded server short."""
    drain: bool = True
    """Whether the next step waits for this one's last answer. If not, this result fills in as they come."""
    entry: int | None = None
    """Call only this entry of the workload."""
    case: str = ""
    """Which of the run's plans to use, where it has several."""


@dataclass
class WorkerHealth:
    """One worker over one scored window."""

    seconds: float = 0.0
    cpu_s: float = 0.0
    cpu_limit: float = 1.0
    """The cores that it may use: one, or its container's quota if that is less."""
    throttled_s: float = 0.0
    """Time held back by its container's quota."""
    starved_s: float = 0.0
    """Time ready to run while other processes had the cores."""
    loop_lag: Histogram = field(default_factory=Histogram)
    """How late its event loop was for a timer, and so for reading a reply."""
    send_lag: Histogram = field(default_factory=Histogram)

    @property
    def cpu_share(self) -> float | None:
        return self.cpu_s / self.seconds / self.cpu_limit if self.seconds else None


@dataclass
class Trends:
    """Levels over a scored window, about one sample a second, by seconds from its start."""

    in_flight: Samples = ()
    memory_bytes: Samples = ()
    descriptors: Samples = ()
    """Both of the server."""
    quickest_s: Mapping[Series, Samples] = field(default_factory=dict)
    """In an open loop, each call's `QUICKEST` percentile of latency among the answers of that moment."""


@dataclass
class StepResult:
    """It is filled in about twice a second while the step runs."""

    step: Step
    in_flight_cap: int
    """Of the whole fleet. An iteration that is due at the cap is dropped."""
    start_s: float = 0.0
    """Of the step, warm-up included, on the run's timeline."""
    seconds: float = 0.0
    """Of the scored window so far."""
    elapsed_s: float = 0.0
    """Since the step began, warm-up included."""
    series: dict[Series, Tally] = field(default_factory=dict)
    """The calls and flows that were due in the window, whenever they ended."""
    ended: dict[Series, int] = field(default_factory=dict)
    """The calls and flows that ended during the window, however and whenever due. Drops are not among them."""
    ended_ok: dict[Series, int] = field(default_factory=dict)
    warmup: Tally = field(default_factory=Tally)
    """The calls that were due before the window."""
    in_flight: int = 0
    """Iterations, at the latest report."""
    outage_s: float = 0.0
    """Scored time in stretches of a second or more in which calls failed and none succeeded."""
    crashes: int = 0
    """stdio children that exited unasked."""
    collects_late: bool = False
    """As in `Usage`."""
    readings: Readings = field(default_factory=Readings)
    """What else was counted during the window."""
    open_sessions: int = 0
    """At the window's latest report."""
    workers: dict[str, WorkerHealth] = field(default_factory=dict)
    stopped_early: str | None = None
    """Why the strategy stopped the step early."""
    timeline: list[tuple[float, Tally]] = field(default_factory=list)
    """The calls that ended in each slice of the window, with the slice's end in seconds from the window's start."""
    trends: Trends = field(default_factory=Trends)

    @property
    def calls(self) -> Tally:
        return Tally.of_calls(self.series)

    def goodput(self, series: Series | None = None) -> float | None:
        """Ok answers a second that arrived in the window: a backlog served afterwards earns nothing."""
        if not self.seconds:
            return None
        if series:
            return self.ended_ok.get(series, 0) / self.seconds
        return sum(count for each, count in self.ended_ok.items() if not each.is_flow) / self.seconds
