"""Think times: the pauses between a flow's steps, and between an agent's iterations."""

import math
import random
from collections.abc import Callable
from itertools import repeat
from statistics import NormalDist

from loadgen.plan.model import Think


def think_times(think: Think, rng: random.Random) -> Callable[[], float]:
    """A source of pauses, in seconds. A draw outside `min` and `max` is moved to that bound."""
    low, high = _bounds(think)
    if think.distribution == "uniform":
        return lambda: rng.uniform(low, high)
    if _is_constant(think):
        return repeat(mean_think_s(think)).__next__
    if think.distribution == "exponential":
        per_s = 1 / think.mean
        return lambda: min(max(rng.expovariate(per_s), low), high)
    mu = _log_median(think)
    return lambda: min(max(rng.lognormvariate(mu, think.sigma), low), high)


def mean_think_s(think: Think) -> float:
    """The mean of what `think_times` draws, with the effect of the bounds."""
    low, high = _bounds(think)
    if think.distribution == "uniform":
        return (low + high) / 2
    if _is_constant(think):
        return min(max(think.mean, low), high)
    return low + _mean_excess_s(think, low) - _mean_excess_s(think, high)


def _bounds(think: Think) -> tuple[float, float]:
    return think.min, math.inf if think.max is None else think.max


def _is_constant(think: Think) -> bool:
    return think.distribution == "fixed" or not think.mean or (think.distribution == "lognormal" and not think.sigma)


def _log_median(think: Think) -> float:
    return math.log(think.mean) - think.sigma**2 / 2


def _mean_excess_s(think: Think, bound_s: float) -> float:
    """The mean of max(0, draw - bound)."""
    if math.isinf(bound_s):
        return 0.0
    if think.distribution == "exponential" or not bound_s:
        return think.mean * math.exp(-bound_s / think.mean)
    above = (_log_median(think) - math.log(bound_s)) / think.sigma
    return think.mean * NormalDist().cdf(above + think.sigma) - bound_s * NormalDist().cdf(above)
