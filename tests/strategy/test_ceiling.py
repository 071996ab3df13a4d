"""A search's ceiling is in calls a second, whatever it searches over."""

import math

import pytest

from loadgen.errors import ExitCode
from loadgen.plan.model import Entry, Load, Plan
from loadgen.strategy.choose import strategy_for
from tests.strategy.results import FLOW, WORK, conclusion, measured, tally
from tests.strategy.simulator import Server, simulate

SEVEN_CALLS = Entry(flow="checkout", steps=["work", Entry(think=1), Entry(parallel=["work"] * 6)])


@pytest.mark.parametrize("most", [1000, 30, 3])
@pytest.mark.parametrize(
    ("workload", "flow_share"),
    [([SEVEN_CALLS], 1), ([], 1), ([SEVEN_CALLS, Entry(tool="work")], 0.5)],
    ids=["flow", "Python task", "mix"],
)
def test_a_search_over_rate_counts_the_calls_in_its_flows(workload, flow_share, most):
    offered = []

    def measure(step):
        iterations = step.iterations or math.ceil(step.load * step.seconds)
        flows = round(iterations * flow_share)
        offered.append(step.load * (1 + 6 * flow_share) if step.mode == "rate" else step.max_calls_per_s)
        return measured(step, {WORK: tally(iterations + 6 * flows), FLOW: tally(flows)})

    ended = conclusion(Plan(workload=workload, load=Load(max=most)), measure)
    assert (ended.knee.outcome, ended.exit_code) == ("above_range", ExitCode.OK)
    assert 0.9 * most < offered[-1] <= max(offered) <= 1.03 * most
    assert len(offered) < 10


@pytest.mark.parametrize(
    ("load", "service_s", "most"),
    [
        ({"knee": "concurrency"}, 0.01, 1000),
        ({"knee": "concurrency"}, 0.0001, 1000),
        ({"knee": "concurrency", "max": 500}, 0.01, 1000),
        ({"knee": "agents", "max": "100/s"}, 0.01, 100),
    ],
)
def test_a_closed_loop_search_of_a_remote_server_stops_at_the_ceiling_and_calls_it_no_knee(load, service_s, most):
    run = simulate(Plan(load=load), Server(slots=500, service_s=service_s), nearby=False)
    assert 0.9 * most < max(result.goodput() for result in run.history) <= 1.03 * most
    assert (run.knee.outcome, run.conclusion.exit_code) == ("above_range", ExitCode.OK)
    assert f"reached {most:,} calls/s" in run.conclusion.verdict
    assert (run.knee.sustained or 0) < run.history[-1].step.load
    assert f"{most:,} calls/s" in strategy_for(Plan(load=load), nearby=False).announce()


@pytest.mark.parametrize("service_s", [0.04, 0.01])
def test_a_knee_under_the_ceiling_is_still_found(service_s):
    assert simulate(Plan(load=Load(knee="concurrency")), Server(service_s=service_s), nearby=False).knee.value == 8
