"""What the user can supply for the probes that need more than a target."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.request import Check, Json, Request
from loadgen.reference.results import SERVER_NAME
from loadgen.workload.results.default_checks import default_test, output_schema


class Use(NamedTuple):
    """A tool with its arguments."""

    tool: str
    arguments: Json
    check: Check | None = None

    @property
    def params(self) -> Json:
        return {"name": self.tool, "arguments": self.arguments}

    def request(self, *, progress: bool = False) -> Request:
        return Request("tools/call", self.params, check=self.check, progress=progress)


class Gauge(NamedTuple):
    """A tool that reports a number, and the path to it in the result; "$" where the result is the number."""

    use: Use
    path: str


@dataclass(frozen=True, repr=False)
class Aids:
    """There is no repr, since it holds tokens."""

    named_workload: bool = False
    """The plan's tool was named for probing, so it is called even if it is not marked read-only."""
    slow: Use | None = None
    long: Use | None = None
    """To interrupt. Where it is not given, the slow tool is."""
    streaming: Use | None = None
    stateful: Use | None = None
    write: Use | None = None
    key_argument: str = "idempotency_key"
    effects: Gauge | None = None
    running: Gauge | None = None
    other_user_token: str | None = None
    other_audience_token: str | None = None
    idle_s: float | None = None
    server_pid: int | None = None
    """Of an HTTP server that was started to be probed, and may be stopped."""

    @property
    def uses(self) -> list[Use]:
        gauges = [gauge.use for gauge in (self.effects, self.running) if gauge]
        return [use for use in (self.slow, self.long, self.streaming, self.stateful, self.write, *gauges) if use]


def with_result_checks(aids: Aids, catalog: Catalog) -> Aids:
    """So that a tool which answers with error text fails here as it does under load."""
    uses: dict[str, Any] = {}
    for name, use in vars(aids).items():
        if isinstance(use, Use):
            test = default_test("tools/call", output_schema(catalog.tool(use.tool)), guess=True)
            uses[name] = use._replace(check=partial(test, use.params) if test else None)
    return replace(aids, **uses)


def with_reference_tools(aids: Aids, catalog: Catalog, *, ours: bool) -> Aids:
    """Any server can take the reference server's name, so its tools must still be marked read-only."""
    if catalog.server.get("name") != SERVER_NAME:
        return aids

    def offered(tool: str, **arguments: int) -> Use | None:
        return Use(tool, arguments) if hinted(catalog.tool(tool) or {}, "readOnlyHint") else None

    if not aids.slow:
        aids = replace(aids, slow=offered("delayed_result", ms=400), long=offered("delayed_result", ms=1200))
        if stats := offered("stats"):
            aids = replace(aids, running=aids.running or Gauge(stats, "tools.delayed_result.running"))
    if ours and not aids.write and catalog.tool("commit"):
        aids = replace(aids, write=Use("commit", {"value": "probe", "reply_delay_ms": 500}))
    if aids.write and aids.write.tool == "commit" and (commits := offered("commits")):
        aids = replace(aids, effects=aids.effects or Gauge(commits, "count"))
    streaming = offered("stream_progress", count=6, interval_ms=100) or offered("delayed_result", ms=600)
    return replace(
        aids, streaming=aids.streaming or streaming, stateful=aids.stateful or offered("shared_state", ms=150)
    )
