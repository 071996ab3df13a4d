"""Figures as people read them. Unknown is a dash."""

import math

from loadgen.metrics.error_groups import OTHER_MESSAGES
from loadgen.metrics.worker_report import ErrorSample
from loadgen.strategy.base import WHOLE_RUN, Objective

UNKNOWN = "-"
TRANSPORTS = {"stdio": "stdio", "http": "Streamable HTTP", "sse": "legacy SSE"}


def number(value: float | None) -> str:
    """Three significant digits, or the whole part if that is longer."""
    if value is None:
        return UNKNOWN
    if value == 0 or abs(value) >= 99.95 or value == int(value):
        return f"{value:,.0f}"
    return f"{value:.{min(6, max(0, 2 - math.floor(math.log10(abs(value)))))}f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{number(share * 100)}%"


def load(value: float, mode: str) -> str:
    if mode == "rate":
        return f"{number(value)}/s"
    return f"{value:,.0f} " + ("at once" if mode == "concurrency" else "agent" if value == 1 else "agents")


def size(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    power = min(3, int(math.log(max(abs(count), 1), 1024)))
    return f"{number(count / 1024**power)} {('B', 'KiB', 'MiB', 'GiB')[power]}"


def objective(each: Objective) -> tuple[str, str, str]:
    """What it is about, what was observed, and what was allowed."""
    name = each.metric + ("" if each.scope == WHOLE_RUN else f" of {each.scope}")
    if each.metric == "recovery":
        return name, "no data" if each.observed is None else "none", "by the end"
    return (
        name,
        "no data" if each.observed is None else f"{number(each.observed)} {each.unit}".rstrip(),
        f"{'at least' if each.metric == 'goodput' else 'limit'} {number(each.limit)} {each.unit}".rstrip(),
    )


def error_count(group: ErrorSample) -> str:
    return f"{group.count:,}" if group.count else UNKNOWN


def error_message(group: ErrorSample) -> str:
    return f"other messages, such as: {group.detail}" if group.pattern == OTHER_MESSAGES else group.detail
