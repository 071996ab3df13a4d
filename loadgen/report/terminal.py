"""What a run shows in a terminal. It reads the same without colour, and text from a server stays text."""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from loadgen.errors import ExitCode
from loadgen.load.step import StepResult
from loadgen.report import words
from loadgen.report.summary import StepFigures, Summary, milliseconds
from loadgen.text import printable

_PLAIN_PROGRESS_EVERY_S = 10.0
_SERIES_SHOWN = 15
_BOLD = {ExitCode.OK: "1;32", ExitCode.FELL_SHORT: "1;31"}
_STEP_COLUMNS = "{:<10} {:>12} {:>6} {:>10} {:>9} {:>9} {:>8}  {}"
_VERDICTS = {True: "pass", False: "FAIL", None: ""}


def width() -> int:
    return max(60, min(120, shutil.get_terminal_size((120, 24)).columns))


def wrapped(text: str, indent: str = "", hanging: str | None = None) -> str:
    return textwrap.fill(
        printable(text, 4000),
        width(),
        initial_indent=indent,
        subsequent_indent=indent if hanging is None else hanging,
        break_on_hyphens=False,
        break_long_words=False,
    )


def table(rows: Sequence[Sequence[str]], text_columns: int = 1) -> str:
    """The first columns are text, set left; the rest are figures, set right."""
    cells = [[printable(cell, 48) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  "
        + "  ".join(
            cell.ljust(room) if place < text_columns else cell.rjust(room)
            for place, (cell, room) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in cells
    )


def headline(text: str, exit_code: int | None) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return wrapped(text)
    return f"\x1b[{_BOLD.get(ExitCode(exit_code or 0), '1;33')}m{wrapped(text)}\x1b[0m"


class Console:
    """The lines of a run under way."""

    def __init__(self) -> None:
        self._live = sys.stdout.isatty()
        self._headed = False
        self._progress_at_s = 0.0

    def say(self, text: str) -> None:
        self.write(wrapped(text))

    def write(self, text: str, end: str = "\n") -> None:
        try:
            print(("\r\x1b[K" if self._live else "") + text, end=end, flush=True)
        except OSError:
            # The reader has gone, as `head` does, which is no reason to lose the run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def progress(self, result: StepResult) -> None:
        self._progress_at_s = min(
            self._progress_at_s, result.elapsed_s // _PLAIN_PROGRESS_EVERY_S * _PLAIN_PROGRESS_EVERY_S
        )
        if not self._live and result.elapsed_s < self._progress_at_s + _PLAIN_PROGRESS_EVERY_S:
            return
        self._progress_at_s = result.elapsed_s
        step, calls = result.step, result.calls
        whole_s = step.warmup_s + step.seconds
        line = f"  {step.purpose} at {words.load(step.load, step.mode)}: {result.elapsed_s:.0f}"
        line += f" of {whole_s:.0f} s" if whole_s < float("inf") else " s"
        if result.seconds:
            p99_ms = words.number(milliseconds(calls.latency.percentile_s(99)))
            line += f", goodput {words.number(result.goodput())}/s, p99 {p99_ms} ms, {calls.not_ok:,} errors"
        line = printable(f"{line}, {result.in_flight:,} in flight")
        self.write(f"  {line}"[: width() - 1], end="" if self._live else "\n")

    def step(self, step: StepFigures) -> None:
        if not self._headed:
            self._headed = True
            header = ("step", "load", "secs", "goodput/s", "p50 ms", "p99 ms", "errors", "")
            self.write("\n" + _STEP_COLUMNS.format(*header).rstrip())
        figures = (step.goodput, step.latency_ms.p50, step.latency_ms.p99)
        note = _VERDICTS[step.passed] + (f": {step.reason}" if step.passed is False and step.reason else "")
        self.write(
            _STEP_COLUMNS.format(
                printable(step.purpose, 24),
                words.load(step.load, step.mode),
                f"{step.seconds:.1f}",
                *map(words.number, figures),
                words.percent(step.error_share),
                printable(note),
            ).rstrip()
        )


def final_screen(summary: Summary, folder: Path | None) -> str:
    parts = [
        headline(summary.verdict, summary.exit_code),
        wrapped(f"Method: {summary.method}") if summary.method else "",
        _series(summary),
        _objectives(summary),
        _errors(summary),
        "\n".join(wrapped(warning, "Warning: ", "  ") for warning in summary.warnings),
        _closing(summary, folder),
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def _series(summary: Summary) -> str:
    step = summary.headline_step
    if not step or not step.series:
        return ""
    rows = [["", "offered", "goodput/s", "errors", "p50 ms", "p95 ms", "p99 ms", "max ms"]]
    for series in sorted(step.series, key=lambda each: -each.offered)[:_SERIES_SHOWN]:
        latency = series.latency_ms
        rows.append(
            [
                series.label + (" (whole flow)" if series.method == "flow" else ""),
                f"{series.offered:,}",
                words.number(series.goodput),
                words.percent(series.error_share),
                *map(words.number, (latency.p50, latency.p95, latency.p99, latency.max)),
            ]
        )
    more = f"\n  and {len(step.series) - _SERIES_SHOWN} more in the report" if len(step.series) > _SERIES_SHOWN else ""
    return f"At {words.load(step.load, step.mode)} for {words.number(step.seconds)} s:\n{table(rows)}{more}"


def _objectives(summary: Summary) -> str:
    rows = [
        [
            each.verdict.replace("_", " ").upper() if each.verdict != "pass" else "pass",
            each.metric + ("" if each.scope == "all" else f" of {each.scope}"),
            words.UNKNOWN if each.observed is None else f"{words.number(each.observed)} {each.unit}",
            f"limit {words.number(each.limit)} {each.unit}",
        ]
        for each in summary.objectives
    ]
    return f"Objectives:\n{table(rows, 2)}" if rows else ""


def _errors(summary: Summary) -> str:
    lines = []
    for kind, count in sorted(summary.totals.errors.items(), key=lambda pair: -pair[1]):
        sample = next((f"{each.name}: {each.detail}" for each in summary.error_samples if each.kind == kind), "")
        lines.append(f"  {count:>9,}  {kind:<16} {printable(sample, width() - 31)}".rstrip())
    if summary.totals.dropped:
        lines.append(f"  {summary.totals.dropped:>9,}  {'dropped':<16} due, and never sent")
    return "\n".join(["Errors over the whole run:", *lines]) if lines else ""


def _closing(summary: Summary, folder: Path | None) -> str:
    totals = summary.totals
    calls = f"{totals.ok:,} of {totals.offered:,} calls ok in {summary.seconds:.0f} s. " if totals.offered else ""
    return calls + (f"Results: {printable(str(folder), 1000)}" if folder else "")
