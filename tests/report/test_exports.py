import csv
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec.structs import replace

from loadgen.report import markdown
from loadgen.report.blocks import Table
from loadgen.report.exports import junit_xml, write_exports
from loadgen.strategy.base import Objective
from loadgen.summary.model import MatrixSummary, ProbeFinding
from tests.compare.simulated import matrix, steady, step, summary

AWKWARD = '=1+1 | <b>x</b> [a](b) @someone "q", \x00\uffff\n# two'


def rows(folder):
    with (folder / "steps.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def marks(run):
    return {case.get("name"): case[0].tag for case in ElementTree.fromstring(junit_xml(run)).iter("testcase")}


def test_junit_tells_a_shortfall_from_a_result_that_could_not_be_had():
    run = MatrixSummary(
        status="complete",
        exit_code=1,
        objectives=[
            Objective("all", "p99", "ms", 100, 120, "fail"),
            Objective("search", "p50", "ms", 10, None, "no_data"),
            Objective("all", "errors", "%", 1, 0, "pass"),
        ],
        probes=[ProbeFinding(name="origin", verdict="not_tested", evidence="", setup="http")],
    )
    assert marks(run) == {
        "verdict": "failure",
        "p99": "failure",
        "p50 of search": "error",
        "errors": "system-out",
        "origin on http": "skipped",
    }
    suite = ElementTree.fromstring(junit_xml(run))[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["5", "2", "1", "1"]


@pytest.mark.parametrize("exit_code", [None, 2, 3])
def test_an_invalid_run_passes_in_no_export(tmp_path, exit_code):
    run = summary(exit_code=exit_code)
    write_exports(run, tmp_path)
    assert marks(run) == {"verdict": "error"}
    assert "passed" not in (tmp_path / "summary.md").read_text()


def test_csv_has_a_row_for_each_step_or_case_and_unknown_is_empty(tmp_path):
    write_exports(summary(steps=[step(50), step(errors={"work": 1})]), tmp_path)
    good, failed = rows(tmp_path)
    assert (good["ok"], float(good["p50_ms"])) == ("300", pytest.approx(50.5, rel=0.01))
    assert (failed["error_share"], failed["p50_ms"]) == ("1.0", "")
    write_exports(matrix({"stdio": 20, "http": 40}), tmp_path)
    assert [row["setup"] for row in rows(tmp_path)] == ["stdio", "http"]


def test_text_from_a_server_stays_text_in_every_export(tmp_path):
    write_exports(replace(steady({AWKWARD: 5}, reason=AWKWARD), verdict=AWKWARD), tmp_path)
    assert rows(tmp_path)[0]["reason"].startswith("'=1+1")
    assert "<b>x</b>" in ElementTree.parse(tmp_path / "junit.xml").findtext(".//system-out")
    html = MarkdownIt().enable("table").render((tmp_path / "summary.md").read_text())
    assert html.count("<code>@someone</code>") == 2
    assert not any(tag in html for tag in ("<b>", "<a ", "<h1>"))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from([*"`|\\*_<>[]()!&#~:. \na", "``", "<b>", "http://a.b"]), max_size=12).map("".join))
def test_no_text_breaks_out_of_a_markdown_cell(text):
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(markdown.render([Table(["a", "b"], [[text, "end"]])]))
    )
    cells = [token for token in tokens if token.type == "inline"]
    assert [cell.content for cell in cells[3:]] == ["end"]
    assert {child.type for child in cells[2].children} <= {"text", "code_inline"}
