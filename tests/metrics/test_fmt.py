import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.metrics import fmt


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (fmt.number(None), "-"),
        (fmt.number(9.999), "10"),
        (fmt.number(99.96), "100"),
        (fmt.number(1234.5), "1,234"),
        (fmt.number(-0.012345), "-0.0123"),
        (fmt.percent(0.07), "7%"),
        (fmt.percent(0), "0%"),
        (fmt.size(1536), "1.5 KiB"),
        (fmt.duration(0.25), "250 ms"),
        (fmt.load(1, "concurrency"), "1 session"),
        (fmt.load(20, "rate", flows=True), "20 iterations/s"),
    ],
)
def test_figures_read_as_people_write_them(text, expected):
    assert text == expected


@settings(derandomize=True)
@given(st.floats(1e-4, 1e12))
def test_a_number_reads_back_within_half_a_percent(value):
    assert float(fmt.number(value).replace(",", "")) == pytest.approx(value, rel=0.005)
