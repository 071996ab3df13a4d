"""The resources and the prompt."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from mcp.shared.exceptions import MCPError

from loadgen.reference import results
from loadgen.reference.tools import TextArgument

Context = ServerRequestContext[Any]

ABOUT_URI = "reference://about"
CLOCK_URI = "reference://clock"
BYTES_TEMPLATE = "reference://bytes/{size}"
TICK_MS = 250
_PROMPT = "greet"
_COMPLETIONS = {
    (_PROMPT, "name"): ["team", "tester", "world"],
    (BYTES_TEMPLATE, "size"): ["0", "1024", "65536"],
}


async def list_resources(context: Context, params: object) -> types.ListResourcesResult:
    described = [
        ("about", ABOUT_URI, "The server's name."),
        ("clock", CLOCK_URI, f"Unix time in milliseconds, as of the last tick. It ticks every {TICK_MS} ms."),
    ]
    return types.ListResourcesResult(
        resources=[
            types.Resource(name=name, uri=uri, description=description, mime_type="text/plain")
            for name, uri, description in described
        ]
    )


async def list_templates(context: Context, params: object) -> types.ListResourceTemplatesResult:
    template = types.ResourceTemplate(
        name="bytes", uri_template=BYTES_TEMPLATE, description="The text that echo_bytes gives.", mime_type="text/plain"
    )
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(context: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
    contents = types.TextResourceContents(uri=params.uri, mime_type="text/plain", text=_resource_text(params.uri))
    return types.ReadResourceResult(contents=[contents])


def _resource_text(uri: str) -> str:
    if uri == ABOUT_URI:
        return results.SERVER_NAME
    if uri == CLOCK_URI:
        return str(int(time.time() * 1000) // TICK_MS * TICK_MS)
    sized = re.fullmatch(r"reference://bytes/([0-9]{1,7})", uri)
    if sized and int(sized[1]) <= results.SIZE.maximum:
        return results.pattern_text(int(sized[1]))
    raise MCPError(types.INVALID_PARAMS, f"Unknown resource: {uri[:128]}")


async def list_prompts(context: Context, params: object) -> types.ListPromptsResult:
    name = types.PromptArgument(name="name", description="Whom to greet.", required=True)
    return types.ListPromptsResult(prompts=[types.Prompt(name=_PROMPT, description="A greeting.", arguments=[name])])


async def get_prompt(context: Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
    if params.name != _PROMPT:
        raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {params.name[:128]}")
    try:
        name = TextArgument("name", required=True).read(params.arguments or {})
    except ValueError as error:
        raise MCPError(types.INVALID_PARAMS, str(error)) from error
    message = types.PromptMessage(role="user", content=types.TextContent(text=f"Say hello to {name}."))
    return types.GetPromptResult(messages=[message])


async def complete(context: Context, params: types.CompleteRequestParams) -> types.CompleteResult:
    owner = params.ref.name if isinstance(params.ref, types.PromptReference) else params.ref.uri
    choices = _COMPLETIONS.get((owner, params.argument.name), [])
    values = [choice for choice in choices if choice.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))


class Clock:
    """Tells subscribers of each tick. No timer runs before the first of them comes."""

    def __init__(self) -> None:
        self._bus = InMemorySubscriptionBus()
        self._listeners = ListenHandler(self._bus)
        self._publisher: asyncio.Task[None] | None = None

    async def listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        if self._publisher is None:
            self._publisher = asyncio.create_task(_each_tick(partial(self._bus.publish, ResourceUpdated(CLOCK_URI))))
        return await self._listeners(context, params)

    def end_streams(self) -> None:
        self._listeners.close()

    async def subscribe(self, context: Context, params: types.SubscribeRequestParams) -> types.EmptyResult:
        _resource_text(params.uri)
        # The SDK gives a low-level handler no public way to learn that its session has ended.
        connection = context.session._connection
        if params.uri == CLOCK_URI:
            if CLOCK_URI not in connection.state:
                connection.exit_stack.callback(_stop_ticking, connection.state)
            _stop_ticking(connection.state)
            notify = partial(connection.send_resource_updated, CLOCK_URI)
            connection.state[CLOCK_URI] = asyncio.create_task(_each_tick(notify))
        return types.EmptyResult()

    async def unsubscribe(self, context: Context, params: types.UnsubscribeRequestParams) -> types.EmptyResult:
        if params.uri == CLOCK_URI:
            _stop_ticking(context.session._connection.state)
        return types.EmptyResult()


def _stop_ticking(state: dict[str, Any]) -> None:
    if CLOCK_URI in state:
        state[CLOCK_URI].cancel()


async def _each_tick(notify: Callable[[], Awaitable[None]]) -> None:
    while True:
        # The extra millisecond keeps an early timer from announcing a tick that a read would not yet show.
        await asyncio.sleep((TICK_MS - time.time() * 1000 % TICK_MS + 1) / 1000)
        await notify()
