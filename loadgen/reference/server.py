"""The MCP handlers, which all transports share."""

from typing import Any

from mcp.server.lowlevel import Server

from loadgen import __version__
from loadgen.reference import content
from loadgen.reference.calls import Calls
from loadgen.reference.results import SERVER_NAME


class ReferenceServer:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._clock = content.Clock()
        self.sdk: Server[Any] = Server(
            SERVER_NAME,
            version=__version__,
            get_tool_input_schema=calls.schemas.get,
            on_list_tools=calls.list_tools,
            on_call_tool=calls.call_tool,
            on_list_resources=content.list_resources,
            on_list_resource_templates=content.list_templates,
            on_read_resource=content.read_resource,
            on_subscribe_resource=self._clock.subscribe,
            on_unsubscribe_resource=self._clock.unsubscribe,
            on_subscriptions_listen=self._clock.listen,
            on_list_prompts=content.list_prompts,
            on_get_prompt=content.get_prompt,
            on_completion=content.complete,
        )
        # The SDK's default middleware opens a tracing span for every message.
        self.sdk.middleware.clear()

    async def drain(self, limit_s: float) -> None:
        self._clock.end_streams()
        await self._calls.drain(limit_s)
