"""A comparison's table, and its text for a terminal and for a pull request."""

from collections.abc import Sequence
from itertools import groupby

from loadgen.compare.change import Change
from loadgen.compare.comparison import Comparison
from loadgen.report import markdown, terminal
from loadgen.report.blocks import Badge, Cell, Figure, Prose, Table, Tone

_TONES: dict[str, Tone] = {"worse": "bad", "better": "good", "unclear": "doubt"}
_ALL_SHOWN_UP_TO = 30
_MOST_SHOWN = 60


def changes_table(changes: Sequence[Change]) -> Table:
    rows: list[list[Cell]] = []
    for subject, group in groupby(changes, key=lambda change: change.subject):
        for index, change in enumerate(group):
            verdict = Badge(change.verdict, _TONES[change.verdict]) if change.verdict in _TONES else change.verdict
            figures = change.base, change.new, change.size, Figure(change.interval, faint=True)
            rows.append(["" if index else subject, change.figure, verdict, *figures, change.note])
    return Table(["", "figure", "verdict", "base", "new", "change", "interval", ""], rows, (0, 1, 2, 7))


def notable(changes: Sequence[Change]) -> list[Change]:
    """What moved, or may have, worst first."""
    found = [
        each
        for each in changes
        if each.verdict in ("worse", "better") or each.suspect or each.alarming or (each.main and each.verdict != "ok")
    ]
    return sorted(found, key=lambda change: (change.verdict != "worse", change.verdict == "better"))


def _method(comparison: Comparison) -> str:
    return f"Base: {comparison.base.description}. New: {comparison.new.description}. {comparison.method}"


def terminal_text(comparison: Comparison, *, everything: bool = False) -> str:
    changes = comparison.changes
    shown = changes if everything or len(changes) <= _ALL_SHOWN_UP_TO else notable(changes)[:_MOST_SHOWN]
    hidden = f"{len(changes) - len(shown)} more figures: --all shows them." * (len(shown) < len(changes))
    parts = [
        terminal.headline(f"{comparison.outcome}. {comparison.reason}", comparison.exit_code(strict=True)),
        terminal.warnings(comparison.warnings),
        terminal.render([changes_table(shown), Prose(hidden), Prose(_method(comparison))]),
    ]
    return "\n\n".join(filter(None, parts))


def markdown_text(comparison: Comparison) -> str:
    parts = [
        f"### mcp-loadgen comparison: {comparison.outcome.lower()}",
        markdown.text(comparison.reason),
        markdown.warnings(comparison.warnings),
        markdown.render([changes_table(notable(comparison.changes))]),
        markdown.folded("All figures", markdown.render([changes_table(comparison.changes)])),
        markdown.folded("Method", markdown.text(_method(comparison), 4000)),
    ]
    return markdown.document(parts)
