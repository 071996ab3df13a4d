"""Prometheus metric families whose samples are worked out as they are written, a short slice at a time."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client.core import Metric, Sample
from prometheus_client.utils import floatToGoString

from loadgen.metrics.histogram import Histogram

PREFIX = "mcp_loadgen_"

Labels = dict[str, str]
Values = Iterable[tuple[Labels, float | None]]

_SLICE_S = 0.0003
_LONGEST_SLICE_S = 0.05
# Under gevent a sleep of zero would return without polling the sockets.
_PAUSE_S = 1e-6


def gauge(name: str, meaning: str, values: Values | float | None) -> Metric:
    """An unknown value has no sample."""
    return _family(name, meaning, "gauge", _samples(name, values))


def counter(name: str, meaning: str, values: Values | float | None) -> Metric:
    return _family(name, meaning, "counter", _samples(f"{name}_total", values))


def histogram(name: str, meaning: str, bounds_s: Sequence[float], values: Iterable[tuple[Labels, Histogram]]) -> Metric:
    def samples() -> Iterator[Sample]:
        edges = [*map(floatToGoString, bounds_s), "+Inf"]
        for labels, each in values:
            # Read in one go: more may be added to it between two samples.
            counts, total_s = [*each.counts_up_to(bounds_s), each.count], each.total_s
            for edge, count in zip(edges, counts, strict=True):
                yield Sample(f"{PREFIX}{name}_bucket", {**labels, "le": edge}, count)
            yield Sample(f"{PREFIX}{name}_count", labels, counts[-1])
            yield Sample(f"{PREFIX}{name}_sum", labels, total_s)

    return _family(name, meaning, "histogram", samples())


def by(label: str, values: Mapping[str, float]) -> Values:
    return [({label: key}, value) for key, value in values.items()]


def _samples(name: str, values: Values | float | None) -> Iterator[Sample]:
    for labels, value in values if isinstance(values, Iterable) else [({}, values)]:
        if value is not None:
            yield Sample(PREFIX + name, labels, value)


def _family(name: str, meaning: str, kind: str, samples: Iterator[Sample]) -> Metric:
    family = Metric(PREFIX + name, meaning, kind)
    family.samples = samples  # type: ignore[assignment]
    return family


class TimeSlicer:
    """Lets the event loop run between slices of work, so that a scrape does not show up as latency."""

    def __init__(self) -> None:
        self._pause_at = time.perf_counter() + _SLICE_S

    def yield_if_due(self) -> None:
        if (paused_at := time.perf_counter()) > self._pause_at:
            time.sleep(_PAUSE_S)
            now = time.perf_counter()
            # A busy loop takes long to return here. Slices grow to match, or the scrape would time out.
            self._pause_at = now + min(max(_SLICE_S, (now - paused_at) / 2), _LONGEST_SLICE_S)

    def sliced(self, family: Metric) -> Metric:
        def samples(source: Iterable[Sample]) -> Iterator[Sample]:
            for sample in source:
                yield sample
                self.yield_if_due()

        family.samples = samples(family.samples)  # type: ignore[assignment]
        return family
