"""The official SDK alone, on plain asyncio: what `client: sdk` is measured against.

    bare_sdk.py CONCURRENCY SECONDS (URL | -- COMMAND...)

It calls the tool `echo` in a closed loop. Each loop has its own session over HTTP; over stdio they share one child.
"""

import asyncio
import sys
import time

from mcp import Client, StdioServerParameters


async def call_until(client: Client, end: float) -> int:
    calls = 0
    while time.monotonic() < end:
        result = await client.call_tool("echo", {"size": 16})
        if result.is_error:
            raise RuntimeError(f"echo failed: {result.content}")
        calls += 1
    return calls


async def share_session(server: str | StdioServerParameters, loops: int, seconds: float) -> int:
    async with Client(server) as client:
        end = time.monotonic() + seconds
        return sum(await asyncio.gather(*(call_until(client, end) for _ in range(loops))))


async def load(concurrency: int, seconds: float, target: list[str]) -> int:
    if target[0] == "--":
        return await share_session(StdioServerParameters(command=target[1], args=target[2:]), concurrency, seconds)
    return sum(await asyncio.gather(*(share_session(target[0], 1, seconds) for _ in range(concurrency))))


def main() -> None:
    match sys.argv[1:]:
        case [concurrency, seconds, *target] if concurrency.isdecimal() and target and target != ["--"]:
            print(f"{asyncio.run(load(int(concurrency), float(seconds), target))} calls")
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
