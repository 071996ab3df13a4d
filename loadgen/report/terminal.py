"""What a run shows in a terminal."""

import io
import os
import sys
from pathlib import Path

from loadgen.matrix.terminal import matrix_sections
from loadgen.report import words
from loadgen.report.layout import headline, table, width, wrapped
from loadgen.report.overall import overall
from loadgen.strategy.step import StepResult
from loadgen.summary.model import StepFigures, Summary, milliseconds
from loadgen.text import printable

_PLAIN_PROGRESS_EVERY_S = 10.0
_SERIES_SHOWN = 15
_ERRORS_SHOWN = 10
_SAMPLE_SHOWN = 160
_STEP_COLUMNS = "{} {:>12} {:>6} {:>10} {:>9} {:>9} {:>8}  {}"
_VERDICTS = {True: "pass", False: "FAIL", None: ""}


class Console:
    """The lines of a run under way."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A character that the terminal lacks is no reason to lose the run.
            sys.stdout.reconfigure(errors="backslashreplace")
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
        room = 24 if step.case else 10
        if not self._headed:
            self._headed = True
            header = ("step".ljust(room), "load", "secs", "goodput/s", "p50 ms", "p99 ms", "errors", "")
            self.write("\n" + _STEP_COLUMNS.format(*header).rstrip())
        figures = (step.goodput, step.latency_ms.p50, step.latency_ms.p99)
        note = " ".join(filter(None, (step.case, _VERDICTS[step.passed])))
        note += f": {step.reason}" if step.passed is False and step.reason else ""
        self.write(
            _STEP_COLUMNS.format(
                printable(step.purpose, 24).ljust(room),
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
        *(matrix_sections(summary) or [_series(summary)]),
        _objectives(summary),
        _errors(summary),
        "\n".join(wrapped(warning, "Warning: ", "  ") for warning in summary.warnings),
        _closing(summary, folder),
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def _series(summary: Summary) -> str:
    if not (shown := overall(summary)) or not shown.step.series:
        return ""
    step = shown.step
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
    return f"{shown.where.capitalize()} for {words.number(step.seconds)} s:\n{table(rows)}{more}"


def _objectives(summary: Summary) -> str:
    rows = [
        [each.verdict.replace("_", " ").upper() if each.verdict != "pass" else "pass", *words.objective(each)]
        for each in summary.objectives
    ]
    return f"Objectives:\n{table(rows, 2)}" if rows else ""


def _errors(summary: Summary) -> str:
    lines, groups = [], summary.grouped_errors
    for group in groups[:_ERRORS_SHOWN]:
        lead = f"  {words.error_count(group):>9}  {printable(group.kind):<16} "
        said = printable(f"{group.name}: {words.error_message(group)}", _SAMPLE_SHOWN)
        lines.append(wrapped(said, lead, " " * len(lead)))
    if rest := groups[_ERRORS_SHOWN:]:
        lines.append(f"  {sum(group.count for group in rest):>9,}  in {len(rest)} more groups: see the report")
    if summary.totals.dropped:
        lines.append(f"  {summary.totals.dropped:>9,}  {'dropped':<16} due, and never sent")
    return "\n".join(["Errors over the whole run:", *lines]) if lines else ""


def _closing(summary: Summary, folder: Path | None) -> str:
    totals = summary.totals
    calls = f"{totals.ok:,} of {totals.offered:,} calls ok in {summary.seconds:.0f} s. " if totals.offered else ""
    return calls + (f"Results: {printable(str(folder), 1000)}" if folder else "")
