"""A raw Streamable HTTP client, for the probes that must see each event or do what a proper client never would."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from time import perf_counter
from typing import Any, NamedTuple

import gevent
import httpx
from gevent.event import Event
from gevent.pool import Group

from loadgen.probes.server import LIST_TOOLS, ProbedServer, json_rpc_messages, poll_until
from loadgen.probes.verdict import Blocked, NotApplicable, NotTested
from loadgen.protocol.failure import Failure, excerpt, too_large
from loadgen.protocol.messages import Message, judge
from loadgen.protocol.request import Request
from loadgen.protocol.revision import CLIENT_INFO, STATELESS_REVISION, RequestEncoder, notification
from loadgen.protocol.sse import MESSAGE, SseParser
from loadgen.transport.http.client import POST_HEADERS, STREAM_HEADERS
from loadgen.transport.http.dialer import proxy_for

_LISTEN = Request("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
_LISTENING_BYTES = 1 << 20
"""The limit for a reply that answers no call. Dozens of those are open at once."""
_MOST_MESSAGES = 10_000
_DELETE_TIMEOUT_S = 2.0


class Received(NamedTuple):
    message: Message
    event_id: bytes | None
    after_s: float

    @property
    def progress(self) -> tuple[Any, Any] | None:
        """The token and the amount, if it is a progress notification."""
        params = self.message.params
        if self.message.method == "notifications/progress" and isinstance(params, dict):
            return params.get("progressToken"), params.get("progress")
        return None

    @property
    def call(self) -> str | None:
        """The id of the request that it belongs to, which is also that request's progress token."""
        if self.message.method is None:
            return str(self.message.id)
        return str(self.progress[0]) if self.progress else None


class RawReply:
    """One HTTP request, whose reply is read in the background as it comes."""

    def __init__(
        self, client: httpx.Client, message: httpx.Request, limit: int, request: Request, request_id: int | None
    ) -> None:
        """`limit` is in bytes. `request` is what an answer under `request_id` is judged by."""
        self.id, self.request = request_id, request
        self.status: int | None = None
        self.headers = httpx.Headers()
        self.messages: list[Received] = []
        self.invalid: list[bytes] = []
        self.connection_error: str | None = None
        self.ended_after_s: float | None = None
        self.events = SseParser(limit)
        self._limit, self._overflowed = limit, False
        self._sent = perf_counter()
        self._has_headers = Event()
        self.reader: gevent.Greenlet[..., object] = gevent.spawn(self._read, client, message)

    def _read(self, client: httpx.Client, message: httpx.Request) -> None:
        try:
            with closing(client.send(message, stream=True)) as reply:
                self.status, self.headers = reply.status_code, reply.headers
                self._has_headers.set()
                self._read_body(reply)
        except httpx.HTTPError as error:
            self.connection_error = str(error) or type(error).__name__
        except Failure:
            self._overflowed, self.events, self.messages, self.invalid = True, SseParser(0), [], []
        self.ended_after_s = self.age_s
        self._has_headers.set()

    def _read_body(self, reply: httpx.Response) -> None:
        document, size, is_stream = [], 0, self.is_stream
        for piece in reply.iter_bytes():
            if (size := size + len(piece)) > self._limit or len(self.messages) + len(self.invalid) > _MOST_MESSAGES:
                raise too_large(self._limit)
            if not is_stream:
                document.append(piece)
                continue
            # A line at a time, so that the parser's last id is that of the event in hand.
            for line in piece.splitlines(keepends=True):
                for name, data in self.events.feed(line):
                    if name == MESSAGE:
                        self._receive(data)
            gevent.sleep(0)
        if any(document):
            self._receive(b"".join(document))

    def require_complete(self) -> None:
        """A reply that we stopped reading must not pass for one that the server ended."""
        if self._overflowed:
            raise Blocked(f"A request got {self}.")

    def _receive(self, data: bytes) -> None:
        if not (messages := json_rpc_messages(data)):
            self.invalid.append(data)
        self.messages += [Received(message, self.events.last_id, self.age_s) for message in messages]

    @property
    def age_s(self) -> float:
        return perf_counter() - self._sent

    @property
    def content_type(self) -> str:
        return str(self.headers.get("content-type", "")).partition(";")[0].strip().lower()

    @property
    def is_stream(self) -> bool:
        return self.status == 200 and self.content_type == "text/event-stream"

    @property
    def ended(self) -> bool:
        return self.ended_after_s is not None

    @property
    def answers(self) -> list[Received]:
        return [each for each in self.messages if each.message.method is None and each.call == str(self.id)]

    @property
    def progress(self) -> list[Received]:
        return [each for each in self.messages if each.progress and each.call == str(self.id)]

    @property
    def served(self) -> bool:
        return self.status == 200 and any(each.message.result is not None for each in self.answers) and not self._fault

    @property
    def _fault(self) -> Failure | None:
        """What is wrong with a final result, judged as under load."""
        result = next((each.message.result for each in self.answers), None)
        is_final = isinstance(result, dict) and result.get("resultType", "complete") == "complete"
        return judge(self.request, result) if is_final and result is not None else None

    def __str__(self) -> str:
        if self.status is None:
            return f"a failed connection ({self.connection_error})" if self.connection_error else "no reply"
        if self._overflowed:
            return f"a reply of over {self._limit:,} bytes or {_MOST_MESSAGES:,} messages, which we stopped reading"
        errors = [each.message.error for each in self.messages]
        said = [str(each) for each in (*errors, *map(excerpt, self.invalid), self._fault) if each]
        return f"HTTP {self.status}" + (f" ({said[0]})" if said and len(said[0]) <= 160 else "")

    def await_headers(self, timeout_s: float) -> RawReply:
        self._has_headers.wait(timeout_s)
        return self

    def await_answer(self, timeout_s: float) -> RawReply:
        """Wait for the end. A stream that is left open after the answer gets only a moment more."""
        self.reader.join(0.05)
        if poll_until(lambda: self.ended or self.answers, timeout_s):
            self.reader.join(0.2)
        return self

    def ends_within(self, timeout_s: float) -> bool:
        self.reader.join(timeout_s)
        return self.ended

    def hang_up(self) -> None:
        self.reader.kill()


