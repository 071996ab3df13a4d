"""A very cheap handshake-era MCP server of known capacity: slots * 1000 / ms calls a second.

The queue runs on a timetable, so a late timer delays a reply but never costs capacity. A cancelled or disconnected
call leaves the queue; one that has a slot keeps it to the end. Over HTTP, `GET /calls` gives the count of calls so far.
"""

import argparse
import asyncio
import gc
import heapq
import itertools
import math
import os
import random
import signal
import sys
from collections import OrderedDict
from http import HTTPStatus
from pathlib import Path
from time import monotonic

import httptools
import msgspec

LIFETIME_S = 30 * 60
VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
DONE = b'"result":{"content":[{"type":"text","text":"done"}]}'
FAILED = b'"result":{"content":[{"type":"text","text":"failed on purpose"}],"isError":true}'
HEADS = {status: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}


class Params(msgspec.Struct, rename="camel", gc=False):
    name: str = ""
    protocol_version: str = ""
    request_id: int | str | None = None


class Message(msgspec.Struct, gc=False):
    id: int | str | None = None
    method: str = ""
    params: Params | None = None


class Call(msgspec.Struct, eq=False):
    peer: object
    key: tuple
    service_s: float


decode = msgspec.json.Decoder(Message).decode
encode = msgspec.json.encode


def reply(request_id, outcome):
    return b'{"jsonrpc":"2.0","id":%b,%b}' % (encode(request_id), outcome)


def error(request_id, code, message):
    return reply(request_id, b'"error":' + encode({"code": code, "message": message}))


class Queue:
    """FIFO service on a clock that stands still during the stall."""

    def __init__(self, options, finish):
        self.options = options
        self.finish = finish
        self.waiting = OrderedDict()
        self.running = []
        self.order = itertools.count()
        self.stall_s = math.inf
        self.loop = asyncio.get_running_loop()
        self.timer = None

    def add(self, call):
        now_s = self.catch_up()
        if len(self.running) < self.options.slots:
            self.start(call, now_s)
        else:
            self.waiting[call] = None
        self.set_timer()

    def remove(self, call):
        self.catch_up()
        self.waiting.pop(call, None)
        self.set_timer()

    def start(self, call, start_s):
        slowdown = 1 + len(self.waiting) / (10 * self.options.slots) if self.options.collapse else 1
        heapq.heappush(self.running, (start_s + call.service_s * slowdown, next(self.order), call))

    def catch_up(self):
        """Finish every call that is due, and return the queue's own time."""
        now_s = monotonic()
        if now_s >= self.stall_s:
            now_s = max(self.stall_s, now_s - self.options.stall_for)
        while self.running and self.running[0][0] < now_s:
            end_s, _, call = heapq.heappop(self.running)
            if self.waiting:
                self.start(self.waiting.popitem(last=False)[0], end_s)
            self.finish(call)
        return now_s

    def set_timer(self):
        if not self.running:
            return
        due_s = self.running[0][0]
        if due_s >= self.stall_s:
            due_s += self.options.stall_for
        if self.timer:
            if self.timer.when() <= due_s:
                return
            self.timer.cancel()
        self.timer = self.loop.call_at(due_s, self.on_timer)

    def on_timer(self):
        self.timer = None
        self.catch_up()
        self.set_timer()


class Server:
    def __init__(self, options):
        self.options = options
        self.tools = dict(options.tool or [("work", options.ms)])
        self.queue = Queue(options, self.finish)
        self.random = random.Random(options.seed)
        self.open_calls = {}
        self.received = 0
        self.burst = self.tokens = options.burst or max(1, (options.limit or 0) / 10)
        self.filled_s = monotonic()

    def handle(self, peer, body):
        try:
            message = decode(body)
        except msgspec.DecodeError:
            peer.send(error(None, -32700, "Parse error"), 400)
            return
        params = message.params or Params()
        if message.method == "tools/call":
            self.call(peer, message.id, params.name)
        elif message.id is None or not message.method:
            if message.method == "notifications/cancelled":
                self.cancel((peer.session, params.request_id))
            peer.send(b"", 202)
        elif message.method == "initialize":
            result = {
                "protocolVersion": params.protocol_version if params.protocol_version in VERSIONS else VERSIONS[-1],
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "capacity", "version": "1"},
            }
            session = b"Mcp-Session-Id: %b\r\n" % os.urandom(8).hex().encode()
            peer.send(reply(message.id, b'"result":' + encode(result)), 200, session)
        elif message.method == "tools/list":
            shape = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
            tools = [{"name": name, **shape} for name in self.tools]
            peer.send(reply(message.id, b'"result":' + encode({"tools": tools})))
        elif message.method == "ping":
            peer.send(reply(message.id, b'"result":{}'))
        elif message.method == "server/discover":
            peer.send(error(message.id, -32000, "Not initialized"), 400)
        else:
            peer.send(error(message.id, -32601, "Method not found"))

    def call(self, peer, request_id, tool):
        options = self.options
        self.received += 1
        if self.received == 1 and options.stall_for:
            self.queue.stall_s = monotonic() + options.stall_at
        if self.received > options.exit_after_calls:
            self.exit(1)
        if options.limit and (wait_s := self.take_token()):
            peer.send(error(request_id, -32000, "Too many requests"), 429, b"Retry-After: %d\r\n" % math.ceil(wait_s))
        elif tool not in self.tools:
            peer.send(error(request_id, -32602, "Unknown tool"))
        else:
            service_s = self.tools[tool] / 1000 * (self.random.expovariate(1) if options.random else 1)
            call = peer.call = Call(peer, (peer.session, request_id), service_s)
            self.open_calls[call.key] = call
            self.queue.add(call)

    def take_token(self):
        """0 if there was one, or else the time until there is."""
        now_s = monotonic()
        self.tokens = min(self.burst, self.tokens + (now_s - self.filled_s) * self.options.limit)
        self.filled_s = now_s
        if self.tokens < 1:
            return (1 - self.tokens) / self.options.limit
        self.tokens -= 1
        return 0

    def finish(self, call):
        if peer := self.close(call):
            failed = self.options.errors and self.random.random() < self.options.errors
            peer.send(reply(call.key[1], FAILED if failed else DONE))

    def cancel(self, key):
        if (call := self.open_calls.get(key)) and (peer := self.abandon(call)):
            peer.cancelled(key[1])

    def abandon(self, call):
        peer = self.close(call)
        self.queue.remove(call)
        return peer

    def close(self, call):
        """Whoever still awaits this call's reply."""
        self.open_calls.pop(call.key, None)
        peer, call.peer = call.peer, None
        return peer

    def exit(self, code=0):
        if self.options.count_file:
            with self.options.count_file.open("a") as file:
                print(self.received, file=file)
        os._exit(code)


