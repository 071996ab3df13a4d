"""Workers that are lost, late or of another version, and a master that goes."""

import json
import signal

import psutil
import pytest

from tests.support.capacity import CAPACITY_STDIO, capacity_server, counted_calls
from tests.support.process import is_alive, wait_for

LONG_RUN = {"rate": 50, "duration": "2m", "warmup": "0s"}
OTHER_VERSION = "import loadgen; loadgen.__version__ = '0.0.7'"


def assert_not_scored(ended, lost):
    summary = ended.summary
    assert (ended.code, summary["status"], summary["steps"]) == (3, "failed", []), ended.text
    assert f"Worker {lost} was lost" in summary["verdict"]
    assert [worker["name"] for worker in summary["workers"] if worker["state"] == "lost"] == [lost]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP], ids=lambda how: how.name)
def test_a_steady_run_that_loses_a_worker_scores_nothing(fleet, how):
    with capacity_server() as server:
        master, (survivor, victim) = fleet.start({"target": server.url, "load": LONG_RUN}, 2)
        wait_for(lambda: server.calls() > 50)
        victim.process.send_signal(how)
        try:
            assert_not_scored(master.wait(), "worker2#1")
            assert survivor.wait().code == 0
        finally:
            victim.process.send_signal(signal.SIGCONT)
        victim.wait(60)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda how: how.name)
def test_a_search_that_loses_its_last_worker_ends_and_says_so(fleet, how):
    with capacity_server() as server:
        master, [victim] = fleet.start({"target": server.url}, 1)
        wait_for(lambda: server.calls() > 15)
        victim.process.send_signal(how)
        assert_not_scored(master.wait(), "worker1#0")


def test_a_search_repeats_the_step_on_the_workers_that_are_left(fleet):
    with capacity_server("--ms", 20) as server:
        master, (_, victim) = fleet.start({"target": server.url, "load": {"max": 80, "hold": "2s"}}, 2)
        saved = master.folder / "summary.json"
        wait_for(lambda: saved.exists() and json.loads(saved.read_text())["steps"])
        victim.process.kill()
        ended = master.wait()
    summary = ended.summary
    assert (ended.code, summary["knee"]["outcome"]) == (0, "above_range"), ended.text
    assert any("Worker worker2#1 was lost" in warning for warning in summary["warnings"])
    scouting = [step for step in summary["steps"] if step["purpose"] == "scout"]
    assert [step["load"] for step in scouting] == [10, 20, 40, 80]
    for step in scouting:
        assert step["passed"]
        assert step["ok"] == pytest.approx(step["load"] * step["seconds"], rel=0.1)


def test_late_joiners_are_named_and_unused_and_sigterm_leaves_a_true_summary(fleet):
    with capacity_server() as server:
        master, workers = fleet.start({"target": server.url, "load": LONG_RUN}, 2)
        wait_for(lambda: server.calls() > 25)
        late = [fleet.worker(host="late"), fleet.worker(host="old", prelude=OTHER_VERSION)]
        wait_for(lambda: (fleet.master_folder / "results.err").read_text().count("joined after") == 2)
        master.process.terminate()
        ended = master.wait()
        assert [worker.wait().code for worker in workers + late] == [0, 0, 0, 0]
        summary = ended.summary
        assert summary["totals"]["sent"] == server.calls()
    assert (ended.code, summary["status"]) == (3, "interrupted")
    assert sorted(worker["name"] for worker in summary["workers"]) == ["worker1#0", "worker2#1"]
    assert "Worker late joined after the run began, so it was not used." in summary["warnings"]
    assert (
        "Worker old joined after the run began and runs mcp-loadgen 0.0.7, so it was not used." in summary["warnings"]
    )
    [step] = summary["steps"]
    assert step["offered"] == pytest.approx(50 * step["seconds"], rel=0.1)


def test_a_worker_of_another_version_is_named_before_any_call(fleet):
    with capacity_server() as server:
        master = fleet.master({"target": server.url}, 2)
        workers = [fleet.worker(host="new"), fleet.worker(host="old", prelude=OTHER_VERSION)]
        ended = master.wait()
        for worker in workers:
            worker.wait()
        assert server.calls() == 0
    assert ended.code == 2
    assert "Worker old#1 runs mcp-loadgen 0.0.7, but the master runs" in ended.text


def test_a_worker_that_loses_the_master_stops_its_load_and_its_servers(fleet, tmp_path):
    counts = tmp_path / "calls"
    plan = {"target": {"command": [*CAPACITY_STDIO, "--count-file", str(counts)]}, "load": LONG_RUN, "raw": True}
    master, [worker] = fleet.start(plan, 1)
    rows = master.folder / "calls.jsonl.gz"
    first_size = wait_for(lambda: rows.exists() and rows.stat().st_size)
    wait_for(lambda: rows.stat().st_size > first_size)
    family = psutil.Process(worker.process.pid).children(recursive=True)
    master.process.kill()
    ended = worker.wait(50)
    assert ended.code == 3
    assert "The master is gone" in ended.text
    # A server writes its count only when it is ended in good order.
    assert counted_calls(counts) > 0
    assert family
    wait_for(lambda: not any(map(is_alive, family)))


def test_a_worker_that_is_slow_to_load_still_takes_part(fleet):
    held_up = "import gevent, locust; locust.events.init.add_listener(lambda **_: gevent.sleep(2))"
    with capacity_server() as server:
        master = fleet.master({"target": server.url}, 1, "--mcp-check")
        fleet.worker(prelude=held_up)
        ended = master.wait()
    assert ended.code == 0, ended.text


def test_too_few_workers_is_a_run_that_never_started(fleet):
    with capacity_server() as server:
        ended = fleet.master({"target": server.url}, 2, "--expect-workers-max-wait", 1).wait()
    assert ended.code == 2
    assert "Only 0 of 2 workers connected" in ended.text
