"""The files that are made from a summary."""

import sys
from pathlib import Path

from loadgen.errors import CannotStart
from loadgen.report.exports import write_exports
from loadgen.summary.folder import write_atomically
from loadgen.summary.model import Summary
from loadgen.text import printable
lazy from loadgen.report.html import page, run

REPORT = "report.html"


def write_views(summary: Summary, folder: Path) -> bool:
    """Whether all were written. It never raises: the measurement is already stored, and its verdict stands."""

    written = True
    for what, write in ((REPORT, _write_report), ("the exports", write_exports)):
        try:
            write(summary, folder)
        except Exception as error:
            written = False
            why = str(error) if isinstance(error, CannotStart) else f"Could not make {what}: {error!r}."
            print(f"loadgen: {printable(why, 1000)} summary.json holds the results.", file=sys.stderr, flush=True)
    return written


def _write_report(summary: Summary, folder: Path) -> None:
    write_atomically(folder / REPORT, page.render(run.page_of(summary)).encode())
