from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.errors import CannotStart
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure
from loadgen.workload.data.dates import date_converter, date_shape
from loadgen.workload.starter import starter_plan
from loadgen.workload.tables import read_tables
from tests.workload.scripted import Scripted, arguments_of, plan_of, text, tool, tried, workload_of


@pytest.fixture
def planned(tmp_path):
    def plan(content, **entry):
        (tmp_path / "t.csv").write_text(content)
        return plan_of({"tool": "t", "args": {"x": "{{ t.x }}"}} | entry, data={"t": str(tmp_path / "t.csv")})

    return plan


def sent(plan, *tools):
    return [each.get("x") for each in arguments_of(workload_of(plan, *tools), len(read_tables(plan)["t"]))]


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("x;n\na;1\nb;3\n\nTotal;4\n", [5]),
        ("x;n\na;1\nb;3\n;\nSumme:;4,00 €\nAverage;2\n", [5, 6]),
        ("x;n\na;1\nb;3\nTOTAL;4\n", [4]),
        ("x,n\na,1\nSubtotal,1\nb,3\nSubtotal,3\nGrand Total,4\n", [3, 5, 6]),
        ("x,n\na,1\nNorth total,1\n\nb,3\n", [3]),
        ("id,x,n\n1,a,1\n2,b,3\n\n,Total,4\n", [5]),
        ("n,x\n1,a\n3,b\n\nSource: the order system\nFigures are provisional\n", [5, 6]),
        ("x,n\na,1\nb,3\n(2 rows)\n", [4]),
        ("x\na\nb\n\nTotal;4\n", [5]),
        ("x\na\nb\n\nGenerated on 5 January\n", [5]),
        ("x,n\n\na,1\n\nb,3\n\nTotal,4\n", [7]),
    ],
)
def test_totals_and_notes_are_skipped_and_named(planned, content, lines):
    assert sent(planned(content)) == ["a", "b"]
    warnings = tried(planned(content), Scripted()).warnings
    assert [int(warning.split()[2].rstrip(",")) for warning in warnings] == lines
    assert all("is skipped" in warning for warning in warnings)


@pytest.mark.parametrize(
    ("content", "kept", "doubts"),
    [
        ("x,n\nShell,1\nTotal,4\nBP,2\n", ["Shell", "Total", "BP"], 1),
        ("x,n\n\nShell,1\n\nTotal,4\n\nBP,2\n", ["Shell", "Total", "BP"], 1),
        ("x,n\nTotal,4\nBP,2\n", ["Total", "BP"], 0),
        ("x,country\nBP,UK\n\nTotal,France\n", ["BP", "Total"], 0),
        ("x,year\nAlien,1979\nTotal Recall,1990\n", ["Alien", "Total Recall"], 1),
        ("x\nsum\ncount\n\nred shoes\ntotal\n", ["sum", "count", "red shoes", "total"], 0),
        ("x,n\na,1\n\nred shoes,\nb,2\n", ["a", "red shoes", "b"], 0),
    ],
)
def test_a_real_row_that_looks_like_a_total_is_kept(planned, content, kept, doubts):
    assert sent(planned(content)) == kept
    assert len(tried(planned(content), Scripted()).warnings) == doubts


def dated(planned, text_format, cells, kind="string"):
    plan = planned("n;x\n" + "".join(f"1;{cell}\n" for cell in cells))
    return sent(plan, tool("t", x={"type": kind, "format": text_format}))


@pytest.mark.parametrize(
    ("text_format", "cells", "wanted"),
    [
        ("date", ["01.02.2026", "31.12.2026"], ["2026-02-01", "2026-12-31"]),
        ("date", ["1.2.2026"], ["2026-02-01"]),
        ("date", ["01/02/2026", "12/31/2026"], ["2026-01-02", "2026-12-31"]),
        ("date", ["1/2/26", "31/12/99"], ["2026-02-01", "1999-12-31"]),
        ("date", ["2026/12/31", "31-Dec-26", "Thursday, December 31st, 2026", "2026-12-31 00:00"], ["2026-12-31"] * 4),
        ("date-time", ["12/31/2026 12:05 AM", "2026-12-31"], ["2026-12-31T00:05:00Z", "2026-12-31T00:00:00Z"]),
        ("date-time", ["2026-12-31 14:30:00.25+01"], ["2026-12-31T14:30:00.25+01:00"]),
        ("date-time", ["2026-12-31T14:30:00.000Z"], ["2026-12-31T14:30:00.000Z"]),
        ("time", ["2:30 pm", "14:30:00-05:00"], ["14:30:00Z", "14:30:00-05:00"]),
        ("email", ["31.12.2026"], ["31.12.2026"]),
    ],
)
def test_dates_are_converted_to_the_schemas_format(planned, text_format, cells, wanted):
    assert dated(planned, text_format, cells) == wanted


def test_a_row_far_down_settles_the_order_and_an_empty_date_is_null(planned):
    cells = ["01/02/2026"] * 1000 + ["", "13/02/2026"]
    assert dated(planned, "date", cells, ["string", "null"])[-3:] == ["2026-02-01", None, "2026-02-13"]


@pytest.mark.parametrize(
    ("cells", "said"),
    [
        (["01/02/2026", "03/04/2026"], "row 2, column x: '01/02/2026' could be 2026-02-01 or 2026-01-02"),
        (["31/12/2026", "12/31/2026"], "day first in some rows and the month in others"),
        (["01/02/2026", "30.02.2026"], "row 3, column x: '30.02.2026' is not a date"),
        (["2026-01-31"] * 300 + ["2026-02-29"], "row 302, column x: '2026-02-29' is not a date"),
        (["46387"], "is not a date"),
        (["26-12-31"], "is not a date"),
        (["2026-12-31 14:30"], "a date would lose"),
    ],
)
def test_a_date_that_cannot_be_settled_is_refused_with_the_cause(planned, cells, said):
    plan = planned("x\n" + "\n".join(cells))
    with pytest.raises(CannotStart, match=said):
        tried(plan, Scripted(), tool("t", x={"type": "string", "format": "date"}))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.dates(date(1970, 1, 1), date(2060, 1, 1)), min_size=1, max_size=4),
    st.sampled_from(["%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y", "%d %B %Y", "%b %d, %Y", "%Y.%m.%d"]),
)
def test_a_column_of_dates_is_read_rightly_or_refused(dates, spelling):
    cells = [day.strftime(spelling) for day in dates]
    convert = date_converter("date", {date_shape(cell) for cell in cells})
    try:
        converted = list(map(convert, cells))
    except ValueError:
        assert max(day.day for day in dates) <= 12
    else:
        assert converted == [day.isoformat() for day in dates]


def test_a_secret_cell_is_in_no_sample_complaint_or_refusal(planned):
    content, secret = "x,password\na,hunter2\n", "{{ t.password }}"
    shown = [repr(tried(planned(content, args={"login": {"password": secret}}), Scripted()).samples)]
    for expect in ({"contains": secret}, {"regex": secret}, {"equals": {"n": secret}}):
        with pytest.raises(Failure) as failure:
            Scripted(lambda request: text({"n": 1})).call(workload_of(planned(content, expect=expect)).next())
        shown.append(str(failure.value))
    with pytest.raises(CannotStart, match="column password") as refusal:
        tried(planned(content, args={"x": secret}), Scripted(), tool("t", x="integer"))
    catalog = Catalog(resources=[{"name": "db", "uri": "postgres://app:hunter2@db/main"}])
    shown += [str(refusal.value), starter_plan({"command": ["x"]}, catalog, {})]
    assert [each for each in shown if "hunter2" in each] == []
