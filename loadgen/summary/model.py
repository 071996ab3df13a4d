"""`summary.json`: the one record that the terminal, the reports, the exit code and `compare` all read.

Unknown is None, never 0. A released format must stay readable, so a change that older files would not fit takes a new
number and a migration.
"""

from collections.abc import Sequence
from typing import Any, Literal, Self, get_args

from msgspec import Struct, field
from msgspec.structs import asdict, replace

from loadgen.metrics import fmt
from loadgen.metrics.growth import Growth
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import FLOW, Tally
from loadgen.metrics.worker_report import ErrorSample
from loadgen.strategy.base import Conclusion, Knee, Objective, Recovery
from loadgen.strategy.capacity import Capacity, SafeLoad
from loadgen.strategy.step import Mode
from loadgen.summary.environment import EnvironmentInfo, TargetInfo

FORMAT = 1

type Status = Literal["running", "complete", "interrupted", "failed"]
type ProbeVerdict = Literal["pass", "fail", "info", "not_applicable", "not_tested"]


def rounded(value: float | None) -> float | None:
    """To five significant digits, which is finer than anything is measured."""
    return None if value is None else float(f"{value:.5g}")


def milliseconds(seconds: float | None) -> float | None:
    return None if seconds is None else rounded(seconds * 1000)


class Counts(Struct, kw_only=True):
    offered: int = 0
    sent: int = 0
    ok: int = 0
    failed: int = 0
    timed_out: int = 0
    dropped: int = 0
    cancelled: int = 0
    errors: dict[str, int] = {}

    @classmethod
    def of(cls, tally: Tally, **more: Any) -> Self:
        return cls(**{name: getattr(tally, name) for name in Counts.__struct_fields__}, **more)

    @property
    def not_ok(self) -> int:
        return self.failed + self.timed_out + self.dropped

    @property
    def error_share(self) -> float | None:
        return Tally(self.ok, self.not_ok).error_share


class Percentiles(Struct, kw_only=True):
    """In milliseconds."""

    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None
    p99_9: float | None = None
    max: float | None = None
    mean: float | None = None
    count: int = 0

    @classmethod
    def of(cls, histogram: Histogram) -> Self:
        percents = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "p99_9": 99.9, "max": 100}
        figures = {name: milliseconds(histogram.percentile_s(percent)) for name, percent in percents.items()}
        return cls(**figures, mean=milliseconds(histogram.mean_s), count=histogram.count)


class Point(Struct, kw_only=True):
    """The calls that ended in one slice of time. A rate is a count over `seconds`."""

    at_s: float
    """The slice's end."""
    seconds: float
    ok: int
    not_ok: int
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    load: float | None = None
    in_flight: float | None = None
    generator_cpu_cores: float | None = None
    generator_rss_bytes: float | None = None
    generator_descriptors: float | None = None
    server_cpu_cores: float | None = None
    server_rss_bytes: float | None = None
    server_descriptors: float | None = None


class Figures(Counts, kw_only=True):
    goodput: float | None = None
    latency_ms: Percentiles = field(default_factory=Percentiles)
    service_ms: Percentiles = field(default_factory=Percentiles)
    send_lag_ms: Percentiles = field(default_factory=Percentiles)
    histogram: list[tuple[float, int]] = []
    """The whole latency distribution: each occupied bucket's middle in milliseconds, and its count."""
    slices: list[Point] = []


class SeriesFigures(Figures, kw_only=True):
    method: str
    """An MCP method, or "flow" for a whole flow or Python task, which no count of calls includes."""
    name: str

    @property
    def label(self) -> str:
        return self.name or self.method

    @property
    def legend(self) -> str:
        return self.label + " (whole flow)" * (self.method == FLOW)


class StepFigures(Figures, kw_only=True):
    load: float
    mode: Mode
    purpose: str
    seconds: float
    start_s: float
    """Of the scored window, on the run's timeline."""
    case: str = ""
    passed: bool | None = None
    reason: str = ""
    rule: str | None = None
    culprit: str | None = None
    series: list[SeriesFigures] = []
    generator_cpu_share: float | None = None
    """Of the busiest worker, as a share of the one core that it can use."""
    server_cpu_cores: float | None = None

    @property
    def load_text(self) -> str:
        return fmt.load(self.load, self.mode)

    @property
    def busiest_first(self) -> list[SeriesFigures]:
        return sorted(self.series, key=lambda series: -series.offered)


