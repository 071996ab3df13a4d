"""Legacy HTTP+SSE (2024-11-05): one GET carries all that the server says, and names the URL to POST to."""

from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import EncodedRequest
from loadgen.protocol.sse import SseParser
from loadgen.transport.base import Promise, Receiver
from loadgen.transport.http.base import HttpTransport, ReplyReader
from loadgen.transport.http.client import POST_HEADERS, lost_session


class LegacySse(HttpTransport):
    def open(self, receiver: Receiver) -> None:
        self.receiver = receiver
        self._named = Promise("endpoint in the event stream")
        self.open_stream().wait(self.timeout_s)
        self._named.wait(self.timeout_s)
        self._location = self.origin.locate(self._endpoint, "the event stream names the endpoint")
        self.use_revision("")
        self.client.pool.warm()

    def use_revision(self, revision: str) -> None:
        self.revision = revision
        self.post_head = self.head("POST", POST_HEADERS, self._location)

    def send(self, request_id: int, body: bytes, wire: EncodedRequest) -> None:
        reader = self.readers[request_id] = _AcknowledgementReader(self, request_id)
        self.client.send(reader, self.post_head, body, wire)

    def on_stream_event(self, name: bytes, data: bytes) -> None:
        if name != b"endpoint":
            super().on_stream_event(name, data)
        elif self._named.settle():
            self._endpoint = data.decode(errors="replace")

    def on_stream_end(self, events: SseParser, failure: Failure) -> None:
        if not self._named.settle(failure):
            lost = failure.kind == Kind.CONNECTION_LOST
            self.receiver.lose(Failure(Kind.SESSION_LOST, failure.detail) if lost else failure)

    def close(self, *, politely: bool) -> None:
        self.abandon_all()
        self.client.pool.close()


class _AcknowledgementReader(ReplyReader):
    def on_end(self, document: bytes) -> None:
        self.transport.readers.pop(self.request_id, None)

    def on_failure(self, failure: Failure) -> None:
        self.transport.readers.pop(self.request_id, None)
        if lost := lost_session(failure):
            self.transport.receiver.lose(lost)
        else:
            self.transport.receiver.fail(self.request_id, failure)
