"""One small server on any of three Python frameworks: frameworks.py sdk2|sdk1|fastmcp stdio|http

Over HTTP it prints two URLs: for Streamable HTTP, and for legacy SSE.
"""

import asyncio
import socket
import sys

import uvicorn

framework, transport = sys.argv[1:]
if framework == "sdk2":
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server
elif framework == "sdk1":
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
else:
    from fastmcp import Context
    from fastmcp import FastMCP as Server

server = Server(framework) if framework == "fastmcp" else Server(framework, log_level="ERROR")


@server.tool()
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b


@server.resource("notes://{topic}")
def note(topic: str) -> str:
    return f"About {topic}\u2028é"


@server.prompt()
def greet(name: str) -> str:
    return f"Hello, {name}"


def http_app(transport):
    if framework == "fastmcp":
        return server.http_app(transport=transport)
    return server.sse_app() if transport == "sse" else server.streamable_http_app()


async def serve(transport, path):
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}{path}", flush=True)
    config = uvicorn.Config(http_app(transport), log_level="error", timeout_graceful_shutdown=1)
    await uvicorn.Server(config).serve([listener])


async def serve_both():
    await asyncio.gather(serve("http", "/mcp"), serve("sse", "/sse"))


if transport == "stdio":
    server.run()
else:
    asyncio.run(serve_both())
