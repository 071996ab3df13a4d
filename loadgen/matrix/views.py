"""A matrix's page, and its tables for the terminal and Markdown."""

from loadgen.matrix.page import matrix_charts, matrix_sections, matrix_tiles
from loadgen.matrix.terminal import matrix_sections as terminal_sections
from loadgen.metrics import fmt
from loadgen.probes.views import probes_section
from loadgen.report.blocks import Prose, Table, TextBlock
from loadgen.report.html.page import Page, Section
from loadgen.report.html.run import page_of, run_page
from loadgen.report.tables import OUTCOME_HEAD, main_tables, outcomes
from loadgen.summary.model import MatrixSummary


@main_tables.register
def _(summary: MatrixSummary) -> list[TextBlock]:
    rows = [
        [each.tool, each.setup, fmt.size(each.payload_bytes), str(each.concurrency), *outcomes(each)]
        for each in summary.cases
    ]
    return [
        Table(["tool", "setup", "payload", "at once", *OUTCOME_HEAD], rows, (0, 1), "Warm calls"),
        *map(Prose, terminal_sections(summary)[1:]),
    ]


@page_of.register
def _(summary: MatrixSummary) -> Page:
    names = [setup.name for setup in summary.setups]
    return run_page(
        summary,
        kind="Transport matrix",
        headline=" against ".join(names)
        if len(names) == 2
        else f"{len(names)} setups compared"
        if names[1:]
        else "Matrix",
        tiles=matrix_tiles(summary),
        opening=[matrix_charts(summary)],
        doubts=[
            f"The probe {each.name} failed on {each.setup}. {each.evidence}"
            for each in summary.probes
            if each.verdict == "fail"
        ],
        sections=[*matrix_sections(summary), probes_section(summary), Section("Method", [Prose(summary.method)])],
    )