class WorkerFigures(Struct, kw_only=True):
    """Over all scored windows, but for `sent`."""

    name: str
    state: Literal["ok", "lost"]
    sent: int
    """Its part of the run's totals."""
    cpu_share: float | None
    peak_cpu_share: float | None
    """In its busiest step."""
    peak_rss_bytes: int | None
    throttled_s: float
    send_lag_ms: Percentiles
    loop_lag_ms: Percentiles


class ServerFigures(Struct, kw_only=True):
    cpu_s: float
    peak_rss_bytes: int | None
    peak_descriptors: int | None


class ProbeFinding(Struct, kw_only=True):
    name: str
    verdict: ProbeVerdict
    evidence: str
    group: str = ""
    setup: str = ""
    """In a matrix, which one was probed."""

    def with_setup_in_name(self) -> Self:
        return replace(self, name=f"{self.name} on {self.setup}") if self.setup else self


type Interval = tuple[float, float]
"""A 95% confidence interval, from the spread between a case's rounds."""


class Cost(Struct, kw_only=True):
    cpu_s: float | None = None
    peak_rss_bytes: float | None = None


class CaseFigures(Figures, kw_only=True):
    """A matrix's warm calls at one point of its grid, rounds merged. `slices` has a point for each round."""

    setup: str
    """The name of a `SetupFigures`."""
    transport: str
    tool: str
    payload_bytes: int | None
    concurrency: int
    seconds: float
    goodput_interval: Interval | None = None
    p50_interval_ms: Interval | None = None
    client: Cost = field(default_factory=Cost)
    server: Cost = field(default_factory=Cost)
    bytes_sent: int = 0
    bytes_received: int = 0
    server_starts: int = 0
    connections: int = 0
    streams: int = 0


TimingPhase = Literal["set-up", "initialization", "streaming", "recovery", "shutdown"]


class Timing(Struct, kw_only=True):
    """Something that a matrix times apart from its warm calls."""

    phase: TimingPhase
    name: str
    ms: Percentiles = field(default_factory=Percentiles)
    note: str = ""
    """What it means, or why it could not be measured."""


class SetupFigures(Struct, kw_only=True):
    """One way of reaching a server, with its cold trials."""

    name: str
    transport: str
    settings: dict[str, Any]
    timings: list[Timing] = []
    knee: Knee | None = None
    capacity: Capacity | None = None
    verdict: str = ""
    """These three come from its search, if the manifest asks for one."""


class Contrast(Struct, kw_only=True):
    """One case against the same case on the matrix's first setup."""

    setup: str
    against: str
    tool: str
    payload_bytes: int | None
    concurrency: int
    p50_difference_ms: float | None
    p50_interval_ms: Interval | None
    goodput_difference: float | None
    goodput_interval: Interval | None
    finding: str
    """In words: "no clear difference" where the intervals hold zero."""


class Consideration(Struct, kw_only=True):
    """An item of the checklist for choosing a transport."""

    question: str
    answer: str


