"""Figures as people read them, in verdicts, tables and charts. Unknown is a dash."""

import math

from loadgen.metrics.tally import Tally

UNKNOWN = "-"


def number(value: float | None) -> str:
    """Three significant digits, or the whole part if that is longer."""
    if value is None:
        return UNKNOWN
    if not value or abs(value) >= 99.95:
        return f"{value:,.0f}"
    decimals = min(6, 2 - math.floor(math.log10(abs(value))))
    return f"{value:.{decimals}f}".rstrip("0").removesuffix(".")


def with_unit(value: float | None, unit: str) -> str:
    if value is None:
        return UNKNOWN
    return number(value) + (unit if unit in ("%", "/s", "/min", "") else f" {unit}")


def percent(share: float | None) -> str:
    return with_unit(share and share * 100, "%")


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    power = min(3, int(math.log(max(abs(count), 1), 1024)))
    return with_unit(count / 1024**power, ("B", "KiB", "MiB", "GiB")[power])


def duration(seconds: float) -> str:
    return with_unit(seconds * 1000, "ms") if seconds < 1 else with_unit(seconds, "s")


def clock(seconds: float) -> str:
    """The two largest units: 45 s, 2m30, 8 h."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}" if minutes else f"{hours} h"
    if minutes:
        return f"{minutes}m{rest:02}" if rest else f"{minutes} min"
    return f"{seconds:.2g} s"


def interval(bounds: tuple[float, float] | None) -> str:
    return "" if bounds is None else " to ".join(map(number, bounds))


def signed(text: str, value: float | None) -> str:
    return f"+{text}" if value and value > 0 else text


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def load(value: float, mode: str, *, flows: bool = False) -> str:
    """With `flows`, a rate is not one of calls, and says so."""
    if mode == "rate":
        return number(value) + (" iterations/s" if flows else "/s")
    return counted(value, "session" if mode == "concurrency" else "agent")


def load_range(low: float | None, high: float | None, mode: str) -> str:
    if low and high:
        return f"between {number(low)} and {load(high, mode)}"
    return f"above {load(low, mode)}" if low else f"under {load(high, mode)}" if high else "not yet known"


def commonest_error(tally: Tally) -> str | None:
    classes = {**tally.errors, "dropped": tally.dropped}
    commonest = max(classes, key=classes.__getitem__)
    return commonest if classes[commonest] else None


def mostly(tally: Tally) -> str:
    error = commonest_error(tally)
    return f" (mostly {error})" if error else ""
