"""Serves a run's live figures to Prometheus, from a process that may also be sending the load."""

import errno
import re
import socket
import sys
from collections import deque
from collections.abc import Iterator
from itertools import pairwise
from time import monotonic
from wsgiref.types import StartResponse, WSGIEnvironment

from gevent.event import Event
from gevent.lock import Semaphore
from gevent.pywsgi import WSGIServer

from loadgen.errors import CannotStart
from loadgen.prometheus.metrics import exposition
from loadgen.summary.aggregator import Aggregator
from loadgen.text import printable

_LOOPBACK = "127.0.0.1"
DEFAULT_ADDRESS = f"{_LOOPBACK}:9646"
_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]\s]+)\]|(?P<host>[\w.-]+)):)?(?P<port>[0-9]{1,5})", re.ASCII)

# Prometheus scrapes once a minute unless told otherwise, and is commonly told 15 or 30 seconds.
_LONGEST_WAIT_S = 65.0
_USUAL_INTERVAL_S = 15.0
_UNSCRAPED_WAIT_S = 5.0
_SILENT_WAIT_S = 2.0

_MAX_CONNECTIONS = 64
_IDLE_TIMEOUT_S = 10.0


class _TimeoutServer(WSGIServer):
    def handle(self, sock: socket.socket, address: str) -> None:
        sock.settimeout(_IDLE_TIMEOUT_S)
        super().handle(sock, address)


class Exporter:
    def __init__(self, address: str | None) -> None:
        """`address` is `[HOST:]PORT`, `off`, or None for the default."""
        self._chosen = (address or "").strip()
        self._listening = False
        self._aggregator = Aggregator()
        self._one_at_a_time = Semaphore()
        self._scrapes_at: deque[float] = deque(maxlen=8)
        self._next_scrape = Event()
        self._has_prometheus = False

    def open(self) -> str | None:
        """Listen, if not yet. Returns a warning if the default port is taken, and raises for a chosen one."""
        if self._listening or self._chosen.lower() == "off":
            return None
        host, port = host_and_port(self._chosen or DEFAULT_ADDRESS)
        try:
            family, *_, where = socket.getaddrinfo(host, port, socket.AF_INET6 if ":" in host else socket.AF_INET)[0]
            listener = socket.create_server(where, family=family, dualstack_ipv6=host == "::")
        except (OSError, ValueError) as error:
            busy = isinstance(error, OSError) and error.errno == errno.EADDRINUSE
            why = "it is in use" if busy else getattr(error, "strerror", None) or str(error)
            problem = f"Metrics cannot be served on {printable(host)}, port {port}: {why}."
            advice = "Give --mcp-metrics another [HOST:]PORT, or `off`."
            if self._chosen:
                raise CannotStart(f"{problem} {advice}") from None
            return f"{problem} This run has no live metrics. {advice}"
        listener.setblocking(False)
        # Without a name, the server would look its own up in DNS.
        _TimeoutServer(listener, self._answer, spawn=_MAX_CONNECTIONS, log=None, environ={"SERVER_NAME": "-"}).start()
        self._listening = True
        return None

    def watch(self, aggregator: Aggregator) -> None:
        self._aggregator = aggregator

    def _answer(self, request: WSGIEnvironment, respond: StartResponse) -> Iterator[bytes]:
        if request["PATH_INFO"].rstrip("/") != "/metrics":
            respond("404 Not Found", [("Content-Type", "text/plain")])
            yield b"The metrics are at /metrics.\n"
            return
        with self._one_at_a_time:
            # Taken before reading, so that a scrape which began before the run's end does not pass for its last.
            scrape, began_at = self._next_scrape, monotonic()
            body = exposition(self._aggregator)
        headers = [("Content-Type", "text/plain; version=0.0.4; charset=utf-8"), ("Content-Length", str(len(body)))]
        respond("200 OK", [*headers, ("Connection", "close")])
        yield body
        # Once Prometheus has come, a health check or a curl must not pass for its last scrape.
        is_prometheus = "HTTP_X_PROMETHEUS_SCRAPE_TIMEOUT_SECONDS" in request
        if is_prometheus and not self._has_prometheus:
            self._has_prometheus = True
            self._scrapes_at.clear()
        if is_prometheus or not self._has_prometheus:
            self._scrapes_at.append(began_at)
            scrape.set()

    def await_last_scrape(self, *, fleet: bool) -> None:
        """Block until the figures as they now stand have been scraped, or are unlikely to be."""
        if not self._listening:
            return
        scrape = self._next_scrape = Event()
        wait_s = last_scrape_wait_s([monotonic() - at for at in self._scrapes_at], fleet=fleet)
        if not scrape.wait(min(wait_s, _SILENT_WAIT_S)) and (left_s := wait_s - _SILENT_WAIT_S) > 0:
            if self._scrapes_at:
                print(f"Waiting up to {left_s:.0f} s for the last metrics to be scraped.", file=sys.stderr, flush=True)
            scrape.wait(left_s)


def last_scrape_wait_s(ages_s: list[float], *, fleet: bool) -> float:
    """`ages_s` says how long ago the latest scrapes were, oldest first."""
    if fleet:
        return _LONGEST_WAIT_S if ages_s else _UNSCRAPED_WAIT_S
    if not ages_s:
        return 0.0
    # Somebody is waiting at a terminal, so a scraper that is overdue is assumed to be gone.
    interval_s = max((older - newer for older, newer in pairwise(ages_s)), default=_USUAL_INTERVAL_S)
    return max(0.0, min(interval_s + _SILENT_WAIT_S, _LONGEST_WAIT_S) - ages_s[-1])


def host_and_port(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match["port"]) < 65536:
        raise CannotStart(
            f'--mcp-metrics is "{printable(address)}". Give a port from 1 to 65535, '
            "with or without a host (9646, 0.0.0.0:9646, [::]:9646), or `off`."
        )
    return match["v6"] or match["host"] or _LOOPBACK, int(match["port"])
