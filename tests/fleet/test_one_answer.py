"""A fleet gives the answer that one process would, and keeps its secrets."""

import re
from itertools import pairwise
from statistics import median
from urllib.parse import urlsplit

import psutil
import pytest

from tests.fleet.conftest import LOADGEN_RUN
from tests.fleet.relay import relay_to
from tests.support.capacity import CAPACITY_STDIO, capacity_server, counted_calls
from tests.support.process import children_with, is_alive, wait_for
from tests.support.runs import LOADGEN, started, write_plan

A_DAY_BEHIND = """
import time
true_s, true_ns = time.time, time.time_ns
time.time, time.time_ns = lambda: true_s() - 86_400.3, lambda: true_ns() - 86_400_300_000_000
"""


def test_shares_add_up_and_interleave_whatever_a_workers_clock_says(fleet):
    with capacity_server() as server, relay_to(urlsplit(server.url).port) as relay:
        plan = {
            "target": {"url": f"http://127.0.0.1:{relay.port}/mcp", "headers": {"X-Worker": "${WHO}"}},
            "load": {"rate": 7, "duration": "4s", "warmup": "0s"},
        }
        master = fleet.master(plan, 3)
        workers = [
            fleet.worker(env={"WHO": "plain"}),
            fleet.worker(env={"WHO": "behind"}, prelude=A_DAY_BEHIND),
            fleet.worker(env={"WHO": "fileless"}, locustfile="-", entry=LOADGEN_RUN),
        ]
        ended = master.wait()
        assert ended.code == 0, ended.text
        assert [worker.wait().code for worker in workers] == [0, 0, 0]
        summary = ended.summary
        assert summary["totals"]["sent"] == server.calls()

    [step] = summary["steps"]
    assert step["offered"] == step["ok"] == 28
    assert step["seconds"] == pytest.approx(4, abs=0.5)
    assert sorted(worker["send_lag_ms"]["count"] for worker in summary["workers"]) == [9, 9, 10]
    for worker in summary["workers"]:
        assert worker["state"] == "ok"
        assert 0 < worker["cpu_share"] <= 1
        assert worker["send_lag_ms"]["p99"] >= 0

    calls = [(when, data) for when, data in relay.arrivals if b'"tools/call"' in data][-28:]
    assert {re.search(rb"(?i)x-worker: (\w+)", data)[1] for _, data in calls} == {b"plain", b"behind", b"fileless"}
    # Workers that fired together would make two gaps in three zero.
    assert median(later[0] - earlier[0] for earlier, later in pairwise(calls)) == pytest.approx(1 / 7, rel=0.5)


def test_workers_bring_their_own_secrets_and_get_their_rows_from_the_master(fleet):
    (fleet.master_folder / "orders.csv").write_text("id\n" + "".join(f"order-{row}\n" for row in range(50)))
    with (
        capacity_server() as server,
        relay_to(urlsplit(server.url).port) as relay,
    ):
        plan = {
            "target": {"url": f"http://127.0.0.1:{relay.port}/mcp", "headers": {"Authorization": "Bearer ${TOKEN}"}},
            "data": {"orders": {"file": "orders.csv", "order": "once"}},
            "workload": [{"tool": "work", "args": {"id": "{{ orders.id }}"}}],
            "load": {"rate": 40, "duration": "1s", "warmup": "0s"},
        }
        master = fleet.master(plan, 2, env={"TOKEN": "hush-master"})
        workers = [fleet.worker(env={"TOKEN": f"hush-{name}"}) for name in ("one", "two")]
        ended = master.wait()
        printed = ended.text + "".join(worker.wait().text for worker in workers)

    assert ended.code == 0, ended.text
    assert set(re.findall(rb"Bearer (\S+)", relay.everything)) == {b"hush-one", b"hush-two"}
    assert "hush-" not in printed + "".join(file.read_text() for file in ended.folder.iterdir())
    used = re.findall(rb"order-\d+", relay.everything)
    assert len(set(used)) == len(used) == ended.summary["totals"]["sent"] == 41


def test_a_variable_that_one_worker_lacks_is_named_before_any_load(fleet):
    with capacity_server() as server:
        master = fleet.master({"target": {"url": server.url, "headers": {"Authorization": "Bearer ${TOKEN}"}}}, 2)
        fleet.worker(env={"TOKEN": "hush-one"}, host="has")
        fleet.worker(env={"TOKEN": None}, host="lacks")
        ended = master.wait()
    assert ended.code == 2
    assert re.search(r"On worker lacks#1: .*TOKEN", ended.text)


def test_the_master_of_forked_workers_listens_on_loopback_alone_and_they_do_not_outlive_it(tmp_path):
    with capacity_server() as server:
        plan = write_plan(tmp_path, {"target": server.url, "load": {"rate": 50, "duration": "2m"}})
        with started([*LOADGEN, "run", plan, "--processes", 2], tmp_path) as master:
            wait_for(lambda: server.calls() > 30)
            parent = psutil.Process(master.process.pid)
            forks = parent.children()
            sockets = [each for process in (parent, *forks) for each in process.net_connections()]
            assert {each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
            assert len(forks) == 2
            master.process.kill()
            wait_for(lambda: not any(map(is_alive, forks)))


def test_each_worker_runs_its_own_stdio_pool_and_the_knee_is_given_for_each_child(fleet, tmp_path):
    counts = tmp_path / "calls"
    command = [*CAPACITY_STDIO, "--slots", "4", "--ms", "50", "--count-file", str(counts)]
    master, workers = fleet.start(
        {"target": {"command": command, "pool": 2}, "load": {"hold": "2s"}, "slo": {"p99": "1s"}}, 2
    )
    wait_for(lambda: [len(children_with("--stdio", worker.process)) for worker in workers] == [2, 2])
    assert not children_with("--stdio", master.process)
    ended = master.wait()
    summary = ended.summary
    assert ended.code == 0, ended.text
    assert summary["target"]["children"] == 4
    assert summary["target"]["knee_per_child"] == pytest.approx(summary["knee"]["value"] / 4, rel=1e-3)
    assert summary["target"]["knee_per_child"] == pytest.approx(4 / 0.05, rel=0.2)
    assert "for each of the 4 server processes" in ended.text
    assert summary["totals"]["sent"] == counted_calls(counts)
