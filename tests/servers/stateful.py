"""A cheap MCP server with a memory: buckets, quotas, warm-up, slow recovery, collapse and scale-out.

`Behaviour` decides when each call ends, from the time alone, so a simulation can run it too. Being on a timetable, it
loses no capacity to a late timer.
"""

import argparse
import asyncio
import json
import math
import os
import random
import sys
from collections import deque
from dataclasses import dataclass, fields
from heapq import heappush, heapreplace
from time import monotonic

import httptools

LIFETIME_S = 30 * 60
OVERLOADED_AFTER_S = 0.4
REFUSALS = {
    "http_429": {"error": {"code": -32000, "message": "Too many requests"}},
    "http_503": {"error": {"code": -32000, "message": "Unavailable"}},
    "jsonrpc_error": {"error": {"code": -32003, "message": "Slow down"}},
    "tool_error": {"result": {"content": [{"type": "text", "text": "Slow down"}], "isError": True}},
    "error_text": {"result": {"content": [{"type": "text", "text": "Error: over the limit, try again later"}]}},
}
DONE = {"result": {"content": [{"type": "text", "text": "done"}]}}


@dataclass
class Behaviour:
    slots: int = 4
    ms: float = 40
    spread: float = 0
    """Service times are uniform within this share of `ms`."""
    tools: int = 1
    refusal: str = "http_429"
    bucket: float = 0
    """Calls a second."""
    burst: float = 1
    quota: int = 0
    window_s: float = 60
    sliding: bool = False
    """The quota is of the last `window_s`. Otherwise windows follow each other, and the first began at random."""
    starve_every: int = 0
    """One call in so many goes to a single slot of its own, for `starve_ms`."""
    starve_ms: float = 0
    shed_ms: float = math.inf
    """A call that would wait longer is refused."""
    cold_s: float = 0
    """It is five times slower for so long from the first call."""
    degrade_s: float = 0
    """It is three times slower until so long after an overload."""
    collapse_s: float = 0
    """It refuses every call for so long after an overload."""
    scale_s: float = 0
    """Its slots double so long after it first queues."""
    wander: float = 0
    """Every 10 s its service time is drawn anew, within this share of `ms`."""
    seed: int = 0

    def __post_init__(self):
        self.random = random.Random(self.seed)
        self.free_at = [0.0] * self.slots
        self.admitted = deque()
        self.first_at = self.filled_at = self.window = None
        self.tokens, self.calls, self.side_free_at = self.burst, 0, 0.0
        self.harmed_until, self.scales_at = 0.0, math.inf
        self.phase_s = self.random.uniform(0, self.window_s)

    @property
    def names(self):
        return ["work", *(f"work_{number}" for number in range(1, self.tools))]

    def answer(self, now):
        """When the call ends, and how it is refused if it is."""
        if self.first_at is None:
            self.first_at = self.filled_at = now
        if not self.admits(now):
            return now, self.refusal
        self.calls += 1
        if self.starve_every and self.calls % self.starve_every == 0:
            self.side_free_at = max(now, self.side_free_at) + self.starve_ms / 1000
            return self.side_free_at, None
        wait_s = max(0.0, self.free_at[0] - now)
        self.scale(now, wait_s)
        if wait_s > OVERLOADED_AFTER_S and not (self.collapse_s and now < self.harmed_until):
            self.harmed_until = now + (self.collapse_s or self.degrade_s)
        if (self.collapse_s and now < self.harmed_until) or wait_s * 1000 > self.shed_ms:
            return now, self.refusal
        start = max(now, self.free_at[0])
        end = start + self.service_s(start)
        heapreplace(self.free_at, end)
        return end, None

    def admits(self, now):
        if self.bucket:
            self.tokens = min(self.burst, self.tokens + (now - self.filled_at) * self.bucket)
            self.filled_at = now
            if self.tokens < 1:
                return False
            self.tokens -= 1
        if self.quota:
            window = (now - self.first_at + self.phase_s) // self.window_s
            if window != self.window and not self.sliding:
                self.window, self.admitted = window, deque()
            while self.admitted and self.admitted[0] <= now - self.window_s:
                self.admitted.popleft()
            if len(self.admitted) >= self.quota:
                return False
            self.admitted.append(now)
        return True

    def scale(self, now, wait_s):
        if self.scale_s and wait_s > 0.05 and len(self.free_at) == self.slots:
            self.scales_at = min(self.scales_at, now + self.scale_s)
        if now >= self.scales_at:
            self.scales_at = math.inf
            for _ in range(self.slots):
                heappush(self.free_at, now)

    def service_s(self, now):
        age_s = now - self.first_at
        times = 1 + self.random.uniform(-self.spread, self.spread)
        if self.wander:
            times *= 1 + random.Random(f"{self.seed}/{age_s // 10}").uniform(-self.wander, self.wander)
        if age_s < self.cold_s:
            times *= 5
        if self.degrade_s and now < self.harmed_until:
            times *= 3
        return times * self.ms / 1000


