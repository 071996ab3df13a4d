"""How the safe load grows with the number of replicas.

Between two measured counts, and beyond the last, it follows Amdahl's law, as if a part of every call were served by
something that the replicas share. The replicas needed for each unit of load then rise linearly with their number.
"""

from dataclasses import dataclass
from itertools import pairwise

MOST_OF_CEILING = 0.9
"""Nearer to the ceiling, a few percent of noise in a measured load would change the answer severalfold."""


@dataclass(frozen=True)
class Measured:
    replicas: int
    load: float

    @property
    def cost(self) -> float:
        """Replicas for each unit of load."""
        return self.replicas / self.load


@dataclass(frozen=True)
class Curve:
    """load(n) = n / (base + slope * n)."""

    base: float
    slope: float
    through: tuple[Measured, ...]

    @classmethod
    def proportional(cls, point: Measured) -> Curve:
        return cls(point.cost, 0.0, (point,))

    @classmethod
    def between(cls, low: Measured, high: Measured) -> Curve:
        slope = (high.cost - low.cost) / (high.replicas - low.replicas)
        return cls(low.cost - slope * low.replicas, slope, (low, high))

    @property
    def ceiling(self) -> float | None:
        """The load that no number of replicas exceeds, if there is one."""
        return 1 / self.slope if self.slope > 0 else None

    def load_of(self, replicas: int) -> float:
        return replicas / (self.base + self.slope * replicas)

    def replicas_for(self, load: float) -> float:
        return self.base * load / (1 - self.slope * load)


def lowest_at_each_count(points: list[Measured]) -> list[Measured]:
    """By rising count. No count is credited with more than a larger one carried, since the spare makes it larger."""
    counts = sorted({point.replicas for point in points})
    return [Measured(count, min(point.load for point in points if point.replicas >= count)) for count in counts]


def efficiency(low: Measured, high: Measured) -> float:
    """The load that the added replicas brought, as a share of what as many of the first ones carried."""
    return (high.load - low.load) * low.cost / (high.replicas - low.replicas)


def curve_for(points: list[Measured], load: float) -> Curve:
    """The part of the scaling that holds that load. `points` are from `lowest_at_each_count`."""
    if len(points) == 1 or load <= points[0].load:
        return Curve.proportional(points[0])
    low, high = next((pair for pair in pairwise(points) if load <= pair[1].load), points[-2:])
    # Scaling that was better than proportional is not expected to go on.
    return Curve.proportional(high) if load > high.load and high.cost <= low.cost else Curve.between(low, high)
