"""Figures as they stand in the report's tables and tiles."""

from loadgen.report import words
from loadgen.report.html.page import Badge, Figure, Tone
from loadgen.summary.model import Interval, Percentiles, SeriesFigures, StepFigures

LATENCY_HEAD = ("p50 ms", "p95 ms", "p99 ms", "max ms")
FEW_CALLS = "A percentile in italics rests on too few calls to differ from the slowest."

_TONES: dict[str, Tone] = {"pass": "good", "fail": "bad", "no_data": "doubt", "not_tested": "doubt"}


def verdict(name: str) -> Badge:
    return Badge(name.replace("_", " "), _TONES.get(name, "plain"))


def latencies(ms: Percentiles) -> list[Figure]:
    """Under LATENCY_HEAD."""
    least_calls = ((ms.p50, 2), (ms.p95, 20), (ms.p99, 100), (ms.max, 0))
    return [Figure(words.number(value), faint=0 < ms.count < least) for value, least in least_calls]


def few_calls_note(*all_ms: Percentiles) -> str:
    return FEW_CALLS if any(0 < ms.count < 100 for ms in all_ms) else ""


def with_unit(value: float | None, unit: str) -> str:
    if value is None:
        return words.UNKNOWN
    return words.number(value) + (unit if unit in ("%", "/s", "") else f" {unit}")


def within(interval: Interval | None) -> str:
    return "" if interval is None else " to ".join(map(words.number, interval))


def signed(text: str, value: float | None) -> str:
    return f"+{text}" if value and value > 0 else text


def load_of(step: StepFigures) -> str:
    return words.load(step.load, step.mode)


def series_name(series: SeriesFigures) -> str:
    return series.label + (" (whole flow)" if series.method == "flow" else "")


def busiest_first(step: StepFigures) -> list[SeriesFigures]:
    return sorted(step.series, key=lambda series: -series.offered)
