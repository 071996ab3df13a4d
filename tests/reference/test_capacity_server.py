import asyncio
import time

import httpx
import pytest
from mcp import Client, StdioServerParameters

from tests.servers import capacity
from tests.support.capacity import CAPACITY_STDIO, capacity_server, counted_calls

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "work"}}


async def call_each_tool(target):
    async with Client(target) as client:
        tools = (await client.list_tools()).tools
        return {tool.name: (await client.call_tool(tool.name)).is_error for tool in tools}


def test_the_sdk_client_can_use_it_over_http_and_its_calls_are_counted():
    with capacity_server("--tool", "a:1", "--tool", "b:2") as server:
        assert asyncio.run(call_each_tool(server.url)) == {"a": False, "b": False}
        assert server.calls() == 2
    assert server.calls() == 2


def test_the_sdk_client_can_use_it_over_stdio(tmp_path):
    arguments = [*CAPACITY_STDIO[1:], "--errors", "1", "--count-file", str(tmp_path / "calls")]
    target = StdioServerParameters(command=CAPACITY_STDIO[0], args=arguments)
    assert asyncio.run(call_each_tool(target)) == {"work": True}
    assert counted_calls(tmp_path / "calls") == 1


def test_it_limits_stalls_and_crashes_on_request():
    flags = ["--limit", 0.001, "--burst", 2, "--stall-for", 0.2, "--exit-after-calls", 3]
    with capacity_server(*flags) as server, httpx.Client(trust_env=False, timeout=60) as client:
        began_s = time.monotonic()
        replies = [client.post(server.url, json=CALL) for _ in range(3)]
        assert time.monotonic() - began_s >= 0.2
        assert [reply.status_code for reply in replies] == [200, 200, 429]
        assert int(replies[2].headers["Retry-After"]) > 900
        with pytest.raises(httpx.TransportError):
            client.post(server.url, json=CALL)
        assert server.process.wait(60) == 1


@pytest.mark.parametrize(
    ("flags", "cancelled", "served"),
    [
        ([], 0, range(200)),
        ([], 500, [0, 1, *range(502, 700)]),
        (["--stall-at", "0.505", "--stall-for", "0.25"], 0, range(150)),
        (["--collapse"], 0, range(4)),
    ],
)
def test_a_timer_one_second_late_costs_no_capacity(monkeypatch, flags, cancelled, served):
    async def serve():
        options = capacity.parse_options(["--slots", "2", *flags])
        finished = []
        queue = capacity.Queue(options, lambda call: finished.append(call.key))
        queue.stall_s = options.stall_at or queue.stall_s
        calls = [capacity.Call(None, number, 0.01) for number in range(1000)]
        monkeypatch.setattr(capacity, "monotonic", lambda: 0)
        for call in calls:
            queue.add(call)
        for call in calls[2 : 2 + cancelled]:
            queue.remove(call)
        monkeypatch.setattr(capacity, "monotonic", lambda: 1.001)
        queue.catch_up()
        return sorted(finished)

    assert asyncio.run(serve()) == list(served)
