"""What all of a worker's HTTP sessions with one target share."""

from urllib.parse import quote, urljoin, urlsplit

from loadgen import __version__
from loadgen.metrics.meter import Meter
from loadgen.plan.model import Target
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.http.compression import ACCEPTED_ENCODINGS
from loadgen.transport.http.dialer import Dialer, same_origin
from loadgen.transport.http.idle import IdleTimeouts
from loadgen.transport.http.trust import public_url


class Origin:
    def __init__(self, target: Target, meter: Meter) -> None:
        self.target = target
        self.meter = meter
        self.dialer = Dialer(target, meter)
        self.path = self.dialer.url.path or "/"
        """Preflight moves it where the server redirects. The query, which may hold a secret, stays as given."""
        self.idle_timeouts = IdleTimeouts()
        self.public_url = public_url(target)
        # A proxy is given plain HTTP by its whole URL; HTTPS goes through a tunnel.
        self._through_proxy = self.dialer.proxy is not None and self.dialer.url.scheme == "http"
        self.has_streamed = False
        """Whether a GET for events has ever been answered with a stream."""

    @property
    def location(self) -> str:
        return self.path + (f"?{self.dialer.url.query}" if self.dialer.url.query else "")

    def locate(self, reference: str, what: str) -> str:
        """The path and query of a URL that the server gave. Raises Failure unless it is the target's own origin."""
        url = self.dialer.url
        try:
            other = urlsplit(urljoin(url._replace(path=self.path).geturl(), reference))
            # Only the path is taken: connections go to the plan's address, whichever name the server used.
            if same_origin(url, other) or same_origin(self.public_url, other):
                return (other.path or "/") + (f"?{other.query}" if other.query else "")
        except ValueError:
            raise Failure(Kind.MALFORMED, f"{what} {reference!r}, which is not a URL") from None
        elsewhere = other._replace(query="").geturl()
        raise Failure(
            Kind.MALFORMED,
            f"{what} {elsewhere}, which is another origin. Neither load nor credentials follow it there: "
            "if you trust that address, name it as the target",
        )

    def request_target(self, location: str) -> str:
        prefix = f"http://{self.dialer.authority}" if self._through_proxy else ""
        return prefix + quote(location, safe="%/?:@!$&()*+,;=~[]")

    def default_headers(self) -> dict[str, str]:
        headers = {"Host": self.dialer.authority, "User-Agent": f"mcp-loadgen/{__version__}"}
        if self.target.compression:
            headers["Accept-Encoding"] = ACCEPTED_ENCODINGS
        if not self.target.reuse_connections:
            headers["Connection"] = "close"
        return headers | (self.dialer.proxy_headers if self._through_proxy else {})
