"""A search's results, in the order in which they matter: the safe load, the knee, the peak, and what it met."""

from collections.abc import Iterator

from loadgen.metrics import fmt
from loadgen.metrics.tally import FLOW
from loadgen.report.blocks import Tile
from loadgen.strategy.base import Knee
from loadgen.strategy.capacity import Capacity, RateLimit
from loadgen.summary.model import KneeSummary, Summary

_DELAYS = {
    "warm_up": ("Warm-up", "at most, from the first call"),
    "scale_out": ("Scale-out", "at most, from an overload"),
    "slow_recovery": ("Slow recovery", "at most, after an overload"),
    "collapse": ("Collapse", "at most, after an overload"),
}


def capacity_tiles(summary: KneeSummary) -> Iterator[Tile]:
    """A run stored by the first release has none, and one that is still going has only the knee's range."""
    knee, capacity = summary.knee, summary.capacity
    if knee and capacity:
        yield safe_load_tile(summary, knee, capacity)
    if knee and (capacity or knee.low or knee.high):
        known = "none" if knee.outcome != "unconfirmed" else "unconfirmed"
        value = known if knee.value is None else _load_text(summary, knee, knee.value)
        yield Tile("Knee", value, fmt.load_range(knee.low, knee.high, knee.over) if knee.low or knee.high else "")
    if not capacity:
        return
    yield Tile("Peak", fmt.with_unit(capacity.peak, "/s"), "ok calls, in the best step")
    if capacity.rate_limit:
        yield Tile("Rate limit", fmt.with_unit(capacity.rate_limit.per_s, "/s"), _allowance(capacity.rate_limit))
    for delay in capacity.delays:
        label, note = _DELAYS[delay.kind]
        yield Tile(label, fmt.clock(delay.seconds), note)
    yield Tile("Overloaded for", fmt.clock(capacity.overload_s), f"of the run's {fmt.clock(summary.seconds)}")


def safe_load_tile(summary: Summary, knee: Knee, capacity: Capacity) -> Tile:
    if not (safe := capacity.safe):
        return Tile("Safe load", "none", capacity.unconfirmed or "")
    promise = f"p99 under {fmt.duration(safe.p99_ms / 1000)}, errors under {fmt.percent(safe.errors_share)}"
    return Tile("Safe load", _load_text(summary, knee, safe.load), f"{promise}; held for {fmt.clock(safe.seconds)}")


def _load_text(summary: Summary, knee: Knee, load: float) -> str:
    flows = any(series.method == FLOW for step in summary.steps for series in step.series)
    return fmt.load(load, knee.over, flows=flows)


def _allowance(limit: RateLimit) -> str:
    if limit.window_s:
        return f"{fmt.counted(limit.burst, 'call')} in each {fmt.duration(limit.window_s)} ({limit.error})"
    return f"with a burst of {limit.burst:,} ({limit.error})"
