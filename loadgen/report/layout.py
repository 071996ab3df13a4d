"""Laying out text for a terminal. It reads the same without colour, and text from a server stays text."""

import os
import shutil
import sys
import textwrap
from collections.abc import Sequence

from loadgen.errors import ExitCode
from loadgen.text import printable

_BOLD = {ExitCode.OK: "1;32", ExitCode.FELL_SHORT: "1;31"}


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
    cells = [[printable(cell, 72) for cell in row] for row in rows]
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
