"""A whole capacity search through the real coordinator and workers, on a fake clock. The server can do 40 calls/s."""

import json

import pytest
from gevent.lock import Semaphore

from loadgen.worker.users.virtual_user import VirtualUser


@pytest.fixture
def search(simulation):
    simulation.server.slots, simulation.server.service_s = Semaphore(4), 0.1
    return simulation


def holds_the_truth(knee):
    return 20 <= knee["low"] <= 41 and 39 <= knee["high"] <= 80


@pytest.mark.parametrize("workers", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_search_gives_three_numbers_and_shows_its_range_on_the_way(search, workers):
    saved, progress = [], []
    search.at(60, lambda: saved.append(json.loads((search.folder / "summary.json").read_text())))
    search.at(60, lambda: progress.append(search.coordinator.aggregator.progress))
    ended = search.run(workers)
    summary, capacity = ended.summary, ended.summary["capacity"]
    assert ended.code == 0
    assert 24 <= capacity["safe"]["load"] < summary["knee"]["value"] <= 41
    assert capacity["peak"] == pytest.approx(40, rel=0.05)
    assert summary["steps"][capacity["safe"]["step"]]["load"] == capacity["safe"]["load"]
    assert summary["totals"]["cancelled"] == 0
    assert search.coordinator.aggregator.capacity.safe.load == capacity["safe"]["load"]

    assert (saved[0]["status"], saved[0]["knee"]["value"], saved[0]["capacity"]) == ("running", None, None)
    assert holds_the_truth(saved[0]["knee"])
    assert progress[0].elapsed_s == pytest.approx(60, abs=1)
    assert progress[0].left_s == pytest.approx(search.seconds - 60, rel=0.5)
    assert "safe hold: knee" in ended.text


@pytest.mark.parametrize("trouble", ["interrupted", "crashed", "quit", "lost"])
def test_a_search_that_does_not_reach_its_end_still_gives_its_range(search, monkeypatch, trouble):
    action, said = {
        "interrupted": (lambda: search.coordinator.fleet.interrupt("Interrupted"), "Interrupted"),
        "crashed": (lambda: monkeypatch.setattr(VirtualUser, "start", None), "Nothing caught TypeError"),
        "quit": (lambda: search.users[0].context.end_run("The locustfile called runner.quit()."), "runner.quit()"),
        "lost": (lambda: search.cut_off.update(search.workers), "were lost"),
    }[trouble]
    search.at(50, action)
    ended = search.run(2)
    summary = ended.summary
    assert (ended.code, summary["knee"]["value"], summary["capacity"]["safe"]) == (3, None, None)
    assert holds_the_truth(summary["knee"])
    assert said in summary["verdict"]


def test_a_hold_that_is_cut_off_confirms_no_safe_load(search):
    def quit_in_the_safe_hold():
        progress = search.coordinator.aggregator.progress
        if progress and progress.phase == "safe hold" and progress.left_s < 20:
            search.users[0].context.end_run("The locustfile called runner.quit().")
        else:
            search.at(1, quit_in_the_safe_hold)

    search.at(1, quit_in_the_safe_hold)
    ended = search.run()
    assert (ended.code, ended.summary["capacity"]["safe"]) == (3, None)
    assert 34 <= ended.summary["knee"]["value"] <= 41


@pytest.mark.parametrize("phase", ["scout", "surge"])
def test_a_search_that_loses_a_worker_goes_on_with_the_others(search, phase):
    def lose():
        progress = search.coordinator.aggregator.progress
        search.cut_off.add("host_1") if progress and progress.phase == phase else search.at(0.5, lose)

    search.at(2, lose)
    ended = search.run(2, hold="10s")
    summary = ended.summary
    safe = summary["capacity"]["safe"]
    assert "the other 1 carried on" in ended.text
    assert 34 <= summary["knee"]["value"] <= 42
    assert summary["steps"][safe["step"]]["load"] == safe["load"]


def test_a_search_over_sessions_that_loses_a_worker_still_runs_every_session(search):
    search.at(2, lambda: search.cut_off.add("host_0"))
    assert search.run(2, knee="concurrency", hold="10s").summary["knee"]["value"] == 4


def test_a_search_ends_within_its_budget(search):
    summary = search.run(budget="45s").summary
    assert search.seconds <= 46
    assert holds_the_truth(summary["knee"])
