"""The official client is the oracle, on every transport and in both eras."""

import asyncio
import hashlib
import json
from contextlib import asynccontextmanager

import httpx2
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from loadgen.reference.results import SERVER_NAME, expected_text
from tests.support.reference import STDIO_COMMAND, reference_server

ERAS = {"legacy": "2025-11-25", "auto": "2026-07-28"}
CLOCK = "reference://clock"
pytestmark = pytest.mark.filterwarnings("ignore::mcp.shared.exceptions.MCPDeprecationWarning")


@pytest.fixture(scope="module")
def sse_server():
    with reference_server("--transport", "sse", "--extras", "--slots", 2) as server:
        yield server


def stdio(*flags):
    return StdioServerParameters(command=STDIO_COMMAND[0], args=[*STDIO_COMMAND[1:], *flags])


@asynccontextmanager
async def https(server):
    headers = {"Authorization": f"Bearer {server.token}"}
    async with (
        httpx2.AsyncClient(verify=server.trust(), headers=headers, timeout=60, trust_env=False) as http,
        streamable_http_client(server.url, http_client=http) as streams,
    ):
        yield streams


async def text(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result
    return result.content[0].text


async def stats_when(client, condition):
    async with asyncio.timeout(60):
        while not condition(stats := json.loads(await text(client, "stats"))):
            await asyncio.sleep(0.01)
    return stats


async def check_load_tools(client):
    calls = [("echo_bytes", {"size": 0}), ("echo_bytes", {"size": 70_000}), ("cpu_work", {"iterations": 12_001})]
    for tool, arguments in [*calls, ("delayed_result", {})]:
        assert await text(client, tool, **arguments) == expected_text(tool, arguments)
    for arguments in [{"size": -1}, {"size": 2**22 + 1}, {"size": "1"}, {"size": True}, {"size": 1.5}, {"sise": 1}]:
        assert (await client.call_tool("echo_bytes", arguments)).is_error
        assert expected_text("echo_bytes", arguments) is None


async def check_progress(client):
    seen = []

    async def note(progress, total, message):
        seen.append(progress)

    await client.call_tool("stream_progress", {"count": 3, "interval_ms": 1}, progress_callback=note)
    await client.call_tool("delayed_result", {"ms": 20}, progress_callback=note)
    await stats_when(client, lambda _: len(seen) == 5)
    assert seen == [1, 2, 3, 0, 11]


async def check_slots_and_cancelling(client):
    before = (await stats_when(client, bool))["tools"]["delayed_result"]["cancelled"]
    calls = [asyncio.create_task(text(client, "delayed_result", ms=60_000)) for _ in range(3)]
    await stats_when(client, lambda stats: (stats["running"], stats["queued"]) == (2, 1))
    for call in calls:
        call.cancel()
    stats = await stats_when(client, lambda stats: stats["running"] + stats["queued"] == 0)
    assert stats["tools"]["delayed_result"]["cancelled"] == before + 3
    assert stats["peak_overlap"] == 2
    await asyncio.gather(*(text(client, "shared_state", ms=10) for _ in range(3)))
    assert (await stats_when(client, bool))["tools"]["shared_state"]["peak_overlap"] == 1


async def check_content(client):
    assert [each.uri for each in (await client.list_resources()).resources] == ["reference://about", CLOCK]
    [template] = (await client.list_resource_templates()).resource_templates
    assert (await client.read_resource(template.uri_template.format(size=3))).contents[0].text == "123"
    assert (await client.get_prompt("greet", {"name": "you"})).messages[0].content.text == "Say hello to you."
    completed = await client.complete(types.PromptReference(name="greet"), {"name": "name", "value": "te"})
    assert completed.completion.values == ["team", "tester"]


async def check_clock(client, updated):
    before = int((await client.read_resource(CLOCK)).contents[0].text)
    if client.protocol_version == ERAS["legacy"]:
        await client.subscribe_resource(CLOCK)
        await updated.wait()
        await client.unsubscribe_resource(CLOCK)
    else:
        async with client.listen(resource_subscriptions=[CLOCK]) as events:
            assert (await anext(aiter(events))).uri == CLOCK
    assert int((await client.read_resource(CLOCK)).contents[0].text) > before


@pytest.mark.parametrize("mode", ERAS)
@pytest.mark.parametrize("transport", ["https", "sse", "stdio"])
def test_every_feature_works(transport, mode, guarded_server, sse_server):
    async def use():
        updated = asyncio.Event()

        async def on_message(message):
            if isinstance(message, types.ResourceUpdatedNotification):
                updated.set()

        async def answer(context, params):
            return types.ElicitResult(action="accept", content={"answer": "42"})

        target = {
            "https": https(guarded_server),
            "sse": sse_client(sse_server.url),
            "stdio": stdio("--extras", "--slots", "2"),
        }[transport]
        async with Client(target, mode=mode, message_handler=on_message, elicitation_callback=answer) as client:
            assert (client.protocol_version, client.server_info.name) == (ERAS[mode], SERVER_NAME)
            await check_load_tools(client)
            await check_progress(client)
            await check_slots_and_cancelling(client)
            await check_content(client)
            await check_clock(client, updated)
            assert await text(client, "ask") == "answer: 42"

    asyncio.run(use())


def test_a_plain_stateless_json_server_lists_only_the_load_tools():
    async def use(url, mode):
        async with Client(url, mode=mode) as client:
            listed = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
            assert listed == {"echo_bytes": True, "cpu_work": True, "delayed_result": True}
            assert len(await text(client, "echo_bytes", size=2**22)) == 2**22
            assert await text(client, "cpu_work", iterations=1) == hashlib.sha256(bytes(32)).hexdigest()

    with reference_server("--json", "--stateless") as server:
        for mode in ERAS:
            asyncio.run(use(server.url, mode))
        counts = server.stats()["tools"]["echo_bytes"]
        assert (counts["started"], counts["finished"]) == (2, 2)


def test_a_key_prevents_a_second_commit_after_a_reply_is_lost(tmp_path):
    async def use():
        target = stdio("--extras", "--journal", str(tmp_path / "journal"))
        async with Client(target) as first, Client(target) as second:
            lost = asyncio.create_task(text(first, "commit", value="a", idempotency_key="k", reply_delay_ms=60_000))
            await stats_when(first, lambda stats: stats["running"])
            lost.cancel()
            again = await text(second, "commit", value="a", idempotency_key="k")
            assert json.loads(again) == {"sequence": 1, "duplicate": True}
            assert (await second.call_tool("commit", {"value": "b", "idempotency_key": "k"})).is_error
            await text(second, "commit", value="a")
            assert json.loads(await text(first, "commits"))["count"] == 2

    asyncio.run(use())
