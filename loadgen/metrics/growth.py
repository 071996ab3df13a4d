"""Whether a level, such as a server's memory or a queue, was still rising when its samples ended.

These rules decide exit codes, so they read a series by its *floor*: at each moment, the lowest level from then on. What
is given back later, by a garbage collector or a queue that drains, never raises the floor.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal

from msgspec import Struct

MIB = 1 << 20
PARTS = 4

type Samples = Sequence[tuple[float, float]]
"""Seconds and level, in order of time."""


class Growth(Struct, frozen=True):
    """How one of the server's resources grew under a constant load."""

    resource: Literal["memory", "descriptors"]
    stage: str
    seconds: float
    start: float
    end: float
    """In bytes or descriptors, as are `start` and `per_min`."""
    per_min: float
    """The pace at which it was still growing at the end."""
    finding: Literal["leak", "rising", "level"]
    needs_s: float = 60.0
    """The constant load that it takes to tell a leak from a heap that has yet to be collected."""


def floor_slopes(samples: Samples, parts: int = PARTS) -> list[float]:
    """How fast the floor rose, per second, in each of so many equal parts. It needs more samples than parts."""
    floor = list(accumulate((level for _, level in reversed(samples)), min))[::-1]
    edges = [round(part * (len(samples) - 1) / parts) for part in range(parts + 1)]
    return [(floor[end] - floor[start]) / (samples[end][0] - samples[start][0]) for start, end in pairwise(edges)]


def steady_rise(samples: Samples, least_pace_share: float) -> float:
    """How far the floor rose, if in every part it rose by that share of its mean pace or more; else 0."""
    if len(samples) < 3:
        return 0.0
    paces = floor_slopes(samples, min(PARTS, len(samples) - 1))
    rise = samples[-1][1] - min(level for _, level in samples)
    return rise if min(paces) >= least_pace_share * rise / (samples[-1][0] - samples[0][0]) else 0.0


def slope_of_new_highs(samples: Samples, since: int) -> float:
    """Per second from that sample on, counting only growth that passed every earlier peak and was never given back."""
    levels = [level for _, level in samples]
    rise = min(max(levels) - max(levels[: since + 1]), levels[-1] - min(levels[since:]))
    return rise / (samples[-1][0] - samples[since][0])


def after(samples: Samples, at_s: float) -> Samples:
    return samples[bisect_left(samples, at_s, key=lambda sample: sample[0]) :]
