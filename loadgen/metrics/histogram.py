"""Durations in buckets 1% wide, so that any percentile is within 0.5% and histograms merge exactly.

It is filled in bulk and kept sparse: a call pays for one `list.append`, and a report carries only occupied buckets.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Self

from msgspec import Struct

SMALLEST_S = 1e-7
GROWTH = 1.01
_PER_LOG = 1 / math.log(GROWTH)


class Histogram(Struct, array_like=True, gc=False):
    buckets: dict[int, int] = {}
    count: int = 0
    total_s: float = 0.0
    min_s: float = math.inf
    max_s: float = 0.0

    @classmethod
    def of(cls, durations_s: Iterable[float]) -> Self:
        histogram = cls()
        histogram.record(durations_s)
        return histogram

    @classmethod
    def of_zeros(cls, count: int) -> Self:
        return cls({0: count}, count, 0.0, 0.0, 0.0)

    @classmethod
    def of_bars(cls, bars: Iterable[tuple[float, int]]) -> Self:
        """The reverse of `bars`."""
        histogram = cls()
        for middle_s, count in bars:
            histogram.add(Histogram({_index_of(middle_s): count}, count, middle_s * count, middle_s, middle_s))
        return histogram

    @classmethod
    def merged(cls, parts: Iterable[Histogram]) -> Self:
        histogram = cls()
        for part in parts:
            histogram.add(part)
        return histogram

    def record(self, durations_s: Iterable[float]) -> None:
        ordered = sorted(durations_s)
        if not ordered:
            return
        buckets, start = self.buckets, 0
        while start < len(ordered):
            index = _index_of(ordered[start])
            end = bisect_right(ordered, SMALLEST_S * GROWTH**index, start + 1)
            buckets[index] = buckets.get(index, 0) + end - start
            start = end
        self._widen(len(ordered), sum(ordered), ordered[0], ordered[-1])

    def add(self, other: Histogram) -> None:
        buckets = self.buckets
        if not buckets:
            buckets.update(other.buckets)
        else:
            # A large fleet's master spends most of its time here, and nearly always finds the bucket.
            for index, count in other.buckets.items():
                try:
                    buckets[index] += count
                except KeyError:
                    buckets[index] = count
        self._widen(other.count, other.total_s, other.min_s, other.max_s)

    def _widen(self, count: int, total_s: float, min_s: float, max_s: float) -> None:
        self.count += count
        self.total_s += total_s
        self.min_s = min(self.min_s, min_s)
        self.max_s = max(self.max_s, max_s)

    def bars(self) -> Iterator[tuple[float, int]]:
        """The middle of each occupied bucket, in seconds, and its count, in rising order."""
        for index in sorted(self.buckets):
            yield self._middle_s(index), self.buckets[index]

    def _middle_s(self, index: int) -> float:
        return min(max(SMALLEST_S * math.pow(GROWTH, index - 0.5), self.min_s), self.max_s)

    def _running_counts(self) -> tuple[list[int], list[int]]:
        """The occupied buckets in rising order, and the count before each and after the last."""
        indexes = sorted(self.buckets)
        return indexes, [0, *accumulate(map(self.buckets.__getitem__, indexes))]

    def counts_up_to(self, bounds_s: Iterable[float]) -> list[int]:
        """For each bound, the count in the buckets whose middle is no higher."""
        indexes, running = self._running_counts()
        return [running[bisect_right(indexes, _last_index_within(bound_s))] for bound_s in bounds_s]

    def percentile_s(self, percent: float) -> float | None:
        """By nearest rank; None when empty."""
        # The rounding keeps 99.9% of 1,000 at rank 999, where binary fractions would make it 1,000.
        rank = max(1, math.ceil(round(self.count * percent / 100, 6)))
        if rank >= self.count:
            return self.max_s if rank == self.count else None
        indexes, running = self._running_counts()
        return self._middle_s(indexes[bisect_left(running, rank) - 1])

    @property
    def mean_s(self) -> float | None:
        return self.total_s / self.count if self.count else None


def _index_of(duration_s: float) -> int:
    return math.ceil(math.log(max(duration_s, SMALLEST_S) / SMALLEST_S) * _PER_LOG)


@cache
def _last_index_within(bound_s: float) -> int:
    return math.floor(math.log(bound_s / SMALLEST_S) * _PER_LOG + 0.5)
