"""The files that are made from a summary."""

import sys
from collections.abc import Callable
from pathlib import Path

from loadgen.errors import CannotStart
from loadgen.report.folder import write_atomically
from loadgen.report.summary import Summary
from loadgen.text import printable

REPORT = "report.html"


def write_views(summary: Summary, folder: Path) -> bool:
    """Whether all were written. It never raises: the measurement is already stored, and its verdict stands."""
    written = True
    for what, write in _VIEWS.items():
        try:
            write(summary, folder)
        except Exception as error:
            written = False
            why = str(error) if isinstance(error, CannotStart) else f"Could not make {what}: {error!r}."
            print(f"loadgen: {printable(why, 1000)} summary.json holds the results.", file=sys.stderr, flush=True)
    return written


def _write_report(summary: Summary, folder: Path) -> None:
    from loadgen.report.html.page import render
    from loadgen.report.html.run import run_page

    write_atomically(folder / REPORT, render(run_page(summary)).encode())


def _write_exports(summary: Summary, folder: Path) -> None:
    from loadgen.report.exports import write_exports

    write_exports(summary, folder)


_VIEWS: dict[str, Callable[[Summary, Path], None]] = {REPORT: _write_report, "the exports": _write_exports}
