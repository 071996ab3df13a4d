"""Figures over time, in a bounded number of slots: when they run out, neighbours merge and slots double in width."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from msgspec import msgpack

from loadgen.metrics.resources import Usage
from loadgen.metrics.tally import Series, Tally, tally_in
from loadgen.strategy.step import QUICKEST, Trends
from loadgen.summary.model import Point, milliseconds, rounded

_LEAST_SAMPLE_S = 0.25
_unpack = msgpack.Decoder(dict[Series, Tally]).decode


@dataclass
class Level:
    """A mean over time of a quantity that adds up across workers."""

    total: float = 0.0
    seconds: float = 0.0
    peak: float = 0.0

    def add(self, total: float, seconds: float) -> None:
        self.peak = max(self.peak, total / seconds if seconds else 0.0)
        self.total += total
        self.seconds += seconds

    @property
    def mean(self) -> float | None:
        return self.total / self.seconds if self.seconds else None


@dataclass
class Slot:
    seconds: float = 0.0
    """How much time was reported into it. Worker reports do not align with slots, so rates divide by this."""
    levels: dict[str, Level] = field(default_factory=lambda: defaultdict(Level))
    """By the name of a field of Point."""
    point: Point | None = None
    _series: dict[Series, Tally] | bytes = field(default_factory=dict)

    @property
    def series(self) -> dict[Series, Tally]:
        """The calls that ended in it."""
        return _unpack(self._series) if isinstance(self._series, bytes) else self._series

    def pack(self) -> None:
        """Its histograms take less memory this way, until more calls are added."""
        if not isinstance(self._series, bytes):
            self._series = msgpack.encode(self._series)

    def add_calls(self, tallies: dict[Series, Tally]) -> None:
        self.point = None
        kept = self._series = self.series
        for series, tally in tallies.items():
            tally_in(kept, series).add_outcomes(tally)

    def add_level(self, name: str, total: float, seconds: float) -> None:
        self.point = None
        self.levels[name].add(total, seconds)

    def add_server(self, usage: Usage, samplers: int) -> None:
        seconds = usage.seconds / samplers
        self.add_level("server_cpu_cores", usage.cpu_s, seconds)
        if usage.rss_bytes is not None:
            self.add_level("server_rss_bytes", usage.rss_bytes * usage.seconds, seconds)
        if usage.descriptors is not None:
            self.add_level("server_descriptors", usage.descriptors * usage.seconds, seconds)

    def merge(self, other: Slot) -> None:
        self.seconds += other.seconds
        self.add_calls(other.series)
        for name, level in other.levels.items():
            self.add_level(name, level.total, level.seconds)

    def level(self, name: str) -> float | None:
        return self.levels[name].mean if name in self.levels else None


class Timeline:
    def __init__(self, max_slots: int) -> None:
        self.width_s = 1.0
        self._max_slots = max_slots
        self._slots: dict[int, Slot] = {}

    def slot(self, at_s: float) -> Slot:
        while at_s / self.width_s >= self._max_slots:
            narrow, self._slots = self._slots, {}
            self.width_s *= 2
            for index, slot in narrow.items():
                wide = self._slots.setdefault(index // 2, Slot())
                wide.merge(slot)
                wide.pack()
        index = max(0, int(at_s / self.width_s))
        if index not in self._slots:
            for earlier, slot in self._slots.items():
                if earlier < index - 1:
                    slot.pack()
            self._slots[index] = Slot()
        return self._slots[index]

    def slots(self) -> Iterator[tuple[float, Slot]]:
        """Each with its end, in seconds."""
        for index in sorted(self._slots):
            if self._slots[index].seconds:
                yield (index + 1) * self.width_s, self._slots[index]

    def trends(self, *, with_latency: bool) -> Trends:
        levels: dict[str, list[tuple[float, float]]] = defaultdict(list)
        quickest_s: dict[Series, list[tuple[float, float]]] = defaultdict(list)
        for end_s, slot in self.slots():
            if slot.seconds < _LEAST_SAMPLE_S:
                continue
            # The last slot may be only partly filled.
            at_s = end_s - self.width_s + min(slot.seconds, self.width_s) / 2
            for name, level in slot.levels.items():
                if level.mean is not None:
                    levels[name].append((at_s, level.mean))
            for series, tally in slot.series.items() if with_latency else ():
                if not series.is_flow and (latency_s := tally.latency.percentile_s(QUICKEST)) is not None:
                    quickest_s[series].append((at_s, latency_s))
        return Trends(levels["in_flight"], levels["server_rss_bytes"], levels["server_descriptors"], dict(quickest_s))

    def points(self) -> list[Point]:
        # Cached, because the summary is rewritten by a process that may be sending calls.
        points = []
        for end_s, slot in self.slots():
            slot.point = slot.point or _point(end_s, slot, Tally.of_calls(slot.series), slot.levels)
            points.append(slot.point)
        return points

    def points_of(self, wanted: Collection[Series]) -> dict[Series, list[Point]]:
        points: dict[Series, list[Point]] = {series: [] for series in wanted}
        for end_s, slot in self.slots():
            tallies = slot.series
            for series in wanted:
                points[series].append(_point(end_s, slot, tallies.get(series, Tally()), {}))
        return points


def _point(end_s: float, slot: Slot, tally: Tally, levels: dict[str, Level]) -> Point:
    return Point(
        at_s=end_s,
        seconds=round(slot.seconds, 4),
        ok=tally.ok,
        not_ok=tally.not_ok,
        p50_ms=milliseconds(tally.latency.percentile_s(50)),
        p95_ms=milliseconds(tally.latency.percentile_s(95)),
        p99_ms=milliseconds(tally.latency.percentile_s(99)),
        **{name: rounded(level.mean) for name, level in levels.items()},
    )
