"""Servers of known capacity, written without sight of the search: held_out.py MODEL [--stdio] [--seed N]

Each sleeps in place of working. Ends of work are planned by arithmetic, so a late timer costs no capacity.
"""

import argparse
import asyncio
import heapq
import json
import math
import os
import random
import socket
import sys
from collections import deque
from time import monotonic
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

type Json = dict[str, Any]

LIFE_S = 1800


class RefusedError(Exception):
    def __init__(self, status: int, retry_after_s: float) -> None:
        self.status, self.retry_after_s = status, retry_after_s


class Pool:
    """Slots that take calls in order of arrival. A model changes how long a call takes, or whether it is taken."""

    slots, service_s = 1, 0.0
    tools: tuple[str, ...] = ("work",)

    def __init__(self) -> None:
        self.free_at = [0.0] * self.slots

    def input_schema(self) -> Json:
        return {"type": "object"}

    def duration_s(self, params: Json, start: float) -> float:
        return self.service_s

    def wait_s(self) -> float:
        return max(0.0, self.free_at[0] - monotonic())

    async def call(self, params: Json) -> None:
        start = monotonic() + self.wait_s()
        end = start + self.duration_s(params, start)
        heapq.heapreplace(self.free_at, end)
        await asyncio.sleep(end - monotonic())


class TwoLimits(Pool):
    """An API gateway with sliding windows of 120 a second and 2,400 a minute: 40/s."""

    slots, service_s = 20, 0.025

    def __init__(self) -> None:
        super().__init__()
        self.admitted: dict[int, deque[float]] = {1: deque(maxlen=120), 60: deque(maxlen=2400)}

    async def call(self, params: Json) -> None:
        now = monotonic()
        for window_s, times in self.admitted.items():
            if len(times) == times.maxlen and times[0] > now - window_s:
                raise RefusedError(429, times[0] + window_s - now)
        for times in self.admitted.values():
            times.append(now)
        await super().call(params)


class CpuCredits(Pool):
    """A burstable machine: 200/s while 3,000 credits last. It earns 80 a second, and without any slows to 80/s."""

    slots, service_s = 6, 0.03
    most_credits, earned_per_s = 3000.0, 80.0
    credits, counted_at = most_credits, 0.0

    def duration_s(self, params: Json, start: float) -> float:
        self.credits = min(self.most_credits, self.credits + (start - self.counted_at) * self.earned_per_s) - 1
        self.counted_at = start
        # A debt is paid off before the call ends, so no more is ever served than was earned.
        return max(self.service_s, -self.credits / self.earned_per_s)


class Priority(Pool):
    """Five slots that take any waiting 30 ms search before a 120 ms export. At seven to one: 121/s."""

    slots, tools = 5, ("search", "export")
    durations_s = (0.03, 0.12)

    def __init__(self) -> None:
        self.idle = self.slots
        self.queues: list[deque[asyncio.Future[float]]] = [deque(), deque()]

    async def call(self, params: Json) -> None:
        rank = self.tools.index(params["name"])
        if self.idle:
            self.idle -= 1
            start = monotonic()
        else:
            self.queues[rank].append(slot := asyncio.get_running_loop().create_future())
            start = await slot
        end = start + self.durations_s[rank]
        await asyncio.sleep(end - monotonic())
        if queue := next(filter(None, self.queues), None):
            queue.popleft().set_result(end)
        else:
            self.idle += 1


class Jit(Pool):
    """Four times slower at first, and warmed by calls and not by time: nearly 140/s after 2,500 of them."""

    slots, service_s = 7, 0.05
    served = 0

    def duration_s(self, params: Json, start: float) -> float:
        self.served += 1
        return self.service_s * (1 + 3 * math.exp(-self.served / 600))


class RetryStorm(Pool):
    """120/s. A query that waits a second is sent again upstream, so a backlog halves the capacity until it drains."""

    slots, service_s = 6, 0.05

    def duration_s(self, params: Json, start: float) -> float:
        return self.service_s * (2 if self.wait_s() > 1 else 1)

    async def call(self, params: Json) -> None:
        if self.wait_s() > 4:
            raise RefusedError(503, 1)
        await super().call(params)


