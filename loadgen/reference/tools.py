"""The tools: what each takes and what it does."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import mcp_types as types
import msgspec
from mcp.server.context import ServerRequestContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from loadgen.reference import results
from loadgen.reference.journal import Journal
from loadgen.reference.results import IntArgument
from loadgen.reference.slots import SlotLease

MAX_TEXT_CHARS = 256
_LISTED_COMMITS = 1000
_PROGRESS_EVERY_MS = 100
_HASHES_BETWEEN_YIELDS = 5000


@dataclass(frozen=True)
class TextArgument:
    """A short string argument."""

    name: str
    required: bool = False
    schema = {"type": "string", "maxLength": MAX_TEXT_CHARS}  # noqa: RUF012 - never changed

    def read(self, arguments: Mapping[str, Any]) -> str | None:
        if self.name not in arguments and not self.required:
            return None
        value = arguments.get(self.name)
        if not isinstance(value, str) or len(value) > MAX_TEXT_CHARS:
            raise ValueError(f"{self.name} must be a string of at most {MAX_TEXT_CHARS} characters")
        return value


class ToolRequest(NamedTuple):
    context: ServerRequestContext[Any]
    params: types.CallToolRequestParams
    lease: SlotLease
    journal: Journal


@dataclass(frozen=True)
class Tool:
    """`run` takes the call, then the parameters in order. It refuses by raising ValueError."""

    run: Callable[..., Awaitable[str | types.InputRequiredResult]]
    description: str
    parameters: tuple[IntArgument | TextArgument, ...] = ()
    read_only: bool = True
    one_at_a_time: bool = False

    def read(self, arguments: Mapping[str, Any]) -> list[int | str | None]:
        names = [parameter.name for parameter in self.parameters]
        if any(name not in names for name in arguments):
            raise ValueError(f"unknown argument; this tool takes: {', '.join(names) or 'none'}")
        return [parameter.read(arguments) for parameter in self.parameters]

    def listing(self, name: str) -> types.Tool:
        schema = {
            "type": "object",
            "properties": {parameter.name: parameter.schema for parameter in self.parameters},
            "required": [each.name for each in self.parameters if isinstance(each, TextArgument) and each.required],
            "additionalProperties": False,
        }
        hints = types.ToolAnnotations(read_only_hint=self.read_only, destructive_hint=False, open_world_hint=False)
        return types.Tool(name=name, description=self.description, input_schema=schema, annotations=hints)


async def _echo_bytes(call: ToolRequest, size: int) -> str:
    return results.pattern_text(size)


async def _cpu_work(call: ToolRequest, iterations: int) -> str:
    digest = results.FIRST_DIGEST
    while iterations > _HASHES_BETWEEN_YIELDS:
        digest = results.rehash(digest, _HASHES_BETWEEN_YIELDS)
        iterations -= _HASHES_BETWEEN_YIELDS
        await asyncio.sleep(0)  # Lets a cancellation in.
    return results.rehash(digest, iterations).hex()


async def _delayed_result(call: ToolRequest, ms: int) -> str:
    if (call.context.meta or {}).get("progress_token") is not None:
        for waited_ms in range(0, ms or 1, min(_PROGRESS_EVERY_MS, ms // 2 + 1)):
            await call.lease.wait_until(waited_ms)
            await call.context.session.report_progress(waited_ms, ms)
    await call.lease.end_at(ms)
    return results.delay_text(ms)


async def _stream_progress(call: ToolRequest, count: int, interval_ms: int) -> str:
    for number in range(1, count + 1):
        await call.context.session.report_progress(number, count, f"event {number}")
        await call.lease.wait_until(number * interval_ms)
    return f"sent {count} events"


async def _shared_state(call: ToolRequest, ms: int) -> str:
    await call.lease.end_at(ms)
    return f"held the lock for {ms} ms"


async def _commit(call: ToolRequest, value: str, idempotency_key: str | None, reply_delay_ms: int) -> str:
    commit, duplicate = call.journal.commit(value, idempotency_key)
    await call.lease.wait_until(reply_delay_ms)
    return json.dumps({"sequence": commit.sequence, "duplicate": duplicate})


async def _commits(call: ToolRequest) -> str:
    commits = call.journal.commits()
    return msgspec.json.encode({"count": len(commits), "commits": commits[-_LISTED_COMMITS:]}).decode()


_QUESTION = types.ElicitRequestFormParams(
    message="What is your answer?",
    requested_schema={
        "type": "object",
        "properties": {"answer": {"type": "string", "default": "yes", "maxLength": MAX_TEXT_CHARS}},
        "required": ["answer"],
    },
)


async def _ask(call: ToolRequest) -> str | types.InputRequiredResult:
    context = call.context
    if not context.session.check_client_capability(types.ClientCapabilities(elicitation=types.ElicitationCapability())):
        raise ValueError("ask needs a client that declares the elicitation capability")
    reply: object
    if context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
        reply = await context.session.elicit_form(_QUESTION.message, _QUESTION.requested_schema, context.request_id)
    else:
        reply = (call.params.input_responses or {}).get("question")
    if not isinstance(reply, types.ElicitResult):
        return types.InputRequiredResult(input_requests={"question": types.ElicitRequest(params=_QUESTION)})
    if reply.action != "accept":
        return f"no answer: {reply.action}"
    return f"answer: {TextArgument('answer', required=True).read(reply.content or {})}"


LOAD_TOOLS = {
    "echo_bytes": Tool(_echo_bytes, "Return `size` ASCII bytes in a known pattern.", (results.SIZE,)),
    "cpu_work": Tool(_cpu_work, "Apply SHA-256 `iterations` times and return the digest.", (results.ITERATIONS,)),
    "delayed_result": Tool(_delayed_result, "Hold a slot for `ms` milliseconds, then reply.", (results.DELAY_MS,)),
}

EXTRA_TOOLS = {
    "stream_progress": Tool(
        _stream_progress,
        "Send `count` numbered progress events, waiting `interval_ms` after each.",
        (IntArgument("count", 5, 0, 1000), IntArgument("interval_ms", 20, 0, 60_000)),
    ),
    "shared_state": Tool(
        _shared_state, "Hold the server's one lock for `ms` milliseconds.", (results.DELAY_MS,), one_at_a_time=True
    ),
    "commit": Tool(
        _commit,
        "Record `value`, then wait `reply_delay_ms` before replying. A repeated `idempotency_key` records nothing.",
        (
            TextArgument("value", required=True),
            TextArgument("idempotency_key"),
            IntArgument("reply_delay_ms", 0, 0, 60_000),
        ),
        read_only=False,
    ),
    "commits": Tool(_commits, f"Count the commits and list the last {_LISTED_COMMITS}."),
    "ask": Tool(_ask, "Put one question to the client by elicitation, and return the answer."),
}
