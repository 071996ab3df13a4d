"""Opens sessions with one target. There is one connector for each target on each worker."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec import Struct

from loadgen.client.answers import capabilities
from loadgen.client.dialects import Dialects
from loadgen.client.fast import FastSession
from loadgen.client.negotiation import is_stateless_refusal, negotiate
from loadgen.client.session import MAX_SKIPPED, Session
from loadgen.metrics.meter import Meter
from loadgen.plan.model import Target
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.dialect import HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.transport.auth.credentials import Credential
from loadgen.transport.base import Transport
from loadgen.transport.http.client import HttpClient
from loadgen.transport.http.legacy import LegacySse
from loadgen.transport.http.origin import Origin
from loadgen.transport.http.streamable import StreamableHttp
from loadgen.transport.stdio.transport import Stdio
lazy from loadgen.client.sdk import open_session
lazy from loadgen.transport.auth.oauth import ClientCredentials

type TransportName = Literal["stdio", "http", "sse"]

_REDIRECTS = (301, 302, 307, 308)
_MAX_REDIRECTS = 3
_PERHAPS_LEGACY = (400, 404, 405)


class Route(Struct, frozen=True):
    """What preflight found out about reaching the server. It holds no secret."""

    transport: TransportName
    revision: str
    redirected_path: str | None = None


class Connector:
    def __init__(
        self,
        target: Target,
        meter: Meter,
        on_secret: Callable[[str], None],
        stand_in_headers: Callable[[], dict[str, str]] = dict,
    ) -> None:
        """`target` has its variables resolved. `stand_in_headers` renders templated headers for a new session."""
        self.target = target
        self.meter = meter
        self.stand_in_headers = stand_in_headers
        self.origin = Origin(target, meter) if target.url else None
        self.children: set[int] = set()
        """The process ids of the stdio servers now running."""
        self.skipped: deque[bytes] = deque(maxlen=MAX_SKIPPED)
        self._on_secret = on_secret
        self.dialects = Dialects(capabilities(target.answers), meter, over_http=self.origin is not None)
        self._credentials = [Credential(token) for token in target.tokens] or [Credential()]
        if target.oauth:
            self._credentials = [ClientCredentials(target, meter, on_secret)]
        # Its import takes a second, which must not be timed as the opening of a session.
        self._open_sdk_session = open_session if target.client == "sdk" else None

    def detect(self) -> tuple[FastSession, Route]:
        """Open a first session, trying whatever the plan leaves open. Blocks. Raises Failure."""
        transport, session = self._detect_http(self.origin) if self.origin else self._detect_stdio()
        if self.target.protocol not in ("auto", session.revision):
            session.close()
            wanted = self.target.protocol
            raise Failure(Kind.MALFORMED, f"target.protocol is {wanted}, but the server offers {session.revision}")
        moved = self.origin and self.origin.path != (self.origin.dialer.url.path or "/")
        return session, Route(transport, session.revision, self.origin.path if self.origin and moved else None)

    def _detect_stdio(self) -> tuple[TransportName, FastSession]:
        try:
            return "stdio", self._negotiated("stdio", self.target.protocol)
        except Failure as failure:
            if failure.kind != Kind.CHILD_EXIT or self.target.protocol != "auto":
                raise
            # Some servers die of a request that they do not know.
            return "stdio", self._negotiated("stdio", HANDSHAKE_REVISIONS[-1])

    def _detect_http(self, origin: Origin, redirects: int = 0) -> tuple[TransportName, FastSession]:
        try:
            return self._try_http_transports()
        except Failure as failure:
            if failure.status not in _REDIRECTS or "location" not in failure.headers or redirects == _MAX_REDIRECTS:
                raise
            origin.path = origin.locate(failure.headers["location"], "the server redirects to").partition("?")[0]
            return self._detect_http(origin, redirects + 1)

    def _try_http_transports(self) -> tuple[TransportName, FastSession]:
        wanted = self.target.protocol
        legacy_wanted = HANDSHAKE_REVISIONS[-1] if wanted == "auto" else wanted
        if self.target.transport == "sse":
            return "sse", self._negotiated("sse", legacy_wanted)
        try:
            return "http", self._negotiated("http", wanted)
        except Failure as failure:
            if (
                self.target.transport == "auto"
                and failure.status in _PERHAPS_LEGACY
                and not is_stateless_refusal(failure)
            ):
                try:
                    return "sse", self._negotiated("sse", legacy_wanted)
                except Failure as legacy_failure:
                    # With a status, the GET was refused too, and the POST's refusal says more.
                    if legacy_failure.status in (None, *_REDIRECTS):
                        raise
            raise

    def _negotiated(self, transport: TransportName, wanted: str) -> FastSession:
        with self._opening(transport, 0) as session:
            negotiate(session, wanted)
        return session

    def learn(self, route: Route, catalog: Catalog) -> dict[str, str]:
        """Take in what preflight found. Returns the tools that must not be called this way, with the reasons."""
        if self.origin and route.redirected_path:
            self.origin.path = route.redirected_path
        mirrors = route.transport == "http" and route.revision == STATELESS_REVISION
        return self.dialects.learn(catalog.tools) if mirrors else {}

    def open(self, route: Route, number: int) -> Session:
        """`number` is the session's place in the whole fleet, which picks its token. Blocks. Raises Failure."""
        if self._open_sdk_session:
            return self._open_sdk_session(self, route, number)
        with self._opening(route.transport, number) as session:
            session.begin(route.revision)
        return session

    def credential(self, number: int) -> Credential:
        credential = self._credentials[number % len(self._credentials)]
        credential.ready()
        return credential

    def http_client(self, number: int, stand_ins: dict[str, str]) -> HttpClient:
        """Blocks if a first token must be fetched. Raises Failure."""
        assert self.origin
        for value in stand_ins.values():
            self._on_secret(value)
        return HttpClient(self.origin, self.credential(number), self.target.headers, stand_ins, self._on_secret)

    @contextmanager
    def _opening(self, name: TransportName, number: int) -> Iterator[FastSession]:
        stand_ins = self.stand_in_headers()
        transport: Transport
        if self.origin:
            client = self.http_client(number, stand_ins)
            transport = StreamableHttp(client) if name == "http" else LegacySse(client)
        else:
            transport = Stdio(self.target, self.meter, self.children)
        session = FastSession(self.target, self.meter, transport, self.dialects, stand_ins)
        session.skipped = self.skipped
        try:
            transport.open(session)
            yield session
        except BaseException:
            session.close()
            raise

    def skipped_output(self) -> str:
        """Lines to add to a failed preflight's message, or "". Close the sessions first, and redact it after."""
        lines = "".join(f"\n  {excerpt(data)}" for data in self.skipped)
        return lines and f"\nThe server also wrote this, which we skipped, since it is not a whole MCP message:{lines}"

    def close(self) -> None:
        for credential in self._credentials:
            credential.close()
