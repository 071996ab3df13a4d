"""What a run shows in a terminal. It reads the same without colour, and text from a server stays text."""

import io
import os
import shutil
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.report.blocks import Cards, Prose, Table, TextBlock, plain, sentence
from loadgen.report.tables import error_groups_tables, main_tables, objectives_table, step_verdict
from loadgen.strategy.capacity import Progress
from loadgen.strategy.step import StepResult
from loadgen.summary.model import (
    StepFigures,
    Summary,
    milliseconds,
)
from loadgen.text import printable, some
from loadgen.workload.preflight.samples import Sample

_PLAIN_EVERY_S = 10.0
_BAR_WIDTH = 20
_MOST_TOOLS = 40
_MOST_ROWS = 15
_LONGEST_CELL = 72
_LONGEST_LAST_CELL = 240
_LEAST_WRAP = 30
_STEP_COLUMNS = "{} {:>12} {:>6} {:>10} {:>9} {:>9} {:>8}  {}"
_COLOURS: dict[int | None, str] = {ExitCode.OK: "1;32", ExitCode.FELL_SHORT: "1;31"}


class Console:
    """Prints a run's progress."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A character that the terminal lacks must not end the run.
            sys.stdout.reconfigure(errors="backslashreplace")
        self._live = sys.stdout.isatty()
        self._has_header = False
        self._last_mark: object = None

    def say(self, text: str) -> None:
        self.write(wrapped(text))

    def write(self, text: str, end: str = "\n") -> None:
        try:
            print(("\r\x1b[K" if self._live else "") + text, end=end, flush=True)
        except OSError:
            # The reader has closed the pipe, as `head` does, which must not end the run.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

    def progress(self, result: StepResult, search: Progress | None = None) -> None:
        """A line that a terminal redraws. Elsewhere, a line every ten seconds and at each phase of a search."""
        mark = (
            (search.phase, search.elapsed_s // _PLAIN_EVERY_S)
            if search
            else (result.step, result.elapsed_s // _PLAIN_EVERY_S)
        )
        if not self._live and (mark == self._last_mark or not (search or mark[1])):
            return
        self._last_mark = mark
        line = _step_progress(result)
        if search:
            done = round(_BAR_WIDTH * search.elapsed_s / ((search.elapsed_s + search.left_s) or 1))
            bar = f"[{'#' * done:.<{_BAR_WIDTH}}] " if self._live else ""
            knee = fmt.load_range(search.low, search.high, result.step.mode)
            line = f"{bar}{search.phase}: knee {knee}, about {fmt.clock(max(1, round(search.left_s)))} left; {line}"
        line = printable(f"    {line}")
        if self._live and len(line) >= _width():
            line = line[: _width() - 1].rpartition(", ")[0]
        self.write(line, "" if self._live else "\n")

    def step(self, step: StepFigures) -> None:
        room = 24 if step.case else 10
        if not self._has_header:
            self._has_header = True
            header = ("step".ljust(room), "load", "secs", "goodput/s", "p50 ms", "p99 ms", "errors", "")
            self.write("\n" + _STEP_COLUMNS.format(*header).rstrip())
        note = f"{step.case} {plain(step_verdict(step))}".strip()
        note += f": {step.reason}" if not step.passed and step.reason else ""
        figures = map(fmt.number, (step.goodput, step.latency_ms.p50, step.latency_ms.p99))
        cells = (
            step.load_text,
            f"{step.seconds:.1f}",
            *figures,
            fmt.percent(step.error_share),
            printable(note.removeprefix(": ")),
        )
        self.write(_STEP_COLUMNS.format(printable(step.purpose, 24).ljust(room), *cells).rstrip())


def _step_progress(result: StepResult) -> str:
    step, calls = result.step, result.calls
    whole_s = step.warmup_s + step.seconds
    line = f"{step.purpose} at {fmt.load(step.load, step.mode)}: {result.elapsed_s:.0f}"
    line += f" of {whole_s:.0f} s" if whole_s < float("inf") else " s"
    # A rate over the window's first moments is mostly chance.
    if result.seconds >= 0.4:
        p99_ms = fmt.number(milliseconds(calls.latency.percentile_s(99)))
        line += f", goodput {fmt.number(result.goodput())}/s, p99 {p99_ms} ms, {calls.not_ok:,} errors"
    return f"{line}, {result.in_flight:,} in flight"


def introduction(summary: Summary) -> str:
    target, tls = summary.target, summary.environment.tls
    return (
        f"Target: {target.address} ({target.server_name or 'unnamed'}), MCP {target.protocol} over "
        f"{target.transport_name}{f' with {tls}' if tls else ''}."
        + (f" Calling {some(target.workload, 8)}." if target.workload else "")
    )


def samples_text(samples: Iterable[Sample]) -> str:
    return "".join(
        f"\n{each.method} {printable(each.name)}\n  sent:   {printable(each.params)}\n"
        f"  answer: {printable(each.result)}\n"
        for each in samples
    )


def final_screen(summary: Summary, folder: Path | None) -> str:
    totals = summary.totals
    tried = summary.preflight.not_ok
    calls = f"{totals.ok:,} of {totals.offered - tried:,} calls ok in {summary.seconds:.0f} s" * (totals.offered > 0)
    calls += f", besides {tried:,} that failed in preflight. " if tried else ". " * bool(calls)
    parts = [
        headline(summary.verdict, summary.exit_code),
        wrapped(f"Method: {summary.method}") if summary.method else "",
        render(main_tables(summary), _MOST_TOOLS),
        render([objectives_table(summary), *error_groups_tables(summary)], _MOST_ROWS),
        warnings(summary.warnings),
        calls + (f"Results: {printable(str(folder), 1000)}" if folder else ""),
    ]
    return "\n" + "\n\n".join(filter(None, parts))


def render(blocks: Iterable[TextBlock], most_rows: int | None = None) -> str:
    parts = []
    for block in blocks:
        match block:
            case Prose():
                parts.append(wrapped(block.text))
            case Cards(cards=[_, *_]):
                parts.append(_titled(block.title, [wrapped(sentence(card), "  - ", "    ") for card in block.cards]))
            case Table(rows=[_, *_], folded=False):
                parts.append(_titled(block.title, _lines(block, most_rows)))
    return "\n\n".join(filter(None, parts))


def _titled(title: str, lines: list[str]) -> str:
    return "\n".join([wrapped(f"{title}:"), *lines] if title else lines)


def _lines(table: Table, most_rows: int | None) -> list[str]:
    """A last column of text is wrapped, since it may hold a message."""
    rows, last = [*[table.head] * any(table.head), *table.rows[:most_rows]], len(table.head) - 1
    cells = [[printable(plain(cell), _LONGEST_CELL) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row, texts in zip(rows, cells, strict=True):
        aligned = [
            text.ljust(width) if column in table.text_columns else text.rjust(width)
            for column, (text, width) in enumerate(zip(texts, widths, strict=True))
        ]
        lead = "  " + "".join(f"{text}  " for text in aligned[:last])
        message = printable(plain(row[last]), _LONGEST_LAST_CELL) if last in table.text_columns else ""
        hanging = " " * min(len(lead), _width() - _LEAST_WRAP)
        lines.append(wrapped(message, lead, hanging) or (lead + aligned[last]).rstrip())
    hidden = len(table.rows) - len(table.rows[:most_rows])
    return lines + [f"  and {hidden:,} more in the report"] * (hidden > 0)


def warnings(items: Iterable[str]) -> str:
    return "\n".join(wrapped(item, "Warning: ", "  ") for item in items)


def headline(text: str, exit_code: int | None) -> str:
    if not sys.stdout.isatty() or os.environ.get("NO_COLOR"):
        return wrapped(text)
    return f"\x1b[{_COLOURS.get(exit_code or 0, '1;33')}m{wrapped(text)}\x1b[0m"


def wrapped(text: str, indent: str = "", hanging: str | None = None) -> str:
    return textwrap.fill(
        printable(text, 4000),
        _width(),
        initial_indent=indent,
        subsequent_indent=indent if hanging is None else hanging,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _width() -> int:
    return max(60, min(120, shutil.get_terminal_size((120, 24)).columns))
