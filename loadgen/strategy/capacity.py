"""What a search says of a server besides its knee."""

from typing import Literal

from msgspec import Struct

type Phase = Literal["scout", "narrow", "wait", "knee hold", "surge", "safe hold"]


class SafeLoad(Struct, frozen=True):
    """A load with a promise, which was kept through a hold with random arrivals that followed a surge."""

    load: float
    """In the search's own unit."""
    p99_ms: float
    errors_share: float
    """The promise: both stay under these."""
    seconds: float
    """Of the hold."""
    goodput: float
    """Ok calls a second during the hold."""
    surge_load: float
    surge_s: float
    recovery_s: float
    """From the end of the surge until the server was as before it."""
    step: int
    """The hold, as an index into the scored steps."""


class RateLimit(Struct, frozen=True):
    """A token bucket or a quota, as measured from outside."""

    per_s: float
    """The calls a second that it lets through in the long run."""
    burst: int
    """The calls that a bucket let through beyond that rate, or those that a quota allows in a window."""
    window_s: float | None
    """None for a bucket, which refills steadily."""
    error: str
    """The class of its refusals."""


class Delay(Struct, frozen=True):
    """A change in the server that the search waited for."""

    kind: Literal["warm_up", "scale_out", "slow_recovery", "collapse"]
    seconds: float
    """The most that it took: from the first call for a warm-up, and else from an overload."""


class Capacity(Struct, frozen=True):
    peak: float | None
    """The most ok calls a second over a step, whatever the search's unit."""
    safe: SafeLoad | None = None
    unconfirmed: str | None = None
    """Why there is no safe load."""
    rate_limit: RateLimit | None = None
    delays: tuple[Delay, ...] = ()
    overload_s: float = 0.0
    """Time in which the server was offered more than it sustains."""


class Progress(Struct, frozen=True):
    phase: Phase
    low: float | None
    high: float | None
    """The knee's range so far."""
    elapsed_s: float
    left_s: float
    """If no step from here on fails. It grows when one does."""
