"""A search's safe load comes first in every view, and its absence is never silent."""

import io
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from loadgen.report.exports import junit_xml
from loadgen.report.html.run import page_of
from loadgen.report.terminal import Console
from loadgen.strategy.capacity import Capacity, Delay, Progress, RateLimit, SafeLoad
from loadgen.strategy.step import Step, StepResult
from loadgen.summary.model import MatrixSummary, SetupFigures
from tests.report.stored import views

SAFE = SafeLoad(150, 140, 0.01, 60, 150, 300, 2, 3, step=4)


def searched(knee, capacity, **fields):
    return replace(knee, knee=replace(knee.knee, low=188, high=204), capacity=capacity, **fields)


def junit_marks(summary):
    return {case.get("name"): case[0].tag for case in ElementTree.fromstring(junit_xml(summary)).iter("testcase")}


def test_the_first_screen_has_the_safe_load_then_the_knee_the_peak_and_what_the_search_met(knee):
    capacity = Capacity(201, SAFE, None, RateLimit(50, 3000, 60, "http_429"), (Delay("collapse", 20),), 14)
    summary = searched(knee, capacity)
    page = page_of(summary)
    assert page.headline == "Safe load 150/s"
    assert [(tile.label, tile.value) for tile in page.tiles] == [
        ("Safe load", "150/s"),
        ("Knee", "194/s"),
        ("Peak", "201/s"),
        ("Rate limit", "50/s"),
        ("Collapse", "20 s"),
        ("Overloaded for", "14 s"),
    ]
    assert all("p99 under 140 ms, errors under 1%" in view for view in views(summary))
    terminal, markdown, _, html = views(summary)
    for view in (terminal, markdown, html):
        assert view.index("p99 under") < view.index("between 188 and 204/s") < view.index("3,000 calls in each 60 s")
    assert junit_marks(summary)["safe load"] == "system-out"


@pytest.mark.parametrize(("exit_code", "mark"), [(0, "error"), (1, "failure"), (3, "error")])
def test_no_safe_load_is_said_with_its_reason_and_is_never_green(knee, exit_code, mark):
    summary = searched(knee, Capacity(201, None, "the budget ran out"), exit_code=exit_code)
    assert page_of(summary).headline == "No safe load. Knee at 194/s"
    assert all("the budget ran out" in view for view in views(summary))
    assert junit_marks(summary)["safe load"] == mark


def test_each_searched_setup_of_a_matrix_has_its_own_junit_case(knee):
    setups = [
        SetupFigures(name=name, transport="http", settings={}, knee=knee.knee, capacity=Capacity(201, safe))
        for name, safe in (("a", SAFE), ("b", None))
    ]
    marks = junit_marks(MatrixSummary(status="complete", exit_code=1, setups=setups))
    assert (marks["safe load on a"], marks["safe load on b"]) == ("system-out", "failure")


def test_a_search_that_is_still_going_shows_its_range_and_no_result(knee):
    so_far = replace(knee.knee, outcome="unconfirmed", value=None, step=None, low=160, high=320)
    (tile,) = page_of(replace(knee, status="running", exit_code=None, knee=so_far)).tiles
    assert (tile.value, tile.note) == ("unconfirmed", "between 160 and 320/s")


def test_a_run_stored_by_the_first_release_claims_no_safe_load(knee):
    assert not any("safe load" in view.lower() for view in views(knee))


def progress_output(monkeypatch, *, terminal):
    out = io.StringIO()
    out.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", out)
    console = Console()
    for second in range(30):
        running = StepResult(Step("rate", 190, 60, "hold"), 2000, elapsed_s=second)
        console.progress(running, Progress("narrow" if second < 4 else "knee hold", 160, 320, second, 58 - second))
    return out.getvalue()


def test_a_terminal_gets_one_bar_with_the_phase_range_and_time_left(monkeypatch):
    text = progress_output(monkeypatch, terminal=True)
    assert "\n" not in text
    assert "[##########..........] knee hold: knee between 160 and 320/s, about 29 s left" in text.split("\r")[-1]


def test_a_log_gets_a_plain_line_at_each_phase_and_every_ten_seconds(monkeypatch):
    text = progress_output(monkeypatch, terminal=False)
    assert [line.split(":")[0].strip() for line in text.splitlines()] == ["narrow", *["knee hold"] * 3]
    assert not set("\r\x1b#") & set(text)
