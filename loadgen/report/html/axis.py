"""Where values fall on an axis, and which round ones label it.

pygal has no axis that is logarithmic on its own or that counts in clock time, so it is given positions and labels.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from loadgen.metrics import fmt

_MOST_TICKS = 6
_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200)


def short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.4g}"


class Ruler(NamedTuple):
    """In positions."""

    low: float
    high: float
    ticks: list[tuple[float, str]]


@dataclass(frozen=True)
class Axis:
    title: str = ""
    scale: Literal["linear", "log", "clock"] = "linear"
    """A linear or clock axis includes zero."""
    label: Callable[[float], str] | None = None
    ticks: Sequence[float] = ()
    """Instead of round values."""
    reach: float = 0.0
    """A linear axis goes at least this far, so that noise near zero looks like what it is."""

    def position(self, value: float | None) -> float | None:
        if value is None or not math.isfinite(value) or (self.scale == "log" and value <= 0):
            return None
        return math.log10(value) if self.scale == "log" else value

    def describe(self, value: float) -> str:
        return (self.label or (fmt.clock if self.scale == "clock" else fmt.number))(value)

    def ruler(self, positions: Sequence[float], *, tight: bool = False) -> Ruler:
        """Unless `tight`, it runs on to the next round value."""
        low, high = min(positions), max(positions)
        if self.ticks:
            values = list(self.ticks[:: math.ceil(len(self.ticks) / _MOST_TICKS)])
        elif self.scale == "log" and tight and 0 < high - low < 0.5:
            values = [value for value in _even_ticks(10**low, 10**high, on_clock=False) if value > 0]
        elif self.scale == "log":
            values = _log_ticks(low, high)
        else:
            values = _even_ticks(min(low, 0), max(high, self.reach), on_clock=self.scale == "clock")
        label = self.label or (fmt.clock if self.scale == "clock" else short)
        ticks = [(position, label(value)) for value in values if (position := self.position(value)) is not None]
        if tight and len(ticks) > 3 and ticks[-1][0] > high + (high - low) * 0.05:
            ticks.pop()
        low, high = min(low, ticks[0][0]), max(high, ticks[-1][0])
        return Ruler(low, high, ticks) if high > low else Ruler(low - 1, high + 1, ticks)


def _even_ticks(low: float, high: float, *, on_clock: bool) -> list[float]:
    least = (high - low or 1) / (_MOST_TICKS - 1)
    if on_clock and high >= 2:
        step_s = next((step for step in _CLOCK_STEPS_S if step >= least), 86400 * math.ceil(least / 86400))
        return [step_s * count for count in range(int(high * 1.01 / step_s) + 1)]
    decade = 10 ** math.floor(math.log10(least))
    step = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least * 0.999)
    return [step * count for count in range(math.floor(low / step), max(1, math.ceil(high / step - 1e-9)) + 1)]


def _log_ticks(low: float, high: float) -> list[float]:
    factors = (1, 2, 5) if high - low < 1.5 else (1, 3) if high - low < 2.5 else (1,)
    decades = range(math.floor(low) - 1, math.ceil(high) + 2)
    values = [factor * 10.0**decade for decade in decades for factor in factors]
    first = max(value for value in values if math.log10(value) <= low)
    last = min(value for value in values if math.log10(value) >= high and value > first)
    ticks = [value for value in values if first <= value <= last]
    return ticks if len(ticks) <= 2 * _MOST_TICKS else ticks[:: len(ticks) // _MOST_TICKS]
