"""A run's results for other programs: Markdown for a pull request, JUnit XML for CI, and CSV for a spreadsheet."""

import csv
import io
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from loadgen.errors import ExitCode
from loadgen.report import markdown, words
from loadgen.report.overall import overall
from loadgen.summary.folder import write_atomically
from loadgen.summary.model import CaseFigures, Figures, StepFigures, Summary, rounded
from loadgen.text import printable

_OUTCOMES: dict[int | None, str] = {
    ExitCode.OK: "passed",
    ExitCode.FELL_SHORT: "fell short",
    ExitCode.NEVER_STARTED: "never started",
}
_FIGURES_HEAD = ("offered", "goodput/s", "errors", "p50 ms", "p95 ms", "p99 ms")
_STEP_VERDICTS = {True: "pass", False: "FAIL", None: ""}
_JUNIT_MARKS = {"fail": "failure", "no_data": "error", "not_applicable": "skipped", "not_tested": "skipped"}
_JUNIT_ERRORS = 20
_COUNTS = ("offered", "sent", "ok", "failed", "timed_out", "dropped", "cancelled")
_LATENCIES = ("p50", "p90", "p95", "p99", "p99_9", "max", "mean")


def write_exports(summary: Summary, folder: Path) -> None:
    """Raises CannotStart."""
    write_atomically(folder / "summary.md", summary_markdown(summary).encode())
    write_atomically(folder / "junit.xml", junit_xml(summary))
    write_atomically(folder / "steps.csv", steps_csv(summary).encode())


class _Check(NamedTuple):
    group: str
    name: str
    verdict: str
    detail: str


def _objectives(summary: Summary) -> Iterator[_Check]:
    for each in summary.objectives:
        name, observed, limit = words.objective(each)
        yield _Check(
            "objectives", name, each.verdict, f"{observed}, {limit}" + (f": {each.detail}" if each.detail else "")
        )


def _probes(summary: Summary) -> Iterator[_Check]:
    for each in summary.probes:
        yield _Check("probes", each.name + (f" on {each.setup}" if each.setup else ""), each.verdict, each.evidence)


def summary_markdown(summary: Summary) -> str:
    outcome = _OUTCOMES.get(summary.exit_code, "not a valid measurement")
    steps = [
        [step.purpose, _STEP_VERDICTS[step.passed], words.load(step.load, step.mode), *_figures(step)]
        for step in (summary.steps if len(summary.steps) > 1 and not summary.cases else ())
    ]
    cases = [
        [case.tool, case.setup, words.size(case.payload_bytes), str(case.concurrency), *_figures(case)]
        for case in summary.cases
    ]
    return markdown.document(
        [
            f"### mcp-loadgen {markdown.text(summary.kind)} run: {outcome}",
            markdown.text(summary.verdict),
            markdown.warnings(summary.warnings),
            _checks_table("objective", _objectives(summary)),
            markdown.table([["tool", "setup", "payload", "at once", *_FIGURES_HEAD], *cases], 2) or _series(summary),
            _checks_table("probe", _probes(summary)),
            markdown.table(
                [["error, over the whole run", "calls"]]
                + [[kind, f"{count:,}"] for kind, count in Counter(summary.totals.errors).most_common()]
            ),
            markdown.table([["call", "class", "what was said", "times"], *_error_rows(summary)], 3),
            markdown.folded("Steps", markdown.table([["step", "verdict", "load", *_FIGURES_HEAD], *steps], 2)),
            markdown.folded("Method", markdown.text(summary.method)),
        ]
    )


def _error_rows(summary: Summary) -> list[list[str]]:
    return [
        [group.name, group.kind, words.error_message(group), words.error_count(group)]
        for group in summary.grouped_errors
    ]


def _figures(figures: Figures) -> list[str]:
    latency = figures.latency_ms
    return [
        f"{figures.offered:,}",
        words.number(figures.goodput),
        words.percent(figures.error_share),
        *map(words.number, (latency.p50, latency.p95, latency.p99)),
    ]


def _series(summary: Summary) -> str:
    if not (shown := overall(summary)):
        return ""
    step = shown.step
    rows = [
        [series.label + (" (whole flow)" if series.method == "flow" else ""), *_figures(series)]
        for series in sorted(step.series, key=lambda each: -each.offered)
    ]
    where = f"{shown.where} for {words.number(step.seconds)} s"
    return markdown.table([[where, *_FIGURES_HEAD], *rows])


def _checks_table(what: str, checks: Iterator[_Check]) -> str:
    rows = [
        [check.name, "FAIL" if check.verdict == "fail" else check.verdict.replace("_", " "), check.detail]
        for check in sorted(checks, key=lambda check: check.verdict != "fail")
    ]
    return markdown.table([[what, "verdict", "found"], *rows], 3)


def junit_xml(summary: Summary) -> bytes:
    """A shortfall of the server is a failure. A result that could not be had is an error."""
    by_exit_code: dict[int | None, str] = {ExitCode.OK: "pass", ExitCode.FELL_SHORT: "fail"}
    verdict = _Check(summary.kind, "verdict", by_exit_code.get(summary.exit_code, "no_data"), summary.verdict)
    checks = [verdict, *_objectives(summary), *_probes(summary)]
    marks = [_JUNIT_MARKS.get(check.verdict) for check in checks]
    totals = {
        "tests": str(len(checks)),
        "failures": str(marks.count("failure")),
        "errors": str(marks.count("error")),
        "time": f"{summary.seconds:.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="mcp-loadgen", skipped=str(marks.count("skipped")))
    for check, mark in zip(checks, marks, strict=True):
        group, name, detail = map(_xml_text, (f"loadgen.{check.group}", check.name, check.detail))
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        ElementTree.SubElement(case, mark or "system-out", {"message": detail} if mark else {}).text = detail
        if check is verdict and (remarks := _remarks(summary)):
            ElementTree.SubElement(case, "system-err").text = "\n".join(map(_xml_text, remarks))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"


def _remarks(summary: Summary) -> list[str]:
    errors = _error_rows(summary)[:_JUNIT_ERRORS]
    return [
        *(f"Warning: {warning}" for warning in summary.warnings),
        *(f"Errors: {count} {kind} in {name}: {said}" for name, kind, said, count in errors),
    ]


def _xml_text(text: str) -> str:
    # XML 1.0 cannot hold these two, even as references.
    return printable(text, 4000).replace("\ufffe", "\ufffd").replace("\uffff", "\ufffd")


def steps_csv(summary: Summary) -> str:
    """A row for each case of a matrix, or else for each step. Unknown is an empty cell."""
    own: tuple[str, ...] = ("purpose", "mode", "load", "start_s", "seconds", "passed", "reason")
    if summary.cases:
        own = ("setup", "transport", "tool", "payload_bytes", "concurrency", "seconds")
    records: list[CaseFigures] | list[StepFigures] = summary.cases or summary.steps
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([*own, *_COUNTS, "error_share", "goodput", *(f"{name}_ms" for name in _LATENCIES)])
    for record in records:
        writer.writerow(
            [
                *(_cell(getattr(record, name)) for name in (*own, *_COUNTS)),
                rounded(record.error_share),
                record.goodput,
                *(getattr(record.latency_ms, name) for name in _LATENCIES),
            ]
        )
    return out.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = printable(value, 1000)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
