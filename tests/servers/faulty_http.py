"""The faulty server over Streamable HTTP, always on loopback."""

import json
import select
import signal
import socket
import ssl
import threading
import time
import uuid
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

USERS = ("token-of-first-user", "token-of-second-user")
FOREIGN_TOKEN = "token-of-another-service"
_TICK_S = 0.02


@dataclass
class Session:
    owner: str
    connections: set = field(default_factory=set)
    cancelled: set = field(default_factory=set)
    events: list = field(default_factory=list)
    """Each is (id, request id, message)."""
    listeners: list = field(default_factory=list)


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port, tools):
        super().__init__(("127.0.0.1", port), Handler)
        self.tools = tools
        self.sessions, self.connections, self.streams = {}, set(), set()
        self.event_ids, self.listings = count(1), count(1)

    def handle_error(self, request, address):
        """Probes hang up on purpose."""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def on(self, switch):
        return self.server.tools.on(switch)

    def handle(self):
        self.server.connections.add(self)
        self.one_too_many = self.on("few-connections") and len(self.server.connections) > 10
        try:
            super().handle()
        finally:
            self.server.connections.discard(self)

    def respond(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body)

    def admits(self):
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        known = self.token in USERS or (self.token and self.on("any-token")) or self.on("open")
        if self.one_too_many:
            self.respond(503)
        elif "Origin" in self.headers and not self.on("any-origin"):
            self.respond(500 if self.on("origin-crash") else 403, f"Refused {self.token}".encode())
        elif not self.headers["Host"].startswith("127.0.0.1") and not self.on("any-host"):
            self.respond(421)
        elif not known and not (self.token == FOREIGN_TOKEN and self.on("any-audience")):
            challenge = {} if self.on("no-challenge") else {"WWW_Authenticate": "Bearer"}
            self.respond(401, f"Unknown {self.token}".encode(), **challenge)
        elif (self.server.tools.folder / "revoked").exists():
            self.respond(401, WWW_Authenticate="Bearer")
        else:
            return True
        return False

    def session(self):
        if self.on("stateless"):
            return Session(self.token)
        found = self.server.sessions.get(self.headers["Mcp-Session-Id"])
        if found and (found.owner == self.token or self.on("shared-sessions")):
            strayed = self.on("sticky") and "node=1" not in self.headers.get("Cookie", "")
            found.connections.add(self)
            if not strayed and (len(found.connections) <= 8 or not self.on("other-node")):
                return found
        return self.respond(404)

    def hung_up(self):
        with suppress(OSError):
            return select.select([self.connection], [], [], 0)[0] and not self.connection.recv(1, socket.MSG_PEEK)
        return True

    def open_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def chunk(self, data):
        with suppress(OSError):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def event(self, event_id, message):
        named = "" if event_id is None or self.on("no-ids") else f"id: {event_id}\n"
        self.chunk(f"{named}data: {json.dumps(message)}\n\n".encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not self.admits():
            return None
        if len(body) > 1 << 20 and (self.on("small-bodies") or self.on("body-crash")):
            return self.respond(413 if self.on("small-bodies") else 500)
        message, tools = json.loads(body), self.server.tools
        if message["method"] in ("initialize", "server/discover"):
            return self.greet(message)
        if not (session := self.session()):
            return None
        if "id" not in message:
            if message["method"] == "notifications/cancelled" and not self.on("deaf"):
                session.cancelled.add(message["params"]["requestId"])
            return self.respond(202)
        if message["method"] == "tools/list":
            if self.on("revoke"):
                (tools.folder / "revoked").touch()
            if self.on("low-rate") and next(self.server.listings) > 60:
                return self.respond(429, Retry_After=0)
        if self.on("crowded") and tools.running:
            return self.respond(500)
        return self.answer(session, message)

    def greet(self, message):
        reply, headers = self.server.tools.reply(message, None, None), {"Content_Type": "application/json"}
        if message["method"] == "initialize" and "result" in reply:
            headers["Mcp_Session_Id"] = uuid.uuid4().hex
            self.server.sessions[headers["Mcp_Session_Id"]] = Session(self.token)
            headers |= {"Set_Cookie": "node=1"} if self.on("sticky") else {}
        self.respond(200, json.dumps(reply).encode(), **headers)

    def answer(self, session, request):
        held = []

        def send(message):
            session.events.append(event := (next(self.server.event_ids), request["id"], message))
            if self.on("buffer"):
                held.append(event)
            else:
                self.event(event[0], message)
            for listener in session.listeners if self.on("broadcast") else ():
                listener.event(None, message)

        def is_cancelled():
            return request["id"] in session.cancelled or (self.on("hang-up-cancels") and self.hung_up())

        self.open_stream()
        if reply := self.server.tools.reply(request, send, is_cancelled):
            send(reply)
        for event_id, _, message in held:
            self.event(event_id, message)
        if self.on("answer-twice") and reply:
            self.event(None, reply)
        self.chunk(b"")

    def do_GET(self):
        if not (self.admits() and (session := self.session())):
            return
        if self.on("few-streams") and len(self.server.streams) >= 5:
            self.respond(429)
            return
        self.server.streams.add(self)
        self.open_stream()
        try:
            if last_id := self.headers["Last-Event-ID"]:
                self.replay(session, int(last_id))
            else:
                self.hold(session)
        finally:
            self.server.streams.discard(self)

    def hold(self, session):
        session.listeners.append(self)
        cut_at = time.monotonic() + (0.3 if self.on("cut-idle") else 60)
        while not self.hung_up() and time.monotonic() < cut_at:
            time.sleep(_TICK_S)
        self.close_connection = True

    def replay(self, session, last_id):
        stream = next(request for event_id, request, _ in session.events if event_id == last_id)
        while not any(request == stream and "result" in message for _, request, message in session.events):
            if self.hung_up():
                return
            time.sleep(_TICK_S)
        missed = [
            (event_id, message)
            for event_id, request, message in session.events
            if event_id > last_id - self.on("replay-again") and (request == stream or self.on("replay-others"))
        ]
        for event_id, message in missed[self.on("replay-gap") : 1 if self.on("replay-singly") else None]:
            self.event(event_id, message)
        self.chunk(b"")

    def do_DELETE(self):
        if self.admits() and self.session():
            self.server.sessions.pop(self.headers["Mcp-Session-Id"], None)
            self.respond(200)


def _with_tls(server, tools):
    import trustme

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.cert_pem.write_to_path(tools.folder / "ca.pem")
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with warnings.catch_warnings(action="ignore"):
        context.minimum_version = ssl.TLSVersion.TLSv1
    context.set_ciphers("ALL:@SECLEVEL=0")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)


def serve_http(port, tools):
    server, stopping = Server(port, tools), threading.Event()
    if tools.on("old-tls"):
        _with_tls(server, tools)
    if not tools.on("abrupt"):
        signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    threading.Thread(target=server.serve_forever, args=(_TICK_S,), daemon=True).start()
    print(f"http{'s' * tools.on('old-tls')}://127.0.0.1:{server.server_port}/mcp", flush=True)
    while not stopping.wait(_TICK_S) or tools.running:
        time.sleep(_TICK_S)
    time.sleep(0.1)
