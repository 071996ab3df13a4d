"""Making a connection: DNS, TCP, a proxy's tunnel and TLS, each timed apart."""

import base64
import ipaddress
import math
import ssl
import urllib.request
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import chain, zip_longest
from time import perf_counter
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from gevent import socket
from gevent.lock import Semaphore
from gevent.pool import Group
from gevent.queue import Empty, Queue

from loadgen.errors import CannotStart
from loadgen.metrics.meter import Meter, Phase
from loadgen.plan.model import Target
from loadgen.plan.target import is_loopback_address
from loadgen.protocol.failure import Failure, Kind, advice_for, http_kind
from loadgen.transport.base import generator_limit_failure, leave_spare_descriptors
from loadgen.transport.channel import Tls
from loadgen.transport.http.parser import ReplyParser, header_lines
from loadgen.transport.http.trust import server_names, tls_context

_ADDRESSES_LAST_S = 30.0
_HEAD_START_S = 0.25
_ROUND_TRIP_TIMEOUT_S = 3.0


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def same_origin(one: SplitResult, other: SplitResult) -> bool:
    return (one.scheme, one.hostname, port_of(one)) == (other.scheme, other.hostname, port_of(other))


def proxy_for(target: Target, url: str) -> str | None:
    """The plan's proxy, or else the one that the usual variables give for `url`."""
    proxy = target.proxy
    if proxy is None:
        parts, proxies = urlsplit(url), urllib.request.getproxies_environment()
        if not _is_exempt(parts, proxies):
            proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy:
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        parts = urlsplit(proxy)
        if parts.scheme == "http" and parts.hostname and port_of(parts):
            return proxy
    raise CannotStart(
        "The proxy, from target.proxy or the usual variables, must be http://[USER:PASSWORD@]HOST[:PORT]. "
        "Set target.proxy to such a URL, or to false for none."
    )


def _is_exempt(url: SplitResult, proxies: dict[str, str]) -> bool:
    """By NO_PROXY. The standard library knows its names, but not its address ranges or bare IPv6 addresses."""
    for entry in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ipaddress.ip_address(url.hostname or "") in ipaddress.ip_network(entry.strip(), strict=False):
                return True
    return bool(urllib.request.proxy_bypass_environment(url.netloc, proxies))  # type: ignore[attr-defined]


def authority_of(url: SplitResult) -> str:
    try:
        host = (url.hostname or "").encode("idna").decode()
    except UnicodeError:
        raise CannotStart(f"{url.hostname!r} is not a valid host name.") from None
    return (f"[{host}]" if ":" in host else host) + (f":{url.port}" if url.port else "")