class Server:
    def __init__(self, behaviour):
        self.behaviour = behaviour

    def handle(self, body, send):
        """`send` takes the reply, if any, and an HTTP status."""
        message = json.loads(body)
        if "id" not in message or "method" not in message:
            send(b"", 202)
            return

        def reply(outcome, status=200):
            send(json.dumps({"jsonrpc": "2.0", "id": message["id"], **outcome}).encode(), status)

        match message["method"]:
            case "tools/call":
                self.call(reply)
            case "initialize":
                about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "stateful", "version": "1"}}
                reply({"result": {"protocolVersion": "2025-11-25", **about}})
            case "tools/list":
                shape = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
                reply({"result": {"tools": [{"name": name, **shape} for name in self.behaviour.names]}})
            case "ping":
                reply({"result": {}})
            case _:
                reply({"error": {"code": -32601, "message": "Method not found"}})

    def call(self, reply):
        end, refusal = self.behaviour.answer(monotonic())
        if refusal:
            reply(REFUSALS[refusal], int(refusal[5:]) if refusal.startswith("http_") else 200)
        else:
            asyncio.get_running_loop().call_at(end, reply, DONE)


class HttpPeer(asyncio.Protocol):
    def __init__(self, server):
        self.server, self.parser, self.body = server, httptools.HttpRequestParser(self), b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        body, self.body = self.body, b""
        if self.parser.get_method() == b"POST":
            self.server.handle(body, self.send)
        else:
            self.send(b"", 405)

    def send(self, body, status):
        head = f"HTTP/1.1 {status} \r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        if not self.transport.is_closing():
            self.transport.write(head.encode() + body)


async def serve_stdio(server):
    def send(body, _status):
        if body:
            os.write(1, body + b"\n")

    reader = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    while line := await reader.readline():
        server.handle(line, send)


async def serve(server, *, stdio):
    async with asyncio.timeout(LIFETIME_S):
        if stdio:
            await serve_stdio(server)
            return
        loop = asyncio.get_running_loop()
        listener = await loop.create_server(lambda: HttpPeer(server), "127.0.0.1", 0, backlog=4096)
        print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/mcp", flush=True)
        await listener.serve_forever()


def parse(flags):
    """A behaviour, and whether to serve it on stdio."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stdio", action="store_true")
    for each in fields(Behaviour):
        kind = {"action": "store_true"} if each.type is bool else {"type": each.type, "default": each.default}
        parser.add_argument("--" + each.name.replace("_", "-"), **kind)
    options = vars(parser.parse_args(flags))
    stdio = options.pop("stdio")
    return Behaviour(**options), stdio


if __name__ == "__main__":
    behaviour, stdio = parse(sys.argv[1:])
    asyncio.run(serve(Server(behaviour), stdio=stdio))
