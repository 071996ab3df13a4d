"""Running tool calls through the slots, and counting them."""

import asyncio
import json
import os
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from time import monotonic
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from loadgen.reference.journal import Journal
from loadgen.reference.slots import Slots
from loadgen.reference.tools import EXTRA_TOOLS, LOAD_TOOLS, Tool, ToolRequest

MAX_CALLS_IN_FLIGHT = 20_000
DRAIN_S = 5
_DRAIN_POLL_S = 0.01

_STATS = types.Tool(
    name="stats",
    description="The server's own counts of calls, as JSON. Takes no slot and is not counted.",
    input_schema={"type": "object", "properties": {}},
    annotations=types.ToolAnnotations(read_only_hint=True, open_world_hint=False),
)


@dataclass(slots=True)
class Overlap:
    running: int = 0
    peak_overlap: int = 0

    def __enter__(self) -> None:
        self.running += 1
        self.peak_overlap = max(self.peak_overlap, self.running)

    def __exit__(self, *_: object) -> None:
        self.running -= 1


@dataclass(slots=True)
class ToolStats(Overlap):
    """A call is started on arrival, and ends as finished or cancelled. Failed calls are among the finished."""

    started: int = 0
    finished: int = 0
    cancelled: int = 0
    failed: int = 0


class Calls:
    def __init__(self, slots: int | None, extras: bool, journal: Journal) -> None:
        self._tools = LOAD_TOOLS | EXTRA_TOOLS if extras else LOAD_TOOLS
        self._listed = [tool.listing(name) for name, tool in self._tools.items()] + ([_STATS] if extras else [])
        self.schemas = {tool.name: tool.input_schema for tool in self._listed}
        self._slots = Slots(slots or MAX_CALLS_IN_FLIGHT)
        self._lock = Slots(1)
        self._journal = journal
        self._counts = {name: ToolStats() for name in self._tools}
        self._overlap = Overlap()
        self._in_flight = 0

    async def list_tools(self, context: ServerRequestContext[Any], params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._listed)

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        if params.name == _STATS.name:
            return _text_result(self._stats())
        if params.name not in self._tools:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name[:128]}")
        counts = self._counts[params.name]
        counts.started += 1
        self._in_flight += 1
        try:
            reply = await self._run(self._tools[params.name], context, params)
        except asyncio.CancelledError:
            counts.cancelled += 1
            raise
        except Exception as error:
            counts.finished += 1
            counts.failed += 1
            if isinstance(error, ValueError):
                return _text_result(str(error), is_error=True)
            raise
        finally:
            self._in_flight -= 1
        counts.finished += 1
        return _text_result(reply) if isinstance(reply, str) else reply

    async def drain(self, limit_s: float) -> None:
        """Wait until two polls in a row find no call: the pause between them lets the last reply be written."""
        deadline_s = monotonic() + limit_s
        idle_polls = 0
        while idle_polls < 2 and monotonic() < deadline_s:
            await asyncio.sleep(_DRAIN_POLL_S)
            idle_polls = 0 if self._in_flight else idle_polls + 1

    async def _run(
        self, tool: Tool, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> str | types.InputRequiredResult:
        values = tool.read(params.arguments or {})
        if self._in_flight > MAX_CALLS_IN_FLIGHT:
            raise ValueError(f"the server is full: {MAX_CALLS_IN_FLIGHT} calls are in flight")
        async with self._lock.lease() if tool.one_at_a_time else nullcontext(), self._slots.lease() as lease:
            with self._overlap, self._counts[params.name]:
                return await tool.run(ToolRequest(context, params, lease, self._journal), *values)

    def _stats(self) -> str:
        tools = {name: asdict(counts) for name, counts in self._counts.items()}
        queued = self._in_flight - self._overlap.running
        return json.dumps({"pid": os.getpid(), **asdict(self._overlap), "queued": queued, "tools": tools})


def _text_result(text: str, is_error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)
