"""Streamable HTTP: a POST for each message, answered with JSON or with an event stream."""

from itertools import count

import gevent

from loadgen.metrics.meter import Count
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.protocol.request import EncodedRequest
from loadgen.protocol.revision import STATELESS_REVISION
from loadgen.protocol.sse import MESSAGE, SseParser
from loadgen.transport.base import Receiver, backoff_s
from loadgen.transport.http.base import HttpTransport, ReplyReader
from loadgen.transport.http.client import DELETE_TIMEOUT_S, NO_ANSWER, POST_HEADERS, lost_session
from loadgen.transport.http.parser import ReplyParser

_BROKEN_STREAM = (Kind.CONNECTION_LOST, Kind.NO_REPLY)


class StreamableHttp(HttpTransport):
    has_stream_per_request = True
    _reopening: gevent.Greenlet[[], None] | None = None
    _stream_last_id: bytes | None = None
    _retry_s: float | None = None
    """How long the server last asked us to wait before coming back to a stream."""

    def open(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self.use_revision("")
        self.client.pool.warm()

    def use_revision(self, revision: str) -> None:
        self.revision = revision
        self.post_head = self.head("POST", POST_HEADERS)

    def send(self, request_id: int, body: bytes, wire: EncodedRequest) -> None:
        reader = self.readers[request_id] = _AnswerReader(self, request_id)
        self.client.send(reader, self.post_head, body, wire)

    def notify(self, body: bytes) -> None:
        try:
            super().notify(body)
        except Failure as failure:
            raise self._as_lost_session(failure) or failure from None

    def resume_or_fail(self, reader: _AnswerReader, failure: Failure) -> None:
        if self.readers.get(reader.request_id) is not reader:
            return
        if reader.events:
            reader.last_event_id = reader.events.last_id or reader.last_event_id
            self._retry_s = reader.events.retry_s or self._retry_s
        if failure.kind in _BROKEN_STREAM and reader.last_event_id and self.revision != STATELESS_REVISION:
            gevent.spawn_later(self._retry_s or backoff_s(reader.resumes), self._resume, reader)
            return
        del self.readers[reader.request_id]
        if lost := self._as_lost_session(failure):
            self.receiver.lose(lost)
        elif reader.resumes:
            self.receiver.fail(reader.request_id, Failure(Kind.NO_REPLY, f"the stream could not be resumed: {failure}"))
        else:
            self.receiver.fail(reader.request_id, failure)

    def _as_lost_session(self, failure: Failure) -> Failure | None:
        return lost_session(failure) if self.session_id else None

    def _resume(self, broken: _AnswerReader) -> None:
        if self.readers.get(broken.request_id) is broken:
            reader = self.readers[broken.request_id] = _AnswerReader(self, broken.request_id)
            reader.last_event_id, reader.resumes = broken.last_event_id, broken.resumes + 1
            self.origin.meter.count(Count.RESUMES)
            self.get(reader, reader.last_event_id)

    def listen(self) -> None:
        self.client.await_get_stream(self.open_stream().accepted)

    def on_stream_end(self, events: SseParser, failure: Failure) -> None:
        self._stream_last_id = events.last_id or self._stream_last_id
        self._retry_s = events.retry_s or self._retry_s
        self._reopening = gevent.spawn(self._reopen_stream)

    def _reopen_stream(self) -> None:
        for attempt in count(2):
            gevent.sleep(max(self._retry_s or 0, backoff_s(attempt)))
            try:
                return self.open_stream(self._stream_last_id).wait(self.timeout_s)
            except Failure as failure:
                if lost := self._as_lost_session(failure):
                    return self.receiver.lose(lost)
        return None

    def close(self, *, politely: bool) -> None:
        if self._reopening is not None:
            self._reopening.kill()
        self.abandon_all()
        try:
            if politely and self.session_id:
                self.await_status(self.head("DELETE", {}), b"", DELETE_TIMEOUT_S)
        except Failure as failure:
            self.client.note_failed_delete(failure)
        finally:
            self.client.pool.close()


class _AnswerReader(ReplyReader):
    transport: StreamableHttp
    last_event_id: bytes | None = None
    resumes: int = 0
    _answered: bool = False

    def on_head(self, reply: ReplyParser) -> None:
        transport = self.transport
        if not transport.revision and transport.session_id is None and b"mcp-session-id" in reply.headers:
            transport.session_id = reply.headers[b"mcp-session-id"].partition(b"\n")[0].strip().decode(errors="replace")
            transport.use_revision("")

    def on_event(self, name: bytes, data: bytes) -> None:
        if name == MESSAGE and not self._answered and self.transport.receiver.receive(data, self.request_id):
            self._answered = True
            self.transport.readers.pop(self.request_id, None)
            if self.connection:
                self.connection.linger()

    def on_end(self, document: bytes) -> None:
        if self._answered:
            return
        if not document:
            self.on_failure(Failure(Kind.NO_REPLY, NO_ANSWER))
        elif self.transport.receiver.receive(document, self.request_id):
            self.transport.readers.pop(self.request_id, None)
        else:
            self.on_failure(Failure(Kind.MALFORMED, f"not an answer to this request: {excerpt(document)}"))

    def on_failure(self, failure: Failure) -> None:
        self.transport.resume_or_fail(self, failure)
