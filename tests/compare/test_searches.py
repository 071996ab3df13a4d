"""Safe loads, and knees that were held for different times."""

import pytest
from msgspec.structs import replace

from loadgen.strategy.capacity import Capacity, SafeLoad
from loadgen.summary.model import SetupFigures
from tests.compare.simulated import compared, matrix, search, verdicts, worse


def held(knee=200, safe=160, *, p99_ms=140, hold_s=60, **fields):
    run = search(knee)
    run.steps[-1].seconds = hold_s
    promise = safe and SafeLoad(safe, p99_ms, 0.01, hold_s, safe, 1.6 * knee, 2, 1, step=2)
    capacity = Capacity(1.03 * knee, promise, None if safe else "the server did not recover from a surge")
    return replace(run, capacity=capacity, **fields)


def from_the_first_release(knee):
    return replace(held(knee, hold_s=10), capacity=None)


@pytest.mark.parametrize(
    ("new", "figures", "code"),
    [
        (held(), set(), 0),
        (held(safe=144), set(), 0),
        (held(safe=120), set(), 3),
        (held(safe=80), {"safe load"}, 1),
        (held(safe=None), {"safe load"}, 1),
        (held(p99_ms=1400), {"promised p99"}, 1),
        (held(100, 80), {"safe load", "knee", "peak goodput"}, 1),
        (held(safe=None, plan={"load": {"budget": 90}}), set(), 3),
        (held(safe=90, plan={"slo": {"p99": 0.05}}), set(), 0),
    ],
)
def test_a_safe_load_that_fell_or_is_gone(new, figures, code):
    found = compared(held(), new)
    assert ({figure for _, figure in worse(found)}, found.exit_code()) == (figures, code)
    assert ("did not recover" in found.reason) == (new.safe is None)


def test_a_run_of_the_first_release_has_no_safe_load_to_lose_or_gain():
    for sides in ((from_the_first_release(200), held()), (held(), from_the_first_release(200))):
        found = compared(*sides)
        assert (verdicts(found)["capacity", "safe load"], found.exit_code()) == ("not judged", 0)
        assert "not the same measure" in found.warnings[-1]


@pytest.mark.parametrize(
    ("base", "new", "outcome"),
    [
        (from_the_first_release(200), held(200), "No regression"),
        (from_the_first_release(200), held(100, 80), "Possible regression"),
        (held(200), from_the_first_release(200), "Inconclusive"),
        (held(200), from_the_first_release(100), "Regression"),
    ],
)
def test_only_a_change_that_the_hold_cannot_explain_is_the_servers(base, new, outcome):
    assert compared(base, new).outcome == outcome


def test_a_wide_range_needs_a_larger_change():
    def within(share, knee):
        run = held(knee)
        return replace(run, knee=replace(run.knee, low=knee * (1 - share), high=knee * (1 + share)))

    assert ("capacity", "knee") in worse(compared(within(0.03, 200), within(0.03, 160)))
    assert ("capacity", "knee") not in worse(compared(within(0.25, 200), within(0.25, 160)))


def test_a_matrix_compares_the_search_of_each_setup():
    def searched(**safe_loads):
        runs = {name: held(safe=safe) for name, safe in safe_loads.items()}
        setups = [
            SetupFigures(name=name, transport="http", settings={}, knee=run.knee, capacity=run.capacity)
            for name, run in runs.items()
        ]
        return replace(matrix(dict.fromkeys(runs, 20)), setups=setups, steps=held().steps)

    found = compared(searched(direct=160, gateway=160), searched(direct=160, gateway=80))
    assert worse(found) == {("gateway: capacity", "safe load")}
