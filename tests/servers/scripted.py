"""A small HTTP MCP server that runs in the test's own threads, does what each tool's script says, and remembers all.

A script is a function of an `Ask`. The first call of each tool is answered properly, so that preflight passes.
"""

import json
import queue
import socket
import threading
import time
import uuid
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

STATELESS = "2026-07-28"
JSON = {"Content-Type": "application/json"}
SSE = {"Content-Type": "text/event-stream"}
CHUNKED = {"Transfer-Encoding": "chunked"}
TEXT = "fine\u2028é"


@dataclass
class Seen:
    at_s: float
    connection: int
    verb: str
    path: str
    headers: Message
    body: bytes
    message: dict

    @property
    def method(self):
        return self.message.get("method")

    @property
    def tool(self):
        return self.message["params"]["name"] if self.method == "tools/call" else None

    @property
    def session(self):
        return self.headers["Mcp-Session-Id"]


class Ask(BaseHTTPRequestHandler):
    """One connection, and the request now on it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        self.timeout = self.server.idle_s
        self.number = next(self.server.numbers)
        super().setup()

    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        message = json.loads(body) if body.startswith(b"{") else {}
        self.seen = Seen(time.monotonic(), self.number, self.command, self.path, self.headers, body, message)
        self.extra_headers = {}
        self.server.seen.append(self.seen)
        if not self.server.gate(self):
            self.server.serve(self)

    do_GET = do_DELETE = do_CONNECT = do_POST

    def write(self, data):
        self.wfile.write(data)

    def head(self, status, headers):
        lines = "".join(f"{name}: {value}\r\n" for name, value in (self.extra_headers | headers).items())
        return f"HTTP/1.1 {status} Scripted\r\n{lines}\r\n".encode()

    def reply(self, body=b"", status=200, headers=JSON):
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.write(self.head(status, headers | {"Content-Length": len(body)}) + body)
        return True

    def begin_stream(self, headers=SSE):
        self.write(self.head(200, headers | CHUNKED))

    def chunk(self, data):
        """An empty one ends the body."""
        self.write(b"%x\r\n%b\r\n" % (len(data), data))

    def envelope(self, **members):
        message = {"jsonrpc": "2.0", "id": self.seen.message.get("id")} | members
        return json.dumps(message, ensure_ascii=False).encode()

    def result(self, text=TEXT, **members):
        return self.envelope(result={"content": [{"type": "text", "text": text}]}, **members)

    def event(self):
        return b"data: %b\n\n" % self.result()

    def hang_up(self):
        self.close_connection = True

    def await_hang_up(self):
        self.rfile.read(1)
        self.server.hang_ups.append(self.seen)
        self.hang_up()


def fine(ask):
    ask.reply(ask.result())


def streamed(ask):
    ask.begin_stream()
    ask.chunk(ask.event())
    ask.chunk(b"")


class Scripted(ThreadingHTTPServer):
    request_queue_size = 512
    block_on_close = False

    def __init__(self, tools=None, *, gate=None, mode="sessions", tls=None, host="127.0.0.1", idle_s=None):
        """`gate` sees each request first, and returns true if it has answered. `mode` may be stateless or legacy."""
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, 0), Ask)
        self.tools = tools or {"fine": fine}
        self.gate = gate or (lambda ask: False)
        self.mode, self.tls, self.idle_s = mode, tls, idle_s
        self.numbers = iter(range(1 << 30))
        self.seen, self.hang_ups = [], []
        self.sessions = {}
        self.lost_status = 404
        self.port = self.server_address[1]
        self.origin = f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{self.port}"
        self.url = f"{self.origin}/mcp"
        self._tried = set()

    def server_bind(self):
        """Without the base class's look-up of the machine's name."""
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, client_address):
        with suppress(OSError):
            if self.tls:
                request = self.tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
            with request:
                try:
                    if self.tls:
                        request.do_handshake()
                except OSError:
                    # Closing with input unread would reset the connection, and could lose the alert.
                    while socket.socket.recv(request, 65536):
                        pass
                    return
                super().finish_request(request, client_address)

    def asked(self, method):
        return [seen for seen in self.seen if method in (seen.method, seen.verb)]

    def calls(self):
        return Counter(seen.tool for seen in self.asked("tools/call"))

    def serve(self, ask):
        seen = ask.seen
        if self.mode == "legacy":
            return self._serve_legacy(ask)
        if self.mode == "sessions":
            if seen.method == "initialize":
                ask.extra_headers["Mcp-Session-Id"] = session = uuid.uuid4().hex
                self.sessions[session] = None
            elif seen.session not in self.sessions:
                error = {"code": -32000, "message": "No valid session ID provided"}
                return ask.reply(ask.envelope(id=None, error=error), self.lost_status if seen.session else 400)
        if seen.verb == "DELETE":
            self.sessions.pop(seen.session, None)
            return ask.reply()
        if seen.verb == "GET" or "id" not in seen.message:
            return ask.reply(status=405 if seen.verb == "GET" else 202)
        if seen.tool in self._tried:
            return self.tools[seen.tool](ask)
        return ask.reply(self._proper_answer(ask))

    def _proper_answer(self, ask):
        if ask.seen.tool:
            self._tried.add(ask.seen.tool)
            return ask.result()
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "scripted", "version": "1"}}
        tool = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        results = {
            "initialize": about | {"protocolVersion": "2025-11-25"},
            "server/discover": about | {"supportedVersions": [STATELESS]},
            "tools/list": {"tools": [tool | {"name": name} for name in self.tools]},
        }
        return ask.envelope(result=results.get(ask.seen.method, {}))

    def _serve_legacy(self, ask):
        """Each session is a queue of what to send on its stream; None ends that. A bytearray is sent as it is."""
        if ask.command == "GET":
            session = uuid.uuid4().hex
            outbox = self.sessions[session] = queue.Queue()
            ask.begin_stream()
            ask.chunk(f"event: endpoint\ndata: messages?session={session}\n\n".encode())
            while message := outbox.get():
                ask.chunk(message if isinstance(message, bytearray) else b"event: message\ndata: %b\n\n" % message)
            del self.sessions[session]
            return ask.hang_up()
        if not ask.path.startswith("/messages"):
            return ask.reply(status=405)
        if not (outbox := self.sessions.get(ask.path.partition("=")[2])):
            return ask.reply(status=404)
        ask.outbox = outbox
        ask.reply(b"Accepted", 202, {})
        if ask.seen.tool in self._tried:
            self.tools[ask.seen.tool](ask)
        elif "id" in ask.seen.message:
            outbox.put(self._proper_answer(ask))
        return None


@contextmanager
def scripted(*arguments, **options):
    with Scripted(*arguments, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
            for outbox in filter(None, list(server.sessions.values())):
                outbox.put(None)
