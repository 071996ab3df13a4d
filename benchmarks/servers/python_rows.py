"""A tool that waits 5 ms and returns 50 rows, so that the framework's CPU is the limit: python_rows.py sdk|fastmcp"""

import asyncio
import socket
import sys
from importlib import import_module

import uvicorn


async def rows() -> list[dict[str, int | str]]:
    await asyncio.sleep(0.005)
    return [{"id": number, "name": f"row {number}"} for number in range(50)]


if __name__ == "__main__":
    is_sdk = sys.argv[1] == "sdk"
    if is_sdk:
        server = import_module("mcp.server.mcpserver").MCPServer("rows", log_level="ERROR")
    else:
        server = import_module("fastmcp").FastMCP("rows")
    server.tool()(rows)
    app = server.streamable_http_app() if is_sdk else server.http_app()
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    # asyncio turns off Nagle's algorithm only on sockets that it made itself.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=1)).run([listener])
