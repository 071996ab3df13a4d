"""A run's results for other programs: Markdown for a pull request, JUnit XML for CI, and CSV for a spreadsheet."""

import csv
import io
from pathlib import Path
from xml.etree import ElementTree

from loadgen.errors import ExitCode
from loadgen.report import markdown, tables
from loadgen.report.blocks import plain
from loadgen.report.capacity import safe_load_tile
from loadgen.summary.folder import write_atomically
from loadgen.summary.model import (
    ProbedSummary,
    ProbeFinding,
    Summary,
    rounded,
)
from loadgen.text import printable

_OUTCOMES: dict[int | None, str] = {
    ExitCode.OK: "passed",
    ExitCode.FELL_SHORT: "fell short",
    ExitCode.NEVER_STARTED: "never started",
}
_VERDICTS: dict[int | None, str] = {ExitCode.OK: "pass", ExitCode.FELL_SHORT: "fail"}
_JUNIT_MARKS = {"fail": "failure", "no_data": "error", "not_applicable": "skipped", "not_tested": "skipped"}
_JUNIT_ERRORS = 20
_COUNTS = ("offered", "sent", "ok", "failed", "timed_out", "dropped", "cancelled")
_LATENCIES = ("p50", "p90", "p95", "p99", "p99_9", "max", "mean")


def write_exports(summary: Summary, folder: Path) -> None:
    """Raises CannotStart."""
    write_atomically(folder / "summary.md", summary_markdown(summary).encode())
    write_atomically(folder / "junit.xml", junit_xml(summary))
    write_atomically(folder / "steps.csv", steps_csv(summary).encode())


def _probes(summary: Summary) -> list[ProbeFinding]:
    return summary.probes if isinstance(summary, ProbedSummary) else []


def summary_markdown(summary: Summary) -> str:
    outcome = _OUTCOMES.get(summary.exit_code, "not a valid measurement")
    probes = [each.with_setup_in_name() for each in sorted(_probes(summary), key=lambda each: each.verdict != "fail")]
    errors = tables.error_classes_table(summary), *tables.error_groups_tables(summary)
    blocks = [tables.objectives_table(summary), *tables.main_tables(summary), tables.probes_table(probes, ""), *errors]
    return markdown.document(
        [
            f"### mcp-loadgen {summary.kind} run: {outcome}",
            markdown.text(summary.verdict),
            markdown.warnings(summary.warnings),
            markdown.render(blocks),
            markdown.folded("Method", markdown.text(summary.method)),
        ]
    )


def junit_xml(summary: Summary) -> bytes:
    """A shortfall of the server is a failure. A result that could not be had is an error."""
    cases = [(summary.kind, "verdict", _VERDICTS.get(summary.exit_code, "no_data"), summary.verdict)]
    missing = "fail" if summary.exit_code == ExitCode.FELL_SHORT else "no_data"
    for setup, (knee, capacity) in summary.capacities.items():
        tile, name = safe_load_tile(summary, knee, capacity), f"safe load on {setup}" if setup else "safe load"
        cases.append((summary.kind, name, "pass" if capacity.safe else missing, f"{tile.value}: {tile.note}"))
    cases += [("objectives", each.name, each.verdict, each.describe()) for each in summary.objectives]
    cases += [("probes", each.with_setup_in_name().name, each.verdict, each.evidence) for each in _probes(summary)]
    marks = [_JUNIT_MARKS.get(verdict) for _, _, verdict, _ in cases]
    totals = {
        "tests": str(len(cases)),
        "failures": str(marks.count("failure")),
        "errors": str(marks.count("error")),
        "time": f"{summary.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="mcp-loadgen", skipped=str(marks.count("skipped")))
    for (group, name, _, detail), mark in zip(cases, marks, strict=True):
        case = ElementTree.SubElement(suite, "testcase", classname=f"loadgen.{group}", name=_xml_text(name))
        text = _xml_text(detail)
        ElementTree.SubElement(case, mark or "system-out", {"message": text} if mark else {}).text = text
    remarks = [f"Warning: {warning}" for warning in summary.warnings]
    remarks += [
        " ".join(["Errors:", *map(plain, row)]) for row in tables.error_groups_tables(summary)[0].rows[:_JUNIT_ERRORS]
    ]
    if remarks:
        ElementTree.SubElement(suite[0], "system-err").text = "\n".join(map(_xml_text, remarks))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _xml_text(text: str) -> str:
    # XML 1.0 cannot hold these two, even as references.
    return printable(text, 4000).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def steps_csv(summary: Summary) -> str:
    """Unknown is an empty cell."""
    own, records = summary.csv_records
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([*own, *_COUNTS, "error_share", "goodput", *(f"{name}_ms" for name in _LATENCIES)])
    for record in records:
        cells = [_cell(getattr(record, name)) for name in (*own, *_COUNTS)]
        latencies = [getattr(record.latency_ms, name) for name in _LATENCIES]
        writer.writerow([*cells, rounded(record.error_share), record.goodput, *latencies])
    return out.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value, 1000)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
