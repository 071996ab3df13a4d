"""What a worker has measured since its last report. A new one starts at each edge of a scored window."""

from msgspec import Struct

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Readings
from loadgen.metrics.resources import OwnUsage, Usage
from loadgen.metrics.tally import Series, Tally


class Part(Struct, array_like=True):
    """The calls that ended in the interval and were due in one part of one step."""

    step: int | None
    scored: bool
    tallies: dict[Series, Tally]

    @property
    def calls(self) -> list[Tally]:
        return [tally for series, tally in self.tallies.items() if not series.is_flow]


class ErrorSample(Struct, frozen=True):
    """A group of failures: those of one call and class whose messages share a pattern."""

    kind: str
    name: str
    detail: str
    """One of the messages, in the server's or the system's words, with secrets taken out."""
    count: int = 0
    """0 in a stored run that did not count them."""
    pattern: str = ""


class WorkerReport(Struct, tag=True):
    seconds: float
    step: int | None
    """The step that was sending during the interval."""
    scoring: bool
    """Whether the interval lies in that step's scored window."""
    elapsed_s: float
    """From that step's start to the interval's end."""
    parts: list[Part]
    in_flight: int
    readings: Readings
    samples: list[ErrorSample]
    loop_lag: Histogram
    own: OwnUsage
    server: Usage | None
    rows: bytes = b""
    """A row for each call, as a gzip member of JSON Lines."""
