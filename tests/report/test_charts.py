import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.metrics.fmt import clock
from loadgen.metrics.histogram import Histogram
from loadgen.report.html.axis import Axis
from loadgen.report.html.chart import Chart, Dot, Line, Mark, drawing
from loadgen.report.html.percentiles import distribution_chart, tail
from loadgen.summary.model import Figures

VALUES = st.just(0.0) | st.floats(1e-4, 1e9)
SCALES = st.sampled_from(["linear", "log", "clock"])


def starts(svg, shape):
    paths = ElementTree.fromstring(svg).iterfind(f".//path[@class='{shape}']")
    return [tuple(map(float, re.match(r"M(\S+) ([-\d.]+)", path.get("d")).groups())) for path in paths]


def test_dots_and_marks_fall_where_their_axes_say():
    dots = [Dot(0, 1), Dot(100, 10), Dot(300, 100, failed=True)]
    svg = drawing(Chart("", Axis(), Axis("", "log"), [Line("", dots)], [Mark(100, "knee")]))
    (x0, y0), (x1, y1), (x2, y2) = *starts(svg, "marker"), *starts(svg, "cross")
    assert x2 - x1 == pytest.approx(2 * (x1 - x0), abs=0.3)
    assert y0 - y1 == pytest.approx(y1 - y2, abs=0.3)
    labels = {text.text.strip(): text for text in ElementTree.fromstring(svg).iter("text")}
    assert float(labels["knee"].get("x")) == pytest.approx(x1, abs=0.2)
    assert float(labels["300"].get("x")) == pytest.approx(x2, abs=0.2)
    assert float(labels["10"].get("y")) == pytest.approx(y1, abs=6)


def test_an_unknown_value_breaks_the_line_and_is_not_drawn_as_zero():
    dots = [Dot(1, 5), Dot(2, 5), Dot(3, None), Dot(4, 5), Dot(5, 5)]
    svg = drawing(Chart("", Axis(), Axis(), [Line("", dots)]))
    assert len({y for _, y in starts(svg, "marker")}) == 1
    assert len(starts(svg, "line reactive nofill")) == 2


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(VALUES, VALUES | st.none()), max_size=5), SCALES, SCALES)
def test_any_figures_are_drawn_within_the_frame(pairs, x_scale, y_scale):
    chart = Chart("", Axis("x", x_scale), Axis("y", y_scale), [Line("", [Dot(*pair) for pair in pairs])])
    markers = starts(drawing(chart), "marker") if chart.drawn else []
    assert len(markers) == sum(chart.position(*pair) is not None for pair in pairs)
    assert all(0 <= x <= 540 and 0 <= y <= 290 for x, y in markers)


def test_the_percentile_line_passes_through_known_percentiles():
    dots = tail([(1.0, 900), (10.0, 90), (100.0, 10)])
    assert [(round(dot.x, 1), dot.y) for dot in dots] == [
        (1, 1),
        (9.9, 1),
        (10, 10),
        (90.9, 10),
        (100, 100),
        (1000, 100),
    ]


def test_a_distribution_shows_each_mode_with_its_share():
    bars = Histogram.of([0.001] * 70 + [0.1] * 30).bars()
    chart = distribution_chart("", Figures(histogram=[(middle_s * 1000, count) for middle_s, count in bars]))
    raised = [dot for dot in chart.lines[0].dots if dot.y]
    assert [dot.y for dot in raised] == [70, 70, 30, 30]
    assert [dot.x for dot in raised] == pytest.approx([1, 1, 100, 100], rel=0.11)


def test_a_clock_reads_in_its_two_largest_units():
    assert list(map(clock, (0.25, 45, 59.7, 150, 5400, 28_800))) == ["0.25 s", "45 s", "1 min", "2m30", "1h30", "8 h"]
