"""FastMCP with its tasks extension. Each tool takes 20 ms, and says whether it ran as a task."""

import asyncio
import socket

import uvicorn
from fastmcp import Context, FastMCP
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension

server = FastMCP("tasks")
server.add_extension(TasksExtension())


async def work(context: Context) -> str:
    await asyncio.sleep(0.02)
    return "task" if context.is_background_task else "plain"


for mode in ("optional", "required"):
    server.tool(work, name=mode, task=TaskConfig(mode=mode), annotations={"readOnlyHint": True})

listener = socket.create_server(("127.0.0.1", 0))
print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
uvicorn.Server(uvicorn.Config(server.http_app(), log_level="error", timeout_graceful_shutdown=1)).run([listener])
