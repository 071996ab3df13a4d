"""What became of a set of calls. Every due call is counted once, when it ends; only ok calls are timed."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from msgspec import Struct, field

from loadgen.metrics.histogram import Histogram

FLOW = "flow"


class Series(NamedTuple):
    """What a tally is about: an MCP method and the tool, resource or prompt, or else a whole flow or Python task."""

    method: str
    name: str

    @property
    def is_flow(self) -> bool:
        """Flows are tallied beside the calls that they are made of, and never enter a count of calls."""
        return self.method == FLOW

    @property
    def label(self) -> str:
        return self.name or self.method


class Tally(Struct, array_like=True, gc=False):
    ok: int = 0
    failed: int = 0
    timed_out: int = 0
    dropped: int = 0
    cancelled: int = 0
    errors: dict[str, int] = {}
    """Failed and timed-out calls by class."""
    latency: Histogram = field(default_factory=Histogram)
    """From when the call was due."""
    service: Histogram = field(default_factory=Histogram)
    """From when it was sent."""
    send_lag: Histogram = field(default_factory=Histogram)
    """From due to sent: the generator's own lateness."""

    @classmethod
    def merged(cls, parts: Iterable[Tally]) -> Self:
        tally = cls()
        for part in parts:
            tally.add(part)
        return tally

    @classmethod
    def of_calls(cls, by_series: Mapping[Series, Tally]) -> Self:
        return cls.merged(tally for series, tally in by_series.items() if not series.is_flow)

    @property
    def sent(self) -> int:
        return self.ok + self.failed + self.timed_out + self.cancelled

    @property
    def offered(self) -> int:
        return self.sent + self.dropped

    @property
    def not_ok(self) -> int:
        """What an error objective counts. A call that we cancelled says nothing about the server."""
        return self.failed + self.timed_out + self.dropped

    @property
    def error_share(self) -> float | None:
        judged = self.ok + self.not_ok
        return self.not_ok / judged if judged else None

    def add(self, other: Tally) -> None:
        self.add_outcomes(other)
        self.service.add(other.service)
        self.send_lag.add(other.send_lag)

    def add_outcomes(self, other: Tally) -> None:
        """The counts and the latency alone, which is a third of the work."""
        self.ok += other.ok
        self.failed += other.failed
        self.timed_out += other.timed_out
        self.dropped += other.dropped
        self.cancelled += other.cancelled
        add_counts(self.errors, other.errors)
        self.latency.add(other.latency)


def tally_in(tallies: dict[Series, Tally], series: Series) -> Tally:
    if series not in tallies:
        tallies[series] = Tally()
    return tallies[series]


def add_counts[Key](counts: dict[Key, int], more: Mapping[Key, int]) -> None:
    for key, count in more.items():
        counts[key] = counts.get(key, 0) + count
