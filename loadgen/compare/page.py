"""A comparison as a page."""

from collections.abc import Sequence
from itertools import groupby

from loadgen.compare.change import Change
from loadgen.compare.comparison import Comparison
from loadgen.compare.knees import CAPACITY
from loadgen.compare.pairs import Pair
from loadgen.compare.sides import Side
from loadgen.compare.text import notable
from loadgen.report import words
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import Chart, Dot, Line, Mark
from loadgen.report.html.page import Badge, Cell, Charts, Figure, Page, Prose, Section, Table, Tile, Tone
from loadgen.report.html.percentiles import LATENCY, percentile_chart
from loadgen.summary.model import Figures, Summary

_MOST_CHARTS = 8
_MOST_TILES = 4
_TONES: dict[str, Tone] = {
    "Regression": "bad",
    "No regression": "good",
    "Possible regression": "doubt",
    "Inconclusive": "doubt",
    "Cannot compare": "doubt",
    "worse": "bad",
    "better": "good",
    "unclear": "doubt",
}


def comparison_page(comparison: Comparison) -> Page:
    base, new, changes = comparison.base, comparison.new, comparison.changes
    moved = notable(changes)
    moved_subjects = {change.subject for change in moved}
    drawable = [subject for subject in comparison.shared if subject.base and subject.new]
    drawable.sort(key=lambda subject: (subject.name not in moved_subjects, not subject.main))
    charts = [_distributions(subject) for subject in drawable[:_MOST_CHARTS]]
    if any(change.subject == CAPACITY for change in changes):
        charts.insert(0, _curves(base, new))
    elif drawable:
        charts.insert(1, _over_time(drawable[0]))
    headline = [change for change in changes if change.subject != "probes" and change.verdict != "not judged"]
    return Page(
        kind="Comparison",
        subject=f"{new.description} against {base.description}",
        badge=Badge(comparison.outcome, _TONES[comparison.outcome]),
        headline=_headline(comparison),
        verdict=comparison.reason,
        tiles=[
            _tile(change) for change in sorted(headline, key=lambda change: change.verdict != "worse")[:_MOST_TILES]
        ],
        doubts=comparison.warnings,
        opening=[Charts(charts[:2])],
        sections=[
            Section("What changed", [_table(moved)]),
            Section("All figures", [_table(changes)]),
            Section("More distributions", [Charts(charts[2:])]),
            Section("The runs", [_runs(base, new)]),
            Section("Method", [Prose(comparison.method)]),
        ],
    )


def _headline(comparison: Comparison) -> str:
    worse = sum(change.verdict == "worse" for change in comparison.changes)
    return {
        "Regression": f"{worse} of {len(comparison.changes)} figures got worse",
        "Possible regression": "It looks worse, but the data cannot settle it",
        "No regression": "Nothing got clearly worse",
        "Inconclusive": "Too little data to tell",
        "Cannot compare": "These runs cannot be compared",
    }[comparison.outcome]


def _tile(change: Change) -> Tile:
    return Tile(f"{change.subject}, {change.figure}", change.size or change.new, f"{change.base} to {change.new}")


def _table(changes: Sequence[Change]) -> Table:
    rows: list[list[Cell]] = [
        [
            "" if place else subject,
            change.figure,
            Badge(change.verdict, _TONES[change.verdict]) if change.verdict in _TONES else change.verdict,
            change.base,
            change.new,
            change.size,
            Figure(change.interval, faint=True),
            change.note,
        ]
        for subject, group in groupby(changes, key=lambda change: change.subject)
        for place, change in enumerate(group)
    ]
    return Table(["", "figure", "verdict", "base", "new", "change", "interval", ""], rows, (0, 1, 2, 7))


def _distributions(subject: Pair) -> Chart:
    sides = (("base", subject.base), ("new", subject.new))
    pooled = [
        (name, Figures(histogram=sorted(bar for sample in side for bar in sample.figures.histogram)))
        for name, side in sides
    ]
    return percentile_chart(subject.name, pooled)


def _over_time(subject: Pair) -> Chart:
    lines = []
    for name, side in (("base", subject.base), ("new", subject.new)):
        dots: list[Dot] = []
        for sample in side:
            dots += [*(Dot(point.at_s, point.p50_ms) for point in sample.figures.slices), Dot(0, None)]
        lines.append(Line(name, dots))
    return Chart(f"{subject.name}: median over time", Axis("time", "clock"), Axis("ms"), lines)


def _curves(base: Side, new: Side) -> Chart:
    """Of each side's first search."""
    runs = {"base": base.runs[0], "new": new.runs[0]}
    return Chart(
        "Median latency against load",
        Axis("load"),
        LATENCY,
        [Line(name, _curve(run)) for name, run in runs.items()],
        [Mark(run.knee.value, f"{name} knee") for name, run in runs.items() if run.knee and run.knee.value],
    )


def _curve(run: Summary) -> list[Dot]:
    latest = {step.load: step for step in run.steps}
    return [Dot(load, step.latency_ms.p50, failed=step.passed is False) for load, step in sorted(latest.items())]


def _runs(base: Side, new: Side) -> Table:
    rows = [
        [name, str(path), str(run.environment.get("date") or words.UNKNOWN), run.verdict]
        for name, side in (("base", base), ("new", new))
        for path, run in zip(side.paths, side.runs, strict=True)
    ]
    return Table(["side", "run", "date", "its own verdict"], rows, (0, 1, 2, 3))
