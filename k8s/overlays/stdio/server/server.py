"""An example to replace with your own server. It answers one call at a time, in 20 ms."""

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("example", log_level="WARNING")
database = anyio.Lock()


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def look_up(key: str) -> str:
    async with database:
        await anyio.sleep(0.02)
    return f"found {key}"


if __name__ == "__main__":
    server.run()
