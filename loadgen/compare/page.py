"""A comparison as a page."""

from loadgen.compare.comparison import Comparison
from loadgen.compare.knees import CAPACITY
from loadgen.compare.pairs import Pair
from loadgen.compare.sides import Side
from loadgen.compare.text import changes_table, notable
from loadgen.metrics import fmt
from loadgen.report.blocks import Badge, Prose, Table, Tile, Tone
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import Chart, Dot, Line, Mark
from loadgen.report.html.page import Charts, Page, PageSection
from loadgen.report.html.percentiles import LATENCY, percentile_chart
from loadgen.summary.model import Figures, KneeSummary

_MOST_CHARTS = 8
_MOST_TILES = 4
_OUTCOMES: dict[str, tuple[Tone, str]] = {
    "Regression": ("bad", "{worse} of {figures} figures got worse"),
    "Possible regression": ("doubt", "It looks worse, but the data cannot settle it"),
    "No regression": ("good", "Nothing got clearly worse"),
    "Inconclusive": ("doubt", "Too little data to tell"),
    "Cannot compare": ("doubt", "These runs cannot be compared"),
}


def comparison_page(comparison: Comparison) -> Page:
    base, new, changes = comparison.base, comparison.new, comparison.changes
    moved = notable(changes)
    moved_subjects = {change.subject for change in moved}
    drawable = [pair for pair in comparison.shared if pair.base and pair.new]
    drawable.sort(key=lambda pair: (pair.name not in moved_subjects, not pair.main))
    charts = [_distributions(pair) for pair in drawable[:_MOST_CHARTS]]
    if any(change.subject == CAPACITY for change in changes):
        charts.insert(0, _curves(base, new))
    elif drawable:
        charts.insert(1, _over_time(drawable[0]))
    judged = [change for change in changes if change.subject != "probes" and change.verdict != "not judged"]
    tiled = sorted(judged, key=lambda change: change.verdict != "worse")[:_MOST_TILES]
    tone, headline = _OUTCOMES[comparison.outcome]
    return Page(
        kind="Comparison",
        subject=f"{new.description} against {base.description}",
        badge=Badge(comparison.outcome, tone),
        headline=headline.format(worse=sum(change.verdict == "worse" for change in changes), figures=len(changes)),
        verdict=comparison.reason,
        tiles=[Tile(f"{it.subject}, {it.figure}", it.size or it.new, f"{it.base} to {it.new}") for it in tiled],
        doubts=comparison.warnings,
        opening=[Charts(charts[:2])],
        sections=[
            PageSection("What changed", [changes_table(moved)]),
            PageSection("All figures", [changes_table(changes)]),
            PageSection("More distributions", [Charts(charts[2:])]),
            PageSection("The runs", [_runs(base, new)]),
            PageSection("Method", [Prose(comparison.method)]),
        ],
    )


def _distributions(pair: Pair) -> Chart:
    base, new = (sorted(bar for each in side for bar in each.figures.histogram) for side in (pair.base, pair.new))
    return percentile_chart(pair.name, [("base", Figures(histogram=base)), ("new", Figures(histogram=new))])


def _over_time(pair: Pair) -> Chart:
    lines = []
    for name, side in (("base", pair.base), ("new", pair.new)):
        dots: list[Dot] = []
        for sample in side:
            dots += [*(Dot(point.at_s, point.p50_ms) for point in sample.figures.slices), Dot(0, None)]
        lines.append(Line(name, dots))
    return Chart(f"{pair.name}: median over time", Axis("time", "clock"), Axis("ms"), lines)


def _curves(base: Side, new: Side) -> Chart:
    """Draws each side's first search."""
    lines, marks = [], []
    for name, run in (("base", base.of(KneeSummary)[0]), ("new", new.of(KneeSummary)[0])):
        latest = sorted({step.load: step for step in run.steps}.items())
        lines.append(Line(name, [Dot(load, step.latency_ms.p50, failed=step.passed is False) for load, step in latest]))
        marks += [Mark(run.knee.value, f"{name} knee")] if run.knee and run.knee.value else []
        marks += [Mark(run.safe.load, f"{name} safe load")] if run.safe else []
    return Chart("Median latency against load", Axis("load"), LATENCY, lines, marks)


def _runs(base: Side, new: Side) -> Table:
    rows = [
        [name, str(path), run.environment.date or fmt.UNKNOWN, run.verdict]
        for name, side in (("base", base), ("new", new))
        for path, run in zip(side.paths, side.runs, strict=True)
    ]
    return Table(["side", "run", "date", "its own verdict"], rows, (0, 1, 2, 3))
