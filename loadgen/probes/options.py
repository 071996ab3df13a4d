"""The tools and tokens that some probes need beside a target."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.request import Check, Json, Request
from loadgen.reference.results import SERVER_NAME
from loadgen.workload.results.default_checks import default_test, output_schema


class ToolCall(NamedTuple):
    """A tool with its arguments."""

    tool: str
    arguments: Json
    check: Check | None = None

    @property
    def params(self) -> Json:
        return {"name": self.tool, "arguments": self.arguments}

    def request(self, *, progress: bool = False) -> Request:
        return Request("tools/call", self.params, check=self.check, progress=progress)


class CountingTool(NamedTuple):
    """A tool that reports a number, and the path to it in the result; "$" where the result is the number."""

    call: ToolCall
    path: str


@dataclass(frozen=True, repr=False)
class ProbeOptions:
    """There is no repr, since it holds tokens."""

    named_workload: bool = False
    """The plan's tool was named for probing, so it is called even if it is not marked read-only."""
    slow: ToolCall | None = None
    long: ToolCall | None = None
    """The call to interrupt. The default is the slow one."""
    streaming: ToolCall | None = None
    stateful: ToolCall | None = None
    write: ToolCall | None = None
    key_argument: str = "idempotency_key"
    effects: CountingTool | None = None
    running: CountingTool | None = None
    other_user_token: str | None = None
    other_audience_token: str | None = None
    idle_s: float | None = None
    server_pid: int | None = None
    """The pid of an HTTP server that was started to be probed, and may be stopped."""

    @property
    def calls(self) -> list[ToolCall]:
        counters = [counter.call for counter in (self.effects, self.running) if counter]
        return [call for call in (self.slow, self.long, self.streaming, self.stateful, self.write, *counters) if call]


def with_result_checks(options: ProbeOptions, catalog: Catalog) -> ProbeOptions:
    """So that a tool which answers with error text fails here as it does under load."""
    calls: dict[str, Any] = {}
    for name, call in vars(options).items():
        if isinstance(call, ToolCall):
            test = default_test("tools/call", output_schema(catalog.tool(call.tool)), guess=True)
            calls[name] = call._replace(check=partial(test, call.params) if test else None)
    return replace(options, **calls)


def with_reference_tools(options: ProbeOptions, catalog: Catalog, *, ours: bool) -> ProbeOptions:
    """Any server can take the reference server's name, so its tools must still be marked read-only."""
    if catalog.server.get("name") != SERVER_NAME:
        return options

    def offered(tool: str, **arguments: int) -> ToolCall | None:
        return ToolCall(tool, arguments) if hinted(catalog.tool(tool) or {}, "readOnlyHint") else None

    if not options.slow:
        options = replace(options, slow=offered("delayed_result", ms=400), long=offered("delayed_result", ms=1200))
        if stats := offered("stats"):
            options = replace(options, running=options.running or CountingTool(stats, "tools.delayed_result.running"))
    if ours and not options.write and catalog.tool("commit"):
        options = replace(options, write=ToolCall("commit", {"value": "probe", "reply_delay_ms": 500}))
    if options.write and options.write.tool == "commit" and (commits := offered("commits")):
        options = replace(options, effects=options.effects or CountingTool(commits, "count"))
    streaming = offered("stream_progress", count=6, interval_ms=100) or offered("delayed_result", ms=600)
    stateful = offered("shared_state", ms=150)
    return replace(options, streaming=options.streaming or streaming, stateful=options.stateful or stateful)
