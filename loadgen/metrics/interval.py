"""What chance can explain: intervals from a few independent repeats, and counts of errors."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

SIGNIFICANCE = 0.05


def t_coverage(t: float, degrees: int) -> float:
    """The chance that Student's t lies within ±t, by its finite series for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(degrees))
    odd = degrees % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * total) * 2 / math.pi if odd else math.sin(angle) * total


@cache
def t_critical(degrees: int, coverage: float = 0.95) -> float:
    low, high = 0.0, 1e6
    while high - low > 1e-6:
        middle = (low + high) / 2
        low, high = (middle, high) if t_coverage(middle, degrees) < coverage else (low, middle)
    return high


def margin(values: Sequence[float], coverage: float = 0.95) -> float | None:
    """Half the width of the interval for their mean. None with fewer than two."""
    if len(values) < 2:
        return None
    return t_critical(len(values) - 1, coverage) * statistics.stdev(values) / math.sqrt(len(values))


def exceeds_share(errors: int, calls: int, limit: float, tests: int = 1) -> bool:
    """Whether chance cannot explain so many errors at a true share of `limit`, in any of `tests` such counts."""
    if errors <= limit * calls or limit >= 1:
        return False
    return not limit or (errors > 1 and _binomial_tail(errors, calls, limit) < SIGNIFICANCE / tests)


def _binomial_tail(least: int, trials: int, chance: float) -> float:
    """The chance of `least` successes or more. That must be above the mean, so that the terms shrink."""
    ways = math.lgamma(trials + 1) - math.lgamma(least + 1) - math.lgamma(trials - least + 1)
    term, total = math.exp(ways + least * math.log(chance) + (trials - least) * math.log1p(-chance)), 0.0
    for count in range(least, trials + 1):
        total += term
        term *= (trials - count) / (count + 1) * chance / (1 - chance)
        if term <= total * 1e-9:
            break
    return total
