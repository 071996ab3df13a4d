"""Only holders of the fleet's key join or are obeyed, and nothing that they say can be read on the way."""

import re
from urllib.parse import urlsplit

import psutil
import pytest

from tests.fleet.conftest import KEY
from tests.fleet.relay import relay_to
from tests.support.capacity import capacity_server
from tests.support.process import wait_for
from tests.support.runs import LOADGEN, LOCUST, LOCUSTFILE, run, started

BRIEF = {"rate": 10, "duration": "1s", "warmup": "0s"}
# It has the master's public key, as one who has only seen the key's public half would, but its own key pair.
WRONG_PAIR = """
import zmq, loadgen.locust_plugin.fleet_key as keys
pair = keys.KEY.pair
keys.KEY.pair = lambda role: zmq.curve_keypair() if role == b"worker" else pair(role)
"""


def test_only_a_holder_of_the_key_joins_and_the_plan_and_rows_cannot_be_read_on_the_way(fleet):
    (fleet.master_folder / "users.csv").write_text("token\nhush-row\n")
    with capacity_server() as server, relay_to(urlsplit(server.url).port) as tap, relay_to(fleet.port) as wire:
        headers = {"Authorization": "Bearer hush-literal", "X-Api-Key": "{{ users.token }}"}
        target = {"url": f"http://127.0.0.1:{tap.port}/mcp", "headers": headers}
        master = fleet.master({"target": target, "data": {"users": "users.csv"}, "load": BRIEF}, 1)
        strangers = [
            fleet.worker(env={"LOADGEN_FLEET_KEY": None}),
            fleet.worker(env={"LOADGEN_FLEET_KEY": KEY[::-1]}),
            fleet.worker(prelude=WRONG_PAIR),
        ]
        for refused in (stranger.wait() for stranger in strangers):
            assert refused.code == 2
            assert "does not have this worker's key" in refused.text
        assert server.calls() == 0
        # A key that was read from a file ends in a line break.
        worker = fleet.worker(port=wire.port, env={"LOADGEN_FLEET_KEY": f"{KEY}\n"})
        ended = master.wait()
        assert worker.wait().code == 0

    assert ended.text.count("A connection to the master was refused") == 1
    assert (len(ended.summary["workers"]), ended.summary["steps"][0]["ok"]) == (1, 10)
    assert set(re.findall(rb"hush-\w+", tap.everything)) == {b"hush-literal", b"hush-row"}
    assert len(wire.everything) > 5000
    assert not re.search(rb"hush-|mcp_order|tools/call|heartbeat|" + KEY.encode(), wire.everything)
    assert "hush-" not in ended.text + "".join(file.read_text() for file in ended.folder.iterdir())


def test_a_worker_with_a_key_does_not_obey_a_master_that_has_none(fleet):
    with capacity_server() as server:
        fleet.master({"target": server.url, "load": BRIEF}, 1, env={"LOADGEN_FLEET_KEY": None})
        refused = fleet.worker().wait()
        assert server.calls() == 0
    assert refused.code == 2
    assert "does not have this worker's key" in refused.text


def test_forked_workers_make_their_own_key(fleet):
    with capacity_server() as server, relay_to(urlsplit(server.url).port) as tap, relay_to(fleet.port) as wire:
        command = [
            *LOADGEN,
            "run",
            f"http://127.0.0.1:{tap.port}/mcp",
            "--processes",
            2,
            "--mcp-rate",
            20,
            "-t",
            "1s",
        ]
        command += ["--mcp-header", "Authorization: Bearer hush-literal"]
        command += ["--master-bind-port", fleet.port, "--master-port", wire.port]
        summary = run(command, fleet.master_folder, env={"LOADGEN_FLEET_KEY": None}).summary
    assert [worker["send_lag_ms"]["count"] for worker in summary["workers"]] == [10, 10]
    assert tap.everything.count(b"Bearer hush-literal") >= summary["totals"]["sent"]
    assert len(wire.everything) > 5000
    assert not re.search(rb"hush-|mcp_order", wire.everything)


def test_without_a_key_a_master_listens_on_loopback_alone_and_says_so(fleet):
    fleet.env = {"LOADGEN_FLEET_KEY": None}
    with capacity_server() as server:
        command = [*LOCUST, "-f", LOCUSTFILE, "--headless", "--master", "--master-bind-port", fleet.port]
        command += ["-H", server.url, "--mcp-rate", 10, "-t", "1s"]
        with started(command, fleet.master_folder, env=fleet.env) as master:
            sockets = wait_for(psutil.Process(master.process.pid).net_connections)
            assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}
            fleet.worker(locustfile="-")
            ended = master.wait()
    assert ended.summary["steps"][0]["ok"] == 10
    assert "only workers on this machine can join" in ended.text


@pytest.mark.parametrize(
    ("arguments", "key", "message"),
    [
        (["--master", "--master-bind-host", "*"], None, "--master-bind-host * is not loopback"),
        (["--master", "--master-bind-host", "0.0.0.0"], None, "--master-bind-host 0.0.0.0 is not loopback"),
        # It reaches this machine, should the check ever fail to stop it.
        (["--worker", "--master-host", "0.0.0.0"], None, "--master-host 0.0.0.0 is not loopback"),
        (["--master", "--master-bind-host", "127.0.0.1"], "secret", "at least 32 characters"),
    ],
)
def test_a_fleet_that_would_be_open_is_refused(fleet, arguments, key, message):
    ports = ["--master-bind-port", fleet.port, "--master-port", fleet.port]
    command = [*LOCUST, "-f", LOCUSTFILE, "--headless", *arguments, *ports]
    ended = run(command, fleet.master_folder, env={"LOADGEN_FLEET_KEY": key})
    assert ended.code == 2
    assert message in ended.text
    assert "LOADGEN_FLEET_KEY" in ended.text