class StepScaling(Pool):
    """One replica of 50/s. After each 12 s spent over 80% busy it gains another, up to three: 150/s."""

    slots, service_s = 2, 0.04
    period_s, most_slots = 12, 6
    period_began, arrivals = 0.0, 0

    async def call(self, params: Json) -> None:
        now = monotonic()
        self.arrivals += 1
        if (elapsed_s := now - self.period_began) >= self.period_s:
            is_busy = self.arrivals * self.service_s > 0.8 * len(self.free_at) * elapsed_s
            if is_busy and len(self.free_at) < self.most_slots:
                self.free_at = sorted(self.free_at + [now] * self.slots)
            self.period_began, self.arrivals = now, 0
        if self.wait_s() > 2:
            raise RefusedError(503, 1)
        await super().call(params)


class ManyTools(Pool):
    """Sixty tools share eight slots. Their means run from 20 to 120 ms, each with a lognormal spread: 114/s."""

    slots, tools = 8, tuple(f"report_{number}" for number in range(60))
    sigma = 0.5

    def duration_s(self, params: Json, start: float) -> float:
        mean_s = 0.02 + 0.1 * self.tools.index(params["name"]) / (len(self.tools) - 1)
        return mean_s * random.lognormvariate(-(self.sigma**2) / 2, self.sigma)


class Cached(Pool):
    """A search whose answers are kept for five minutes. For new queries: 83/s."""

    slots, service_s, tools = 5, 0.06, ("search",)

    def __init__(self) -> None:
        super().__init__()
        self.expiries: dict[str, float] = {}

    def input_schema(self) -> Json:
        properties = {"text": {"type": "string"}, "limit": {"type": "integer", "default": 10}}
        return {"type": "object", "required": ["text"], "properties": properties}

    async def call(self, params: Json) -> None:
        key = params["arguments"]["text"].lower()
        if self.expiries.get(key, 0) < monotonic():
            await super().call(params)
            self.expiries[key] = monotonic() + 300


class Pausing(Pool):
    """Twenty slots of 150 ms, all stopped for 200 ms of every 8 s by a garbage collector: 20 sessions fill it."""

    slots, service_s = 20, 0.15
    period_s, pause_s = 8, 0.2

    def duration_s(self, params: Json, start: float) -> float:
        phase_s = start % self.period_s
        if phase_s < self.pause_s:
            return self.pause_s - phase_s + self.service_s
        return self.service_s + self.pause_s * (phase_s + self.service_s > self.period_s)


class SlowUpstream(Pool):
    """Thirty connections to a model that takes 1 to 2 s: 20/s, or 50 agents that think for a second."""

    slots = 30

    def duration_s(self, params: Json, start: float) -> float:
        return random.uniform(1, 2)


async def reply_to(model: Pool, message: Json) -> Json | None:
    if "id" not in message:
        return None
    envelope = {"jsonrpc": "2.0", "id": message["id"]}
    match message["method"]:
        case "initialize":
            identity = {"name": type(model).__name__, "version": "1"}
            result: Json = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": identity}
        case "tools/list":
            tool = {"inputSchema": model.input_schema(), "annotations": {"readOnlyHint": True}}
            result = {"tools": [tool | {"name": name} for name in model.tools]}
        case "tools/call":
            await model.call(message["params"])
            result = {"content": [{"type": "text", "text": "done"}]}
        case "ping":
            result = {}
        case _:
            return envelope | {"error": {"code": -32601, "message": "Method not found"}}
    return envelope | {"result": result}


async def serve_http(model: Pool) -> None:
    async def post(request: Request) -> Response:
        try:
            reply = await reply_to(model, await request.json())
        except RefusedError as refusal:
            return Response("Try again later", refusal.status, {"Retry-After": str(math.ceil(refusal.retry_after_s))})
        return JSONResponse(reply) if reply else Response(status_code=202)

    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    # Accepted sockets inherit it. asyncio sets it only on those whose protocol number is TCP's, and this one's is 0.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    app = Starlette(routes=[Route("/mcp", post, methods=["POST"])])
    config = uvicorn.Config(app, log_level="critical", backlog=4096, timeout_graceful_shutdown=1)
    await uvicorn.Server(config).serve([listener])


async def serve_stdio(model: Pool) -> None:
    async def answer(line: bytes) -> None:
        if reply := await reply_to(model, json.loads(line)):
            print(json.dumps(reply), flush=True)

    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with asyncio.TaskGroup() as answers:
        async for line in lines:
            answers.create_task(answer(line))
        # The client has gone, and waits for no queue to drain.
        os._exit(0)


def main() -> None:
    models = {model.__name__: model for model in Pool.__subclasses__()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=models)
    parser.add_argument("--stdio", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    random.seed(given.seed)
    serve = serve_stdio if given.stdio else serve_http
    asyncio.run(asyncio.wait_for(serve(models[given.model]()), LIFE_S))


if __name__ == "__main__":
    main()
