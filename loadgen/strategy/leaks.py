"""Whether the server leaks memory or descriptors under a constant load.

A leak is growth that went on at an even pace to the end and was never given back. A heap that levels off, or that a
collector empties again and again, is none.
"""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from loadgen.metrics import fmt
from loadgen.metrics.growth import MIB, Growth, Samples, after, floor_slopes, slope_of_new_highs, steady_rise
from loadgen.strategy.backlog import growing
from loadgen.strategy.base import WHOLE_RUN, Objective
from loadgen.strategy.step import StepResult

LEAST_LEAK_S = 60.0
"""In less time, a runtime that is still sizing its heap looks the same."""
LATE_COLLECTOR_LEAK_S = 600.0
"""A healthy Node.js server's memory was seen to climb evenly for 150 s between two collections."""
SETTLING_SHARE = 0.1
FEWEST_SAMPLES = 8
LEAST_RISE_SHARE = 0.02
EVEN_PACE_SHARE = 0.25
NO_DATA = (
    "slo.memory_growth needs 10 s of constant load on a server whose memory is sampled: a stdio server, "
    "target.pid or target.metrics_url"
)


class _Resource(NamedTuple):
    name: Literal["memory", "descriptors"]
    least_rise: float
    one_step: float
    """What an allocator or a pool may add at once, with no trend behind it."""


_MEMORY = _Resource("memory", 10 * MIB, 2 * MIB)
_DESCRIPTORS = _Resource("descriptors", 50, 10)


def growth_in(history: Sequence[StepResult]) -> tuple[Growth, ...]:
    """Of each resource that was sampled, in the worst of the long constant loads, or else in the longest one."""
    constant = [result for result in history if result.step.load and result.step.ramp_from in (None, result.step.load)]
    # A backlog holds memory and connections too, and is judged as a backlog.
    calm = [result for result in constant if not growing(result)]
    long = [result for result in calm if _lasts(result.seconds, LEAST_LEAK_S)]
    chosen = long or sorted(calm, key=lambda result: result.seconds)[-1:]
    memory = (_growth(_MEMORY, result, result.trends.memory_bytes) for result in chosen)
    descriptors = (_growth(_DESCRIPTORS, result, result.trends.descriptors) for result in chosen)
    worst = (
        max(filter(None, found), key=lambda each: (each.finding == "leak", each.per_min), default=None)
        for found in (memory, descriptors)
    )
    return tuple(filter(None, worst))


def growth_objectives(found: Sequence[Growth], limit_per_min: float | None) -> Iterator[Objective]:
    """`slo.memory_growth` takes the place of the default, which is no clear leak."""
    memory = next((each for each in found if each.resource == "memory"), None)
    if limit_per_min is not None and not memory:
        yield Objective(WHOLE_RUN, "memory_growth", "MiB/min", limit_per_min / MIB, None, "no_data", NO_DATA)
    for each in found:
        limit = limit_per_min if each is memory else None
        if limit is None and each.finding != "leak":
            continue
        if limit is None:
            detail = f"the server leaks: {describe(each)}, and did not level off"
        else:
            detail = f"{describe(each)}, limit {_amount(each, limit)}/min" if each.per_min > limit else ""
        verdict: Literal["pass", "fail"] = "fail" if detail else "pass"
        if each is memory:
            yield Objective(
                WHOLE_RUN, "memory_growth", "MiB/min", (limit or 0) / MIB, each.per_min / MIB, verdict, detail
            )
        else:
            yield Objective(WHOLE_RUN, "descriptor_growth", "/min", 0, each.per_min, verdict, detail)


def possible_leaks(found: Sequence[Growth], limit_per_min: float | None) -> Iterator[str]:
    """A sentence for growth that is no clear leak, and that no objective speaks of."""
    for each in found:
        if each.finding == "rising" and (each.resource != "memory" or limit_per_min is None):
            longer = f"{each.needs_s / 60:g} min or more" if each.seconds < 0.8 * each.needs_s else "longer"
            yield f"The server may leak: {describe(each)}. Hold the load for {longer} to tell."


def describe(growth: Growth) -> str:
    return (
        f"its {growth.resource} went from {_amount(growth, growth.start)} to {_amount(growth, growth.end)} in "
        f"{fmt.duration(round(growth.seconds))}, growing by {_amount(growth, growth.per_min)}/min"
    )


def _amount(growth: Growth, value: float) -> str:
    return f"{fmt.number(value / MIB)} MiB" if growth.resource == "memory" else fmt.number(value)


def _lasts(seconds: float, least_s: float) -> bool:
    return seconds >= 0.99 * least_s


def _growth(resource: _Resource, result: StepResult, all_samples: Samples) -> Growth | None:
    samples = after(all_samples, SETTLING_SHARE * result.seconds)
    if len(samples) < FEWEST_SAMPLES:
        return None
    (start_s, start), (end_s, end) = samples[0], samples[-1]
    least_rise, per_s = max(resource.least_rise, LEAST_RISE_SHARE * start), _final_slope(resource, samples)
    needs_s = LATE_COLLECTOR_LEAK_S if result.collects_late and resource is _MEMORY else LEAST_LEAK_S
    # The second half alone is for a leak that first fills what the heap had to spare.
    starts = [0] * _lasts(result.seconds, needs_s) + [len(samples) // 2] * _lasts(result.seconds / 2, needs_s)
    finding: Literal["leak", "rising", "level"] = "level"
    if any(_leaks(samples, since, least_rise) for since in starts):
        finding = "leak"
    elif min(end - start, per_s * (end_s - start_s)) >= least_rise:
        finding = "rising"
    return Growth(
        resource.name, result.step.purpose, round(end_s - start_s, 1), start, end, per_s * 60, finding, needs_s
    )


def _leaks(samples: Samples, since: int, least_rise: float) -> bool:
    part = samples[since:]
    if len(part) < FEWEST_SAMPLES:
        return False
    _, early, _, late = floor_slopes(part)
    new_highs = slope_of_new_highs(samples, since) * (part[-1][0] - part[0][0])
    return min(steady_rise(part, EVEN_PACE_SHARE), new_highs) >= least_rise and late >= early / 2


def _final_slope(resource: _Resource, samples: Samples) -> float:
    """Per second over the last half, or over the last quarter if it levelled off there."""
    middle, paces = len(samples) // 2, floor_slopes(samples)
    half, quarter = slope_of_new_highs(samples, middle), slope_of_new_highs(samples, 3 * (len(samples) - 1) // 4)
    pace = quarter if quarter < half / 4 else half
    if half * (samples[-1][0] - samples[middle][0]) <= resource.one_step:
        pace = min(pace, *paces[2:])
    # One early peak hides every later high, but not a floor that rises all the way.
    return max(pace, min(paces[1:]))