class Dialer:
    def __init__(self, target: Target, meter: Meter) -> None:
        assert target.url
        self.url = urlsplit(target.url)
        proxy = proxy_for(target, target.url)
        self.proxy = urlsplit(proxy) if proxy else None
        self.authority = authority_of(self.url)
        self._peer_name = authority_of(self.proxy or self.url)
        self.tls_version: str | None = None
        self.server_name, *self._other_server_names = server_names(target)
        """For SNI and the certificate's check. The other names are dropped once one has been accepted."""
        self._target = target
        self._context = tls_context(target) if self.url.scheme == "https" else None
        self._meter = meter
        self._addresses: list[Any] = []
        self._demoted: list[Any] = []
        self._resolved_at = -math.inf
        self._resolving = Semaphore()
        self._connects = 0

    @cached_property
    def proxy_headers(self) -> dict[str, str]:
        if not self.proxy or self.proxy.username is None:
            return {}
        login = f"{unquote(self.proxy.username)}:{unquote(self.proxy.password or '')}"
        return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}

    def dial(self) -> tuple[int, Tls | None]:
        """A connected descriptor, with its TLS state. Blocks. Raises Failure."""
        failures = []
        for name in (self.server_name, *self._other_server_names):
            try:
                dialed = self._dial(name)
            except Failure as failure:
                failures.append(failure)
                if failure.kind != Kind.TLS:
                    break
            else:
                self.server_name, self._other_server_names = name, []
                return dialed
        raise failures[0]

    def _dial(self, server_name: str) -> tuple[int, Tls | None]:
        kind = Kind.PROXY if self.proxy else Kind.CONNECT_FAILED
        peer = self.proxy or self.url
        try:
            with self._connect(peer) as connection:
                tls = None
                if self._context:
                    if self.proxy:
                        self._tunnel(connection)
                    kind = Kind.TLS
                    tls = self._handshake(connection, Tls(self._context, server_name))
                return connection.detach(), tls
        except ssl.SSLCertVerificationError as error:
            reason = f"the certificate was not accepted: {error.verify_message.rstrip('.')}"
            if any(word in reason for word in ("issuer", "signed", "not trusted")):
                reason += ". For a private CA, set target.ca_file or --mcp-ca-file"
            raise Failure(Kind.TLS, reason) from None
        except OSError as error:
            reason = f"{self._peer_name}: {error.strerror or error}"
            raise (not isinstance(error, ssl.SSLError) and generator_limit_failure(error)) or Failure(
                kind, reason
            ) from None

    @property
    def reaches_loopback(self) -> bool:
        return any(is_loopback_address(address[4][0]) for address in self._addresses) and not self.proxy

    def round_trip_s(self) -> float | None:
        """The network's own share of a call: the quickest of a few bare TCP connects, to the proxy if there is one."""
        times_s = []
        for _ in range(3):
            with suppress(OSError, IndexError):
                started = perf_counter()
                with socket.socket(self._addresses[0][0]) as connection:
                    connection.settimeout(_ROUND_TRIP_TIMEOUT_S)
                    connection.connect(self._addresses[0][4])
                    times_s.append(perf_counter() - started)
        return min(times_s, default=None)

    def _resolve(self, peer: SplitResult) -> list[Any]:
        with self._resolving:
            started = perf_counter()
            if started - self._resolved_at > _ADDRESSES_LAST_S:
                try:
                    self._addresses = list(socket.getaddrinfo(peer.hostname, port_of(peer), type=socket.SOCK_STREAM))
                    self._demoted = []
                    self._meter.time(Phase.DNS, perf_counter() - started)
                except OSError:
                    # A failed look-up is not the server's failure, while we still have its addresses.
                    if not self._addresses:
                        raise
                self._resolved_at = perf_counter()
        return self._addresses

    def _connect(self, peer: SplitResult) -> socket.socket:
        """Round robin. An address that fails while another works comes last until the next look-up."""
        addresses = self._resolve(peer)
        self._connects += 1
        first, *others = _rotated(addresses, self._connects)
        # The fallbacks rotate too, or the neighbour of a dead address would get twice its share.
        others = _rotated(others, self._connects // len(addresses))
        ordered = [*_families_in_turn([first, *others]), *self._demoted]
        if len(ordered) == 1:
            return self._connect_to(first)
        index, connection = self._race(ordered)
        if index:
            self._demote(ordered[:index], ordered[index])
        return connection

    def _race(self, addresses: list[Any]) -> tuple[int, socket.socket]:
        """Happy Eyeballs (RFC 8305): an attempt that is slow goes on, while the next begins. Returns the winner."""
        outcomes: Queue[tuple[int, socket.socket | OSError]] = Queue()

        def attempt(index: int) -> None:
            try:
                outcomes.put((index, self._connect_to(addresses[index])))
            except OSError as error:
                outcomes.put((index, error))

        attempts, begun = Group(), 0
        errors: list[OSError] = []
        try:
            while len(errors) < len(addresses):
                if begun < len(addresses):
                    attempts.spawn(attempt, begun)
                    begun += 1
                with suppress(Empty):
                    index, outcome = outcomes.get(timeout=_HEAD_START_S if begun < len(addresses) else None)
                    if not isinstance(outcome, OSError):
                        return index, outcome
                    errors.append(outcome)
        finally:
            attempts.kill()
            while not outcomes.empty():
                if not isinstance(late := outcomes.get()[1], OSError):
                    late.close()
        # A machine without IPv6 says that it has no address to give, which is no shortage of ports.
        raise next((error for error in errors if not generator_limit_failure(error)), errors[0])

    def _demote(self, failed: list[Any], working: Any) -> None:
        everyone = self._addresses + self._demoted
        self._addresses = [each for each in self._addresses if each not in failed] or [working]
        self._demoted = [each for each in everyone if each not in self._addresses]
        # That a server listens on only one of IPv4 and IPv6 is too common to mention.
        if dead := [each[4][0] for each in failed if each[0] == working[0]]:
            self._meter.notice(
                "dead-address",
                f"The address {dead[0]} of {self._peer_name} took no connection, so the other addresses got its load.",
            )

    def _connect_to(self, address: Any) -> socket.socket:
        started = perf_counter()
        with ExitStack() as on_error:
            connection = on_error.enter_context(socket.socket(address[0], socket.SOCK_STREAM))
            leave_spare_descriptors(connection.fileno())
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.settimeout(self._target.open_timeout)
            connection.connect(address[4])
            on_error.pop_all()
        self._meter.time(Phase.TCP, perf_counter() - started)
        return connection

    def _tunnel(self, connection: socket.socket) -> None:
        started = perf_counter()
        destination = self.authority if self.url.port else f"{self.authority}:443"
        headers = header_lines({"Host": destination} | self.proxy_headers)
        connection.sendall(b"CONNECT %b HTTP/1.1\r\n%b\r\n" % (destination.encode(), headers))
        reply = ReplyParser()
        while not reply.status:
            reply.feed(_receive(connection))
        if reply.status >= 300:
            advice = advice_for(Failure(http_kind(407))) if reply.status == 407 else ""
            raise Failure(Kind.PROXY, f"the proxy answered CONNECT with HTTP {reply.status}. {advice}".strip())
        self._meter.time(Phase.PROXY, perf_counter() - started)

    def _handshake(self, connection: socket.socket, tls: Tls) -> Tls:
        started = perf_counter()
        while True:
            try:
                tls.engine.do_handshake()
                break
            except ssl.SSLWantReadError:
                connection.sendall(tls.outgoing.read())
                tls.incoming.write(_receive(connection))
        connection.sendall(tls.outgoing.read())
        self.tls_version = tls.engine.version()
        self._meter.time(Phase.TLS, perf_counter() - started)
        return tls


def _rotated(addresses: list[Any], steps: int) -> list[Any]:
    start = steps % (len(addresses) or 1)
    return addresses[start:] + addresses[:start]


def _families_in_turn(addresses: list[Any]) -> list[Any]:
    """Where one IPv6 address drops packets, the others are likely to."""
    same = [each for each in addresses if each[0] == addresses[0][0]]
    other = [each for each in addresses if each[0] != addresses[0][0]]
    return list(filter(None, chain.from_iterable(zip_longest(same, other))))


def _receive(connection: socket.socket) -> bytes:
    if data := connection.recv(65536):
        return bytes(data)
    raise ConnectionError("closed while the connection was being set up")
