import json
import shutil

import pytest

from loadgen.report import views
from loadgen.report.html import page
from tests.report.stored import FORMAT_1
from tests.support.runs import loadgen

VIEWS = {"report.html", "summary.md", "junit.xml", "steps.csv"}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "stored")


def test_a_stored_format_1_run_gives_every_view_and_the_same_page_each_time(stored, tmp_path):
    ended = loadgen(tmp_path, "report", stored)
    assert (ended.code, ended.out.strip()) == (0, str(stored / "report.html"))
    assert {file.name for file in stored.iterdir()} == {"summary.json", *VIEWS}
    first = (stored / "report.html").read_bytes()
    assert b"<h1>Knee at 194/s</h1>" in first
    assert loadgen(tmp_path, "report", stored / "summary.json").code == 0
    assert (stored / "report.html").read_bytes() == first
    assert (stored / "summary.json").read_bytes() == (FORMAT_1 / "summary.json").read_bytes()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps({"format": 2, "steps": "changed"}), "is in format 2, and this mcp-loadgen reads up to format 1"),
        ('{"format": 1, "kind": "kn', "is not a summary of a run"),
        (None, "Cannot read"),
    ],
)
def test_what_cannot_be_read_is_refused_and_the_old_report_kept(stored, tmp_path, content, message):
    (stored / "summary.json").write_text(content) if content else (stored / "summary.json").unlink()
    (stored / "report.html").write_text("earlier")
    ended = loadgen(tmp_path, "report", stored)
    assert (ended.code, (stored / "report.html").read_text()) == (2, "earlier")
    assert message in ended.text


def test_a_report_that_cannot_be_written_fails_the_command(stored, tmp_path):
    (stored / "report.html").mkdir()
    ended = loadgen(tmp_path, "report", stored)
    assert ended.code == 2
    assert "Cannot write" in ended.text


def test_a_fault_in_the_page_is_told_and_costs_no_other_view(knee, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(page, "render", lambda _: 1 / 0)
    assert not views.write_views(knee, tmp_path)
    assert "Could not make report.html: ZeroDivisionError" in capsys.readouterr().err
    assert {file.name for file in tmp_path.iterdir()} == VIEWS - {"report.html"}
