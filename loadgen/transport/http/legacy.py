"""Legacy HTTP+SSE (2024-11-05): one GET carries all that the server says, and names the URL to POST to."""

from gevent.event import AsyncResult

from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.sse import MESSAGE
from loadgen.transport.base import Receiver
from loadgen.transport.http.client import POST_HEADERS, STREAM_HEADERS, HttpClient, Reading, Stream, lost_session


class LegacySse:
    hangs_up_to_cancel = False

    def __init__(self, client: HttpClient) -> None:
        self.client = client
        self.posts: dict[int, _Post] = {}
        self._stream = Stream(self._on_event, self._on_close, self._skip, client=client)
        self._endpoint: AsyncResult[str | Failure] = AsyncResult()

    def open(self, receiver: Receiver) -> None:
        self.receiver = receiver
        origin = self.client.origin
        head = self.client.head("GET", origin.location, STREAM_HEADERS)
        self.client.send(self._stream, head, self.client.stand_in_headers, b"")
        self._stream.wait(origin.target.open_timeout)
        endpoint = self._endpoint.wait(origin.target.open_timeout)
        if not isinstance(endpoint, str):
            raise endpoint or Failure(Kind.TIMEOUT, "the event stream named no endpoint")
        self._location = origin.locate(endpoint, "the event stream names the endpoint")
        self.speak("")
        self.client.pool.warm()

    def _on_event(self, name: bytes, data: bytes) -> None:
        if name == MESSAGE:
            self.receiver.receive(data, None)
        elif name == b"endpoint" and not self._endpoint.ready():
            self._endpoint.set(data.decode(errors="replace"))

    def _skip(self, start: bytes) -> None:
        self.receiver.skip(start)

    def _on_close(self, failure: Failure) -> None:
        if not self._endpoint.ready():
            self._endpoint.set(failure)
        elif failure.kind == Kind.CONNECTION_LOST:
            self.receiver.lose(Failure(Kind.SESSION_LOST, failure.detail))
        else:
            self.receiver.lose(failure)

    def speak(self, revision: str) -> None:
        version = {"MCP-Protocol-Version": revision} if revision else {}
        self._post = self.client.head("POST", self._location, POST_HEADERS | version)

    def send(self, request_id: int, body: bytes, headers: bytes) -> None:
        post = self.posts[request_id] = _Post(self, request_id, client=self.client)
        self.client.send(post, self._post, headers, body)

    def tell(self, body: bytes) -> None:
        self.client.fetch(self._post, body, self.client.origin.target.open_timeout)

    def abandon(self, request_id: int) -> None:
        if post := self.posts.pop(request_id, None):
            post.abandon()

    def listen(self) -> None:
        """The stream is the session, so it is held anyway."""

    def close(self, *, politely: bool) -> None:
        self._stream.abandon()
        for request_id in list(self.posts):
            self.abandon(request_id)
        self.client.pool.close()


class _Post(Reading):
    """Its reply is only an acknowledgement."""

    transport: LegacySse
    request_id: int

    def on_end(self, document: bytes) -> None:
        self.transport.posts.pop(self.request_id, None)

    def on_failure(self, failure: Failure) -> None:
        self.transport.posts.pop(self.request_id, None)
        if lost := lost_session(failure):
            self.transport.receiver.lose(lost)
        else:
            self.transport.receiver.fail(self.request_id, failure)
