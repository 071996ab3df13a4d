"""When iterations are due.

A step's iterations are numbered across the fleet, and number k is due when the integral of the rate reaches k. Workers
take the numbers in rotation, so their shares add up exactly and the fleet never sends in bursts.
"""

import math
import random
from collections.abc import Iterable, Iterator
from itertools import chain, count
from typing import Literal

from loadgen.strategy.step import Step


def share(total: int, index: int, workers: int) -> int:
    """One worker's part of a whole number. The parts differ by one at most."""
    return len(range(index, total, workers))


def iterations_for(step: Step, index: int, workers: int) -> float:
    """One worker's part of a step's iterations. A closed loop's go by sessions, of which a worker may have none."""
    if step.iterations is None:
        return math.inf
    takers = workers if step.mode == "rate" else math.ceil(step.load)
    return sum(share(step.iterations, taker, takers) for taker in range(index, takers, workers))


def load_at(step: Step, elapsed_s: float) -> float:
    """The fleet's load this long after the step began. A ramp waits at its start during the warm-up."""
    if step.ramp_from is None or elapsed_s >= step.warmup_s + step.seconds:
        return step.load
    if elapsed_s <= step.warmup_s:
        return step.ramp_from
    return step.ramp_from + (step.load - step.ramp_from) * (elapsed_s - step.warmup_s) / step.seconds


def due_times(step: Step, index: int, workers: int, arrivals: Literal["even", "poisson"], seed: int) -> Iterator[float]:
    """Seconds from the step's start, warm-up included, at which this worker's iterations are due.

    Poisson arrivals are drawn given their number, so a finite step offers exactly as many iterations as an even one.
    """
    start_rate = step.load if step.ramp_from is None else step.ramp_from
    endless = math.isinf(step.seconds)
    slope = 0.0 if endless or not step.seconds else (step.load - start_rate) / step.seconds
    if not start_rate and not slope:
        return iter(())
    window_opens = start_rate * step.warmup_s
    window_closes = window_opens + (start_rate + step.load) / 2 * step.seconds

    marks: Iterable[float]
    if arrivals == "poisson":
        rng = random.Random(f"{seed}/{index}/{step.load}/{step.purpose}")
        marks = chain(
            _scattered(0.0, window_opens, index, workers, rng),
            _scattered(window_opens, window_closes, index, workers, rng),
        )
    elif math.isinf(window_closes):
        marks = count(index, workers)
    else:
        marks = range(index, _iterations_before(window_closes), workers)

    if not slope:
        return (mark / start_rate for mark in marks)
    return _along_ramp(marks, start_rate, slope, step.warmup_s)


def _iterations_before(mark: float) -> int:
    # The rounding keeps 0.1 x 30 at three iterations, where binary fractions would make it four.
    return math.ceil(round(mark, 6))


def _scattered(start: float, end: float, index: int, workers: int, rng: random.Random) -> Iterator[float]:
    """This worker's marks between two points, uniform and in rising order."""
    mark, uniform = start, rng.random
    if math.isinf(end):
        while True:
            mark += rng.expovariate(1 / workers)
            yield mark
    iterations = share(_iterations_before(end), index, workers) - share(_iterations_before(start), index, workers)
    for left in range(iterations, 0, -1):
        mark += (end - mark) * (1 - uniform() ** (1 / left))
        yield mark


def _along_ramp(marks: Iterable[float], start_rate: float, slope: float, warmup_s: float) -> Iterator[float]:
    window_opens = start_rate * warmup_s
    for mark in marks:
        into = mark - window_opens
        if into <= 0:
            yield mark / start_rate if start_rate else warmup_s
        else:
            # This form of the quadratic's root loses no digits on a gentle slope.
            yield warmup_s + 2 * into / (start_rate + math.sqrt(max(0.0, start_rate * start_rate + 2 * slope * into)))
