from contextlib import nullcontext

import pytest

from loadgen.coordinator.plan_job import PlanJob
from loadgen.errors import CannotStart
from loadgen.plan.model import Target
from loadgen.plan.options import Options
from loadgen.strategy.choose import refuse_beyond_reach


def test_resizing_keeps_the_target_that_was_first_read(tmp_path):
    file = tmp_path / "plan.yaml"
    file.write_text("target: http://first/mcp\nload: {concurrency: 2, duration: 5s}")
    job = PlanJob(Options(plan_file=file))
    file.write_text("target: http://second/mcp\nload: {concurrency: 2, duration: 5s}")
    plan = job.resized(7, 9).plan
    assert (plan.target.url, plan.load.concurrency, plan.load.duration) == ("http://first/mcp", 7, 9)


def test_a_job_of_the_same_size_is_fresh_and_reads_no_file(tmp_path):
    file = tmp_path / "plan.yaml"
    file.write_text("target: http://first/mcp")
    job = PlanJob(Options(plan_file=file, users=3))
    file.unlink()
    again = job.resized(3, None)
    assert again.plan == job.plan
    assert again.strategy is not job.strategy


@pytest.mark.parametrize(
    ("options", "limit"), [({"rate": 50_000_000}, "500,000/s"), ({"users": 900_000}, "100,000 sessions")]
)
def test_a_load_that_no_worker_could_offer_is_refused(options, limit):
    with pytest.raises(CannotStart, match=f"limit of {limit} for each worker"):
        refuse_beyond_reach(PlanJob(Options(**options)).plan.load, 1)


@pytest.mark.parametrize(
    ("text", "hold_s", "says_so"),
    [
        ("{}", 15, True),
        ("load: {hold: 60s}", 60, False),
        ("load: {rate: 5}", 60, False),
        ("target: http://a", 60, False),
    ],
)
def test_only_the_demos_search_has_short_holds(tmp_path, monkeypatch, text, hold_s, says_so):
    server = nullcontext(Target(url="http://127.0.0.1:1/mcp"))
    monkeypatch.setattr("loadgen.coordinator.plan_job.reference_server", lambda *_, **__: server)
    (tmp_path / "plan.yaml").write_text(text)
    job = PlanJob(Options(plan_file=tmp_path / "plan.yaml"))
    with job.started(remote=False, runs_plan=True):
        assert job.plans[""].load.hold == hold_s
        assert any("short holds" in note for note in job.notes) == says_so