class HttpPeer(asyncio.Protocol):
    def __init__(self, server):
        self.server = server
        self.parser = httptools.HttpRequestParser(self)
        self.call = self.session = None
        self.url = self.body = b""

    def connection_made(self, transport):
        self.transport = transport

    def connection_lost(self, _):
        if self.call and self.call.peer:
            self.server.abandon(self.call)

    def data_received(self, data):
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.transport.close()

    def on_url(self, url):
        self.url += url

    def on_header(self, name, value):
        if name.lower() == b"mcp-session-id":
            self.session = value

    def on_body(self, body):
        self.body += body

    def on_message_complete(self):
        self.keep_alive = self.parser.should_keep_alive()
        method = self.parser.get_method()
        if method == b"POST":
            self.server.handle(self, self.body)
        elif self.url == b"/calls":
            self.send(encode(self.server.received))
        else:
            self.send(b"", 200 if method == b"DELETE" else 405)
        self.session = None
        self.url = self.body = b""

    def send(self, body, status=200, headers=b""):
        self.transport.write(
            b"%b%bContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%b"
            % (HEADS[status], headers, len(body), body)
        )
        if not self.keep_alive:
            self.transport.close()

    def cancelled(self, request_id):
        self.send(error(request_id, -32800, "Request cancelled"))


class StdioPeer:
    session = None

    def __init__(self, server):
        self.server = server
        self.partial = b""
        self.unsent = []

    def read(self):
        if not (data := os.read(0, 65536)):
            self.flush()
            self.server.exit()
        *lines, self.partial = (self.partial + data).split(b"\n")
        for line in lines:
            self.server.handle(self, line)

    def send(self, body, status=200, headers=b""):
        if body:
            if not self.unsent:
                self.server.queue.loop.call_soon(self.flush)
            self.unsent.append(body + b"\n")

    def flush(self):
        try:
            sys.stdout.buffer.write(b"".join(self.unsent))
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            self.server.exit()
        self.unsent.clear()

    def cancelled(self, request_id):
        """A cancelled call gets no reply."""


def tool_and_ms(text):
    name, ms = text.rsplit(":", 1)
    return name, float(ms)


def parse_options(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--stdio", action="store_true")
    add("--slots", type=int, default=math.inf, help="default: no limit")
    add("--ms", type=float, default=0, help="service time of the tool `work`")
    add("--random", action="store_true", help="exponential service times, with the same mean")
    add("--tool", type=tool_and_ms, action="append", metavar="NAME:MS", help="in place of `work`; repeatable")
    add("--limit", type=float, metavar="RATE", help="answer 429 to calls above this rate")
    add("--burst", type=float, help="default: a tenth of a second's worth")
    add("--collapse", action="store_true", help="each waiting call per slot adds a tenth to the service time")
    add("--errors", type=float, default=0, metavar="SHARE", help="share of calls that end in isError")
    add("--stall-at", type=float, default=0, metavar="S", help="counted from the first call")
    add("--stall-for", type=float, default=0, metavar="S")
    add("--exit-after-calls", type=int, default=math.inf, metavar="N", help="crash when call N + 1 arrives")
    add("--count-file", type=Path, help="each process adds a line as it ends: the tools/call requests it received")
    add("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    if options.stdio and options.limit:
        parser.error("--limit answers 429, which needs HTTP")
    return options


async def serve(options):
    loop = asyncio.get_running_loop()
    server = Server(options)
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, server.exit)
    if options.stdio:
        loop.add_reader(0, StdioPeer(server).read)
    else:
        listener = await loop.create_server(lambda: HttpPeer(server), "127.0.0.1", 0, backlog=4096)
        print(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}/mcp", flush=True)
    gc.freeze()
    await asyncio.sleep(LIFETIME_S)
    server.exit()


if __name__ == "__main__":
    asyncio.run(serve(parse_options()))
