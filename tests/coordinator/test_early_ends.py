"""How a run ends when users stop, data runs out, or a worker fails or is lost. On a fake clock."""

import pytest

from loadgen.worker.users.virtual_user import VirtualUser
from tests.support.simulation import Server, Session


def stop_users(simulation, at_s, most=None):
    simulation.at(at_s, lambda: [user.stop() for user in [u for each in simulation.users for u in each.spawned][:most]])


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("warmup", ["0s", "0.9s", "3s"])
def test_a_run_that_its_users_end_is_judged_on_what_ran_even_within_the_warm_up(simulation, warmup, workers):
    stop_users(simulation, 1.005)
    ended = simulation.run(workers, concurrency=2, duration="10m", warmup=warmup)
    (step,) = ended.summary["steps"]
    assert (ended.code, step["ok"], ended.summary["totals"]["ok"]) == (0, 200, 201)
    assert step["goodput"] == pytest.approx(200, rel=0.02)
    assert "Every user stopped itself" in ended.text
    assert ("too soon to leave out its warm-up" in ended.text) == (warmup != "0s")


def test_errors_in_a_warm_up_that_was_the_whole_run_fail_it(simulation):
    simulation.at(0.1, lambda: setattr(simulation.server, "service_s", 5))
    simulation.at(2, lambda: simulation.users[0].context.end_run("The locustfile called runner.quit()."))
    assert simulation.run(rate=20, duration="10m", warmup="3s", deadline="1s").code == 1


def test_at_a_rate_the_other_users_keep_the_rate(simulation):
    stop_users(simulation, 1, most=2)
    ended = simulation.run(rate=20, sessions=3, duration="3s")
    assert (ended.code, ended.summary["steps"][0]["ok"]) == (0, 60)
    assert "2 of 3 users stopped themselves" in ended.text


def test_a_user_that_stops_in_a_search_over_users_leaves_no_result(simulation):
    stop_users(simulation, 0.1, most=1)
    ended = simulation.run(knee="concurrency")
    assert ended.code == 3
    assert "StopUser" in ended.summary["verdict"]


@pytest.mark.parametrize(("load", "code"), [({}, 0), ({"warmup": "3s"}, 0), ({"duration": "10m"}, 3)])
def test_a_run_ends_when_its_once_rows_are_used_and_passes_only_if_they_lasted(simulation, tmp_path, load, code):
    (tmp_path / "sizes.csv").write_text("size\n" + "".join(f"{size}\n" for size in range(30)))
    data = {"data": {"rows": {"file": str(tmp_path / "sizes.csv"), "order": "once"}}}
    workload = [{"tool": "work", "args": {"size": "{{ rows.size }}"}}]
    ended = simulation.run(1, workload, data, concurrency=3, **load)
    assert sorted(int(each.params["arguments"]["size"]) for each in simulation.server.received) == list(range(30))
    assert (ended.code, ended.summary["totals"]["ok"]) == (code, 30)
    assert "ended early" in ended.text


@pytest.mark.parametrize("load", [{"rate": 10}, {"concurrency": 2}])
def test_an_exception_in_the_pacer_ends_the_run_with_no_result(simulation, monkeypatch, load):
    simulation.at(1, lambda: monkeypatch.setattr(VirtualUser, "start", None))
    ended = simulation.run(duration="10m", **load)
    assert ended.code == 3
    assert "Nothing caught TypeError" in ended.summary["verdict"]
    assert simulation.seconds < 2


def test_an_exception_while_sending_is_our_error_at_once(simulation, monkeypatch):
    simulation.at(0.5, lambda: monkeypatch.setattr(Session, "start", None))
    ended = simulation.run(rate=1, duration="3s")
    assert (ended.code, ended.summary["totals"]["errors"]) == (3, {"generator_error": 2})


def test_our_own_exception_in_opening_a_session_is_not_blamed_on_on_start(simulation, monkeypatch):
    monkeypatch.setattr(Server, "open", None)
    ended = simulation.run(concurrency=1, duration="1s")
    assert ended.code == 2
    assert "mcp-loadgen could not start a user: TypeError" in ended.err


def test_a_steady_run_that_loses_a_worker_has_no_result(simulation):
    simulation.at(1, lambda: simulation.cut_off.add("host_1"))
    ended = simulation.run(2, rate=10, duration="10m")
    assert ended.code == 3
    assert "Worker host#1 was lost" in ended.summary["verdict"]
    assert simulation.seconds < 8


def test_a_worker_of_another_version_is_refused_before_any_call(simulation):
    simulation.versions["host_1"] = "0.0.1"
    ended = simulation.run(2, rate=10)
    assert (ended.code, simulation.server.received) == (2, [])
    assert "runs mcp-loadgen 0.0.1" in ended.err
