"""Streamable HTTP: a POST for each message, answered with JSON or with an event stream."""

import gevent

from loadgen.metrics.meter import Count
from loadgen.protocol.dialect import STATELESS_REVISION
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.protocol.http import ReplyParser
from loadgen.protocol.sse import MESSAGE
from loadgen.transport.base import Receiver, backoff_s
from loadgen.transport.http.client import (
    DELETE_TIMEOUT_S,
    POST_HEADERS,
    STREAM_HEADERS,
    HttpClient,
    Reading,
    Stream,
    lost_session,
)

_BROKEN_STREAM = (Kind.CONNECTION_LOST, Kind.NO_REPLY)


class StreamableHttp:
    hangs_up_to_cancel = True

    def __init__(self, client: HttpClient) -> None:
        self.client = client
        self.session_id: str | None = None
        self.answers: dict[int, _Answer] = {}
        self._revision = ""
        self._post = self._head("POST", POST_HEADERS)
        self._listener: gevent.Greenlet[[], None] | None = None
        self._stream: Stream | None = None
        self._stream_last_id: bytes | None = None
        self._retry_s: float | None = None
        """How long the server last asked us to wait before coming back to a stream."""

    def open(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self.client.pool.warm()

    def speak(self, revision: str) -> None:
        self._revision = revision
        self._post = self._head("POST", POST_HEADERS)

    def join(self, session_id: bytes) -> None:
        if not self._revision and self.session_id is None:
            self.session_id = session_id.partition(b"\n")[0].strip().decode(errors="replace")
            self._post = self._head("POST", POST_HEADERS)

    def _head(self, method: str, headers: dict[str, str]) -> bytes:
        if self._revision:
            headers = headers | {"MCP-Protocol-Version": self._revision}
        if self.session_id:
            headers = headers | {"Mcp-Session-Id": self.session_id}
        return self.client.head(method, self.client.origin.location, headers)

    def send(self, request_id: int, body: bytes, headers: bytes) -> None:
        answer = self.answers[request_id] = _Answer(self, request_id, client=self.client)
        self.client.send(answer, self._post, headers, body)

    def tell(self, body: bytes) -> None:
        try:
            self.client.fetch(self._post, body, self.client.origin.target.open_timeout)
        except Failure as failure:
            raise self._as_lost_session(failure) or failure from None

    def abandon(self, request_id: int) -> None:
        if answer := self.answers.pop(request_id, None):
            answer.abandon()

    def give_up(self, answer: _Answer, failure: Failure) -> None:
        if self.answers.get(answer.request_id) is not answer:
            return
        if answer.events and answer.events.last_id:
            answer.last_event_id = answer.events.last_id
        if failure.kind in _BROKEN_STREAM and answer.last_event_id and self._revision != STATELESS_REVISION:
            if answer.events and answer.events.retry_s is not None:
                self._retry_s = answer.events.retry_s
            gevent.spawn_later(self._retry_s or backoff_s(answer.resumes), self._resume, answer)
            return
        del self.answers[answer.request_id]
        if lost := self._as_lost_session(failure):
            self.receiver.lose(lost)
        elif answer.resumes:
            self.receiver.fail(answer.request_id, Failure(Kind.NO_REPLY, f"the stream could not be resumed: {failure}"))
        else:
            self.receiver.fail(answer.request_id, failure)

    def _as_lost_session(self, failure: Failure) -> Failure | None:
        return lost_session(failure) if self.session_id else None

    def _resume(self, broken: _Answer) -> None:
        if self.answers.get(broken.request_id) is broken:
            answer = _Answer(self, broken.request_id, broken.last_event_id, broken.resumes + 1, client=self.client)
            self.answers[broken.request_id] = answer
            self.client.origin.meter.count(Count.RESUMES)
            self._get(answer, answer.last_event_id)

    def _get(self, reading: Reading, after_event_id: bytes | None) -> None:
        headers = b"Last-Event-ID: %b\r\n" % after_event_id if after_event_id else b""
        self.client.send(reading, self._head("GET", STREAM_HEADERS), self.client.stand_in_headers + headers, b"")

    def listen(self) -> None:
        self.client.await_listening(self._open_stream(None).outcome)

    def _open_stream(self, after_event_id: bytes | None) -> Stream:
        self._stream = Stream(self._on_stream_event, self._on_stream_close, self.receiver.skip, client=self.client)
        self._get(self._stream, after_event_id)
        return self._stream

    def _on_stream_event(self, name: bytes, data: bytes) -> None:
        if name == MESSAGE:
            self.receiver.receive(data, None)

    def _on_stream_close(self, _: Failure) -> None:
        self._listener = gevent.spawn(self._reopen_stream)

    def _reopen_stream(self) -> None:
        assert self._stream
        assert self._stream.events
        self._stream_last_id = self._stream.events.last_id or self._stream_last_id
        self._retry_s = self._stream.events.retry_s or self._retry_s
        failures = 0
        while True:
            gevent.sleep(max(self._retry_s or 0, backoff_s(failures + 2)))
            try:
                return self._open_stream(self._stream_last_id).wait(self.client.origin.target.open_timeout)
            except Failure as failure:
                if lost := self._as_lost_session(failure):
                    return self.receiver.lose(lost)
                failures += 1

    def close(self, *, politely: bool) -> None:
        if self._listener is not None:
            self._listener.kill()
        if self._stream:
            self._stream.abandon()
        for request_id in list(self.answers):
            self.abandon(request_id)
        try:
            if politely and self.session_id:
                self._delete()
        finally:
            self.client.pool.close()

    def _delete(self) -> None:
        try:
            self.client.fetch(self._head("DELETE", {}), b"", DELETE_TIMEOUT_S)
        except Failure as failure:
            self.client.note_failed_delete(failure)


class _Answer(Reading):
    transport: StreamableHttp
    request_id: int
    last_event_id: bytes | None = None
    resumes: int = 0
    _answered: bool = False

    def on_head(self, reply: ReplyParser) -> None:
        if self.transport.session_id is None and b"mcp-session-id" in reply.headers:
            self.transport.join(reply.headers[b"mcp-session-id"])

    def on_event(self, name: bytes, data: bytes) -> None:
        if name == MESSAGE and not self._answered and self.transport.receiver.receive(data, self.request_id):
            self._answered = True
            self.transport.answers.pop(self.request_id, None)
            if self.connection:
                self.connection.linger()

    def on_unfinished(self, start: bytes) -> None:
        self.transport.receiver.skip(start)

    def on_end(self, document: bytes) -> None:
        if self._answered:
            return
        transport = self.transport
        if not document:
            transport.give_up(self, Failure(Kind.NO_REPLY, "the HTTP reply ended with no answer in it"))
        elif transport.receiver.receive(document, self.request_id):
            transport.answers.pop(self.request_id, None)
        else:
            transport.give_up(self, Failure(Kind.MALFORMED, f"not an answer to this request: {excerpt(document)}"))

    def on_failure(self, failure: Failure) -> None:
        self.transport.give_up(self, failure)
