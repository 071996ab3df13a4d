"""The report of one run. Sections that its kind has no figures for come out empty, and the page leaves them out."""

from loadgen.matrix.page import matrix_charts, matrix_sections
from loadgen.report.html import calls, cells, context, opening
from loadgen.report.html.history import History, drift_section
from loadgen.report.html.page import Block, Cell, Charts, Page, Prose, Section, Table
from loadgen.report.html.search import load_curves, why_section
from loadgen.summary.model import ProbeFinding, Summary

_KINDS = {
    "knee": "Knee search",
    "steady": "Steady load",
    "stages": "Staged load",
    "matrix": "Transport matrix",
    "probe": "Probes",
}


def run_page(summary: Summary) -> Page:
    history = History(summary)
    over_time = [history.latency(), history.throughput(), history.in_flight(), history.errors()]
    first: Block
    if summary.kind == "knee":
        first = load_curves(summary)
    elif summary.kind == "matrix":
        first, over_time = matrix_charts(summary), []
    elif summary.kind == "probe":
        first = _probe_table([probe for probe in summary.probes if probe.verdict == "fail"], "What failed")
    else:
        first, over_time = Charts(over_time[:2]), over_time[2:]
    return Page(
        kind=_KINDS.get(summary.kind, summary.kind),
        subject=opening.subject(summary),
        badge=opening.badge(summary),
        headline=opening.headline(summary),
        verdict=opening.verdict(summary),
        byline=list(opening.byline(summary)),
        tiles=opening.tiles(summary),
        doubts=list(opening.doubts(summary)),
        opening=[first],
        sections=[
            why_section(summary),
            calls.objectives_section(summary),
            drift_section(summary),
            *matrix_sections(summary),
            _probes_section(summary),
            calls.method_section(summary),
            Section("Timeline", [Charts(over_time)]),
            calls.percentiles_section(summary),
            calls.series_section(summary),
            calls.errors_section(summary),
            context.setup_section(summary),
            context.server_section(summary, history),
            context.generator_section(summary, history),
            context.environment_section(summary),
            context.reproduce_section(summary),
        ],
    )


def _probes_section(summary: Summary) -> Section:
    groups: dict[str, list[ProbeFinding]] = {}
    for probe in summary.probes:
        groups.setdefault(probe.setup or context.name_of(probe.group), []).append(probe)
    return Section("Probes", [_probe_table(probes, title) for title, probes in groups.items()])


def _probe_table(probes: list[ProbeFinding], title: str) -> Table:
    rows: list[list[Cell]] = [[probe.name, cells.verdict(probe.verdict), Prose(probe.evidence)] for probe in probes]
    return Table(["probe", "verdict", "evidence"], rows, (0, 1, 2), title)
