"""Opens sessions with one target. There is one connector for each target on each worker."""

from collections import deque
from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from loadgen.client.answers import capabilities
from loadgen.client.encoders import RequestEncoders
from loadgen.client.fast import FastSession
from loadgen.client.negotiation import begin, is_stateless_refusal, negotiate
from loadgen.client.session import MAX_SKIPPED, Session
from loadgen.metrics.meter import Meter
from loadgen.plan.model import Target
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.protocol.revision import HANDSHAKE_REVISIONS, STATELESS_REVISION
from loadgen.transport.http.client import HttpClient
from loadgen.transport.http.credentials import Credential
from loadgen.transport.http.legacy import LegacySse
from loadgen.transport.http.origin import Origin
from loadgen.transport.http.streamable import StreamableHttp
from loadgen.transport.stdio.transport import StdioTransport
lazy from loadgen.client.sdk.session import SdkSession
lazy from loadgen.transport.auth.oauth import ClientCredentials

type TransportName = Literal["stdio", "http", "sse"]

_HTTP_TRANSPORTS = {"http": StreamableHttp, "sse": LegacySse}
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
        render_headers: Callable[[], dict[str, str]] = dict,
    ) -> None:
        """`target` has its variables resolved. `render_headers` fills the templated headers for a new session."""
        self.target = target
        self.meter = meter
        self._render_headers = render_headers
        self.origin = Origin(target, meter) if target.url else None
        self.children: set[int] = set()
        """The process ids of the stdio servers now running."""
        self._skipped: deque[bytes] = deque(maxlen=MAX_SKIPPED)
        self._on_secret = on_secret
        self.encoders = RequestEncoders(capabilities(target.answers), meter, over_http=self.origin is not None)
        self._credentials = [Credential(token) for token in target.tokens] or [Credential()]
        if target.oauth:
            self._credentials = [ClientCredentials(target, meter, on_secret)]
        # Its import takes a second, which must not be timed as the opening of a session.
        self._new_sdk_session = SdkSession if target.client == "sdk" else None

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
            perhaps_legacy = failure.status in _PERHAPS_LEGACY and not is_stateless_refusal(failure)
            if perhaps_legacy and self.target.transport == "auto":
                try:
                    return "sse", self._negotiated("sse", legacy_wanted)
                except Failure as legacy_failure:
                    # With a status, the GET was refused too, and the POST's refusal says more.
                    if legacy_failure.status in (None, *_REDIRECTS):
                        raise
            raise

    def _negotiated(self, transport: TransportName, wanted: str) -> FastSession:
        return self._opened(self._fast_session(transport, 0), negotiate, wanted)

    def learn(self, route: Route, catalog: Catalog) -> dict[str, str]:
        """Take in what preflight found. Returns the tools that must not be called this way, with the reasons."""
        if self.origin and route.redirected_path:
            self.origin.path = route.redirected_path
        mirrors = route.transport == "http" and route.revision == STATELESS_REVISION
        return self.encoders.learn(catalog.tools) if mirrors else {}

    def open(self, route: Route, number: int) -> Session:
        """`number` counts the sessions of the whole fleet, and picks the token. Blocks. Raises Failure."""
        if not self._new_sdk_session:
            return self._opened(self._fast_session(route.transport, number), begin, route.revision)
        carrier = self._http_client(number) or StdioTransport(self.target, self.meter, self.children)
        session = self._new_sdk_session(self.target, self.meter, carrier, self.encoders, route.transport == "sse")
        return self._opened(session, begin, route.revision)

    def _fast_session(self, name: TransportName, number: int) -> FastSession:
        client = self._http_client(number)
        transport = _HTTP_TRANSPORTS[name](client) if client else StdioTransport(self.target, self.meter, self.children)
        return FastSession(self.target, self.meter, transport, self.encoders, client.session_headers if client else {})

    def _opened[S: Session](self, session: S, handshake: Callable[[S, str], None], revision: str) -> S:
        session.skipped = self._skipped
        try:
            session.connect()
            handshake(session, revision)
        except BaseException:
            session.close()
            raise
        return session

    def credential(self, number: int) -> Credential:
        """Blocks if a first token must be fetched. Raises Failure."""
        credential = self._credentials[number % len(self._credentials)]
        credential.ready()
        return credential

    def _http_client(self, number: int) -> HttpClient | None:
        if not self.origin:
            return None
        return HttpClient(self.origin, self.credential(number), self._render_headers(), self._on_secret)

    def skipped_output(self) -> str:
        """Lines to add to a failed preflight's message, or "". Close the sessions first, and redact it after."""
        lines = "".join(f"\n  {excerpt(data)}" for data in self._skipped)
        return lines and f"\nThe server also wrote this, which we skipped, since it is not a whole MCP message:{lines}"

    def close(self) -> None:
        for credential in self._credentials:
            credential.close()