class Summary(Struct, kw_only=True, tag_field="kind"):
    """What every kind of run has. Only its subclasses are stored."""

    format: int = FORMAT
    status: Status
    exit_code: int | None = None
    verdict: str = ""
    method: str = ""
    seconds: float = 0.0
    command: str = ""
    totals: Counts = field(default_factory=Counts)
    preflight: Counts = field(default_factory=Counts)
    """Its part of the totals."""
    steps: list[StepFigures] = []
    objectives: list[Objective] = []
    growth: list[Growth] = []
    error_groups: list[ErrorSample] = []
    """Errors under load, by call, class and message pattern, commonest first."""
    preflight_errors: list[ErrorSample] = []
    error_samples: list[ErrorSample] = []
    """The three commonest groups of each class."""
    counters: dict[str, int] = {}
    phases_ms: dict[str, Percentiles] = {}
    workers: list[WorkerFigures] = []
    server: ServerFigures | None = None
    timeline: list[Point] = []
    warnings: list[str] = []
    target: TargetInfo = field(default_factory=TargetInfo)
    environment: EnvironmentInfo = field(default_factory=EnvironmentInfo)
    plan: dict[str, Any] = {}
    """The plan or manifest as a user would write it. It is shown and compared, so any release's keys will do."""

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    def concluded(self, conclusion: Conclusion, status: Status) -> Self:
        """Takes each part of the conclusion that this kind of run has."""
        parts = {name: value for name, value in asdict(conclusion).items() if name in self.__struct_fields__}
        parts |= {name: list(value) for name, value in parts.items() if isinstance(value, tuple)}
        return replace(self, **parts | {"warnings": [*conclusion.warnings, *self.warnings]}, status=status)

    @property
    def grouped_errors(self) -> list[ErrorSample]:
        """Runs stored by the first release have only samples, whose `count` is 0."""
        return self.error_groups or [sample for sample in self.error_samples if not sample.count]

    @property
    def headline_step(self) -> StepFigures | None:
        """The step whose figures stand for the run."""
        return max(self.steps, key=lambda step: step.offered, default=None)

    @property
    def capacities(self) -> dict[str, tuple[Knee, Capacity]]:
        """What each finished search found, by the name of its setup. A run that is one search has no name for it."""
        return {}

    @property
    def csv_records(self) -> tuple[Sequence[str], Sequence[Figures]]:
        """The columns that come before the figures, and a record for each row."""
        return ("purpose", "mode", "load", "start_s", "seconds", "passed", "reason"), self.steps


class KneeSummary(Summary, kw_only=True, tag="knee"):
    knee: Knee | None = None
    """While the search runs, it has only the range so far."""
    capacity: Capacity | None = None
    """None until the search has ended, and in runs stored by the first release."""

    @property
    def safe(self) -> SafeLoad | None:
        return self.capacity.safe if self.capacity else None

    @property
    def capacities(self) -> dict[str, tuple[Knee, Capacity]]:
        return {"": (self.knee, self.capacity)} if self.knee and self.capacity else {}

    @property
    def safe_step(self) -> StepFigures | None:
        return self.step_at(self.safe.step) if self.safe else None

    def step_at(self, index: int | None) -> StepFigures | None:
        return self.steps[index] if index is not None and 0 <= index < len(self.steps) else None

    @property
    def headline_step(self) -> StepFigures | None:
        return self.step_at(self.knee.step if self.knee else None) or super().headline_step


class SteadySummary(Summary, kw_only=True, tag="steady"):
    """One constant load."""


class StagesSummary(Summary, kw_only=True, tag="stages"):
    recoveries: list[Recovery] = []


class ProbedSummary(Summary, kw_only=True):
    """The base of the kinds that run probes."""

    probes: list[ProbeFinding] = []


class ProbeSummary(ProbedSummary, kw_only=True, tag="probe"):
    """Probes alone, with no load."""


class MatrixSummary(ProbedSummary, kw_only=True, tag="matrix"):
    cases: list[CaseFigures] = []
    setups: list[SetupFigures] = []
    contrasts: list[Contrast] = []
    checklist: list[Consideration] = []

    @property
    def capacities(self) -> dict[str, tuple[Knee, Capacity]]:
        return {each.name: (each.knee, each.capacity) for each in self.setups if each.knee and each.capacity}

    @property
    def csv_records(self) -> tuple[Sequence[str], Sequence[Figures]]:
        if not self.cases:
            return super().csv_records
        return ("setup", "transport", "tool", "payload_bytes", "concurrency", "seconds"), self.cases


AnySummary = KneeSummary | SteadySummary | StagesSummary | MatrixSummary | ProbeSummary


def new_summary(kind: str, **fields: Any) -> Summary:
    """`kind` is a strategy's."""
    types: dict[object, type[Summary]] = {each.__struct_config__.tag: each for each in get_args(AnySummary)}
    return types[kind](**fields)