class RawClient:
    """One client: its connections, cookies and session. Redirects are never followed."""

    def __init__(self, server: ProbedServer, revision: str, *, reuse: bool = True) -> None:
        self.revision = revision
        self.session_id: str | None = None
        self._server = server
        self._deadline_s = server.deadline_s
        self._ids = count(1)
        self._readers = Group()
        self._url = target_url(server)
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=None if reuse else 0, keepalive_expiry=60)
        self.http = http_client(server, limits=limits)
        self.http.headers.update(httpx.Headers(server.target.headers, encoding="utf-8"))
        if token := server.connector.credential(0).token:
            self.set_token(token)

    def set_token(self, token: str) -> None:
        self.http.headers["Authorization"] = f"Bearer {token}"

    def open(self) -> RawReply | None:
        """Send the handshake, if the revision has one. Returns the reply that refused it, if any."""
        if self.revision == STATELESS_REVISION:
            return None
        hello = {"protocolVersion": self.revision, "capabilities": {}, "clientInfo": CLIENT_INFO}
        reply = self.post(Request("initialize", hello)).await_answer(self._server.target.open_timeout)
        if not reply.served:
            return reply
        if session_id := reply.headers.get("mcp-session-id"):
            self._server.redact.add(session_id)
            self.session_id = session_id
        reply = self.notify("notifications/initialized")
        return None if reply.status in (200, 202, 204) else reply

    def post(self, request: Request, padding: int = 0) -> RawReply:
        request_id = next(self._ids)
        encoder = RequestEncoder(self.revision, {}, self._server.connector.encoders.mirrored)
        wire = encoder.encode(request, request_id if request.progress else None)
        body = b'{"jsonrpc":"2.0",%b"id":%d,%b' % (b" " * padding, request_id, wire.after_id)
        return self._send("POST", POST_HEADERS | wire.headers, body, request, request_id)

    def ask(self, request: Request = LIST_TOOLS, padding: int = 0) -> RawReply:
        return self.post(request, padding).await_answer(self._deadline_s)

    def notify(self, method: str, **params: Any) -> RawReply:
        return self._send("POST", POST_HEADERS, notification(method, params)).await_answer(self._deadline_s)

    def listen(self) -> RawReply:
        """The stream for messages that belong to no call."""
        if self.revision == STATELESS_REVISION:
            return self.post(_LISTEN)
        return self._send("GET", STREAM_HEADERS)

    def resume(self, broken: RawReply, event_id: bytes) -> RawReply:
        headers = STREAM_HEADERS | {"Last-Event-ID": event_id.decode(errors="replace")}
        return self._send("GET", headers, b"", broken.request, broken.id)

    def _send(
        self,
        verb: str,
        headers: dict[str, str],
        body: bytes = b"",
        request: Request = _LISTEN,
        request_id: int | None = None,
    ) -> RawReply:
        headers = headers | ({} if request.method == "initialize" else {"MCP-Protocol-Version": self.revision})
        headers |= {"Mcp-Session-Id": self.session_id} if self.session_id else {}
        encoded = httpx.Headers(headers, encoding="utf-8")
        message = self.http.build_request(verb, self._url, headers=encoded, content=body)
        limit = _LISTENING_BYTES if request.method == _LISTEN.method else self._server.target.max_message
        reply = RawReply(self.http, message, limit, request, request_id)
        self._readers.add(reply.reader)
        return reply

    def close(self) -> None:
        for cookie in self.http.cookies.jar:
            self._server.redact.add(cookie.value or "")
        self._readers.kill()
        if self.session_id:
            self._send("DELETE", {}).await_headers(_DELETE_TIMEOUT_S).hang_up()
        self.http.close()


def target_url(server: ProbedServer) -> str:
    origin = server.connector.origin
    assert origin
    return origin.dialer.url._replace(path=origin.path, fragment="").geturl()


def http_client(server: ProbedServer, **options: Any) -> httpx.Client:
    """It has no credential of the target's but the client certificate, and no time limit."""
    target, url = server.target, target_url(server)
    assert server.connector.origin
    headers = {"User-Agent": server.connector.origin.default_headers()["User-Agent"]}
    headers["Accept-Encoding"] = "gzip, deflate" if target.compression else "identity"
    if "verify" not in options:
        # Loading the system's certificates for each of many clients would take seconds.
        options["verify"] = server.tls if url.startswith("https:") else False
    sni = {"sni_hostname": server.connector.origin.dialer.server_name}
    options["event_hooks"] = {"request": [lambda request: request.extensions.update(sni)]}
    return httpx.Client(proxy=proxy_for(target, url), trust_env=False, timeout=None, headers=headers, **options)


def require_streamable(server: ProbedServer) -> None:
    if server.route.transport == "stdio":
        raise NotApplicable("Only for HTTP.")
    if server.route.transport == "sse":
        raise NotTested("This probe speaks only Streamable HTTP, not legacy SSE.")


@contextmanager
def opened(server: ProbedServer, revision: str | None = None) -> Iterator[RawClient]:
    require_streamable(server)
    with closing(RawClient(server, revision or server.route.revision)) as client:
        if refused := client.open():
            raise Blocked(f"A session could not be opened: {refused}.")
        yield client
