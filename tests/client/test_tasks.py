"""The tasks extension is declared only by calls that ask for it, and a task is not kept waiting for a poll."""

import pytest

from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.support.outside import installed
from tests.support.process import url_server
from tests.support.runs import ROOT

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
FASTMCP_INTERVAL_S = 5


def test_only_calls_that_ask_declare_tasks_and_one_that_is_complete_when_created_is_ok(features):
    servers = {client: features("era=new,instant") for client in CLIENTS}
    calls = ["echo", {"tool": "task", "task": True}, {"tool": "failing_task", "task": True}, "task"]
    found = run_cases({client: case(server.target | {"client": client}, *calls) for client, server in servers.items()})
    for client, server in servers.items():
        assert kinds(found[client]) == ["ok", "ok", "task_failed", "malformed"]
        assert found[client]["calls"][2]["detail"] == "-32603 It broke"
        declaring = [each["method"] for each in server.received() if each["params"]["_meta"][CAPABILITIES]]
        assert declaring == ["tools/call", "tasks/get"] * 2
        assert found[client]["counts"]["task_polls"] == 2


@pytest.mark.parametrize("client", CLIENTS)
def test_fastmcp_runs_a_task_only_when_asked_and_a_quick_one_takes_no_whole_interval(client, fastmcp):
    plain, task, refused, required = fastmcp[client]["calls"]
    assert kinds(fastmcp[client]) == ["ok", "ok", "http_400", "ok"]
    assert [each["result"]["content"][0]["text"] for each in (plain, task, required)] == ["plain", "task", "task"]
    assert refused["requires_task"]
    assert task["seconds"] < FASTMCP_INTERVAL_S
    assert fastmcp[client]["phases"]["task"] == fastmcp[client]["phases"]["task_poll_wait"] == 2


@pytest.fixture(scope="module")
def fastmcp():
    command = [str(installed("fastmcp-tasks/bin/python")), str(ROOT / "tests" / "servers" / "frameworks_tasks.py")]
    calls = ["optional", {"tool": "optional", "task": True}, "required", {"tool": "required", "task": True}]
    with url_server(command, env={"FASTMCP_CHECK_FOR_UPDATES": "off"}) as (_, url):
        return run_cases({client: case({"url": url, "client": client}, *calls) for client in CLIENTS})
