"""Probes' findings, in the terminal and on a page."""

from collections import Counter, defaultdict

from loadgen.metrics import fmt
from loadgen.report.blocks import Prose, TextBlock, Tile, plain
from loadgen.report.html.context import name_of
from loadgen.report.html.page import Page, PageSection
from loadgen.report.html.run import page_of, run_page
from loadgen.report.tables import main_tables, probes_table, verdict
from loadgen.report.terminal import wrapped
from loadgen.summary.model import ProbedSummary, ProbeFinding, ProbeSummary


def finding_line(finding: ProbeFinding) -> str:
    start = f"  {plain(verdict(finding.verdict)):<15}{finding.name:<17}"
    return wrapped(finding.evidence, start, " " * len(start))


@main_tables.register
def _(summary: ProbeSummary) -> list[TextBlock]:
    names = ", ".join(probe.name for probe in summary.probes if probe.verdict == "not_applicable")
    return [Prose(names and f"Not applicable: {names}.")]


@page_of.register
def _(summary: ProbeSummary) -> Page:
    counts = Counter[str](probe.verdict for probe in summary.probes)
    names = ("fail", "pass", "info", "not_tested", "not_applicable")
    return run_page(
        summary,
        kind="Probes",
        headline=f"{fmt.counted(counts['fail'], 'probe') if counts['fail'] else 'No probe'} failed",
        tiles=[Tile(name.replace("_", " ").capitalize(), str(counts[name])) for name in names if counts],
        opening=[probes_table([probe for probe in summary.probes if probe.verdict == "fail"], "What failed")],
        sections=[probes_section(summary), PageSection("Method", [Prose(summary.method)])],
    )


def probes_section(summary: ProbedSummary) -> PageSection:
    groups = defaultdict(list)
    for probe in summary.probes:
        groups[probe.setup or name_of(probe.group)].append(probe)
    return PageSection("Probes", [probes_table(probes, title) for title, probes in groups.items()])
