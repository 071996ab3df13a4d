"""Where calls are recorded as they end. An ok call costs two appends; the arithmetic is done later, in bulk."""

from operator import sub

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Series, Tally

MAX_SERIES = 200
OTHER = "(other)"
_FOLD_AT = 2000


class Cell:
    __slots__ = ("latencies_s", "series", "services_s", "tally")

    def __init__(self, series: Series) -> None:
        self.series = series
        self.tally = Tally()
        self.latencies_s: list[float] = []
        self.services_s: list[float] = []

    def count_error(self, kind: str, *, timed_out: bool) -> None:
        tally = self.tally
        tally.timed_out += timed_out
        tally.failed += not timed_out
        tally.errors[kind] = tally.errors.get(kind, 0) + 1

    def fold(self) -> None:
        latencies_s, services_s, tally = self.latencies_s, self.services_s, self.tally
        if not latencies_s:
            return
        tally.ok += len(latencies_s)
        latency = Histogram.of(latencies_s)
        tally.latency.add(latency)
        if latencies_s == services_s:
            tally.service.add(latency)
            tally.send_lag.add(Histogram.of_zeros(len(latencies_s)))
        else:
            tally.service.record(services_s)
            tally.send_lag.record(map(sub, latencies_s, services_s, strict=False))
        latencies_s.clear()
        services_s.clear()


class Window(dict[tuple[str, str], Cell]):
    """The calls that were due in one part of one step, by method and name."""

    __slots__ = ("_known", "iterations", "later", "scored", "step")

    def __init__(self, known: set[Series], step: int | None = None, *, scored: bool = False) -> None:
        """`known` is shared by a worker's windows, and bounds the names that a Python task can make up."""
        self.step = step
        self.scored = scored
        self.iterations = 0
        """Now in flight."""
        self.later: Window | None = None
        """Where a Python task that outlasts this window counts its further calls."""
        self._known = known

    # Two windows are the same only if they are one, whatever they hold.
    __eq__ = object.__eq__
    __hash__ = object.__hash__  # type: ignore[assignment]

    def __missing__(self, key: tuple[str, str]) -> Cell:
        series = Series(*key)
        if series not in self._known and len(self._known) >= MAX_SERIES and series.name != OTHER:
            return self[series.method, OTHER]
        self._known.add(series)
        cell = self[key] = Cell(series)
        return cell

    def fold(self) -> None:
        """Fill the histograms in small batches, since calls wait meanwhile."""
        for cell in self.values():
            if len(cell.latencies_s) >= _FOLD_AT:
                cell.fold()

    def take(self) -> dict[Series, Tally]:
        """What has ended since the last time."""
        taken = {}
        for cell in self.values():
            cell.fold()
            if cell.tally.offered:
                taken[cell.series], cell.tally = cell.tally, Tally()
        return taken
