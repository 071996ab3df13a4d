"""A comparison for a terminal, and for a pull request."""

from collections.abc import Sequence
from itertools import groupby

from loadgen.compare.change import Change
from loadgen.compare.comparison import Comparison
from loadgen.report import layout, markdown

HEAD = ("figure", "verdict", "base", "new", "change", "interval")
_ALL_SHOWN_UP_TO = 30
_MOST_SHOWN = 60


def cells(change: Change) -> list[str]:
    verdict = "WORSE" if change.verdict == "worse" else change.verdict
    return [change.figure, verdict, change.base, change.new, change.size, change.interval]


def notable(changes: Sequence[Change]) -> list[Change]:
    """What moved, or may have, worst first."""
    found = [
        change
        for change in changes
        if change.verdict in ("worse", "better")
        or change.suspect
        or change.alarming
        or (change.main and change.verdict != "ok")
    ]
    return sorted(found, key=lambda change: (change.verdict != "worse", change.verdict == "better"))


def _sides(comparison: Comparison) -> str:
    return f"Base: {comparison.base.description}. New: {comparison.new.description}."


def terminal_text(comparison: Comparison, *, everything: bool = False) -> str:
    changes = comparison.changes
    shown = changes if everything or len(changes) <= _ALL_SHOWN_UP_TO else notable(changes)[:_MOST_SHOWN]
    rows = [["", *HEAD]]
    notes: dict[str, int] = {}
    for subject, group in groupby(shown, key=lambda change: change.subject):
        for index, change in enumerate(group):
            row = ["" if index else subject, *cells(change)]
            if change.note:
                row[2] += f" [{notes.setdefault(change.note, len(notes) + 1)}]"
            rows.append(row)
    footer = [layout.wrapped(note, f"  [{mark}] ", "      ") for note, mark in notes.items()]
    if len(shown) < len(changes):
        footer.append(f"  {len(changes) - len(shown)} more figures: --all shows them.")
    parts = [
        layout.headline(f"{comparison.outcome}. {comparison.reason}", comparison.exit_code(strict=True)),
        "\n".join(layout.wrapped(warning, "Warning: ", "  ") for warning in comparison.warnings),
        layout.table(rows, 3) if shown else "",
        "\n".join(footer),
        layout.wrapped(f"{_sides(comparison)} {comparison.method}"),
    ]
    return "\n\n".join(filter(None, parts))


def markdown_text(comparison: Comparison) -> str:
    def table(changes: Sequence[Change]) -> str:
        rows = [[change.subject, *cells(change), change.note] for change in changes]
        return markdown.table([["", *HEAD, "note"], *rows], 3)

    return markdown.document(
        [
            f"### mcp-loadgen comparison: {comparison.outcome.lower()}",
            markdown.text(comparison.reason),
            markdown.warnings(comparison.warnings),
            table(notable(comparison.changes)),
            markdown.folded("All figures", table(comparison.changes)),
            markdown.folded("Method", markdown.text(f"{_sides(comparison)} {comparison.method}", 4000)),
        ]
    )
