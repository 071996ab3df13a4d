"""Samples the server's CPU, memory and descriptors: our own children, a given process, or a Prometheus endpoint."""

from collections.abc import Collection
from time import perf_counter
from typing import Any
from urllib.parse import urlsplit

import gevent
lazy import httpx
lazy from prometheus_client.parser import text_string_to_metric_families

from loadgen.client.connector import Connector
from loadgen.metrics.resources import ProcessWatch, Usage
from loadgen.transport.http.dialer import proxy_for, same_origin
from loadgen.transport.http.trust import tls_context

_SCRAPE_EVERY_S = 1.0
_SCRAPE_TIMEOUT_S = 5.0
_MAX_SCRAPE_BYTES = 16 << 20
_LATE_COLLECTORS = ("nodejs_", "jvm_", "dotnet_")
_CPU, _RSS, _FDS = "process_cpu_seconds_total", "process_resident_memory_bytes", "process_open_fds"


class ServerWatch:
    def __init__(self, connector: Connector, *, first_worker: bool) -> None:
        """Every worker watches its own children. A server that they share is watched by the first."""
        target = connector.target
        self._connector = connector
        self._roots: Collection[int] = [target.pid] if target.pid and first_worker else connector.children
        self._processes = ProcessWatch()
        self._scraped: Usage | None = None
        self._scraper = gevent.spawn(self._scrape, target.metrics_url) if target.metrics_url and first_worker else None
        if target.pid and first_worker and not self._processes.sample(self._roots):
            connector.meter.notice("pid", f"Process {target.pid} cannot be read here, so the server is not sampled.")

    def look_again(self) -> None:
        self._processes.look_again()

    def sample(self) -> Usage | None:
        scraped, self._scraped = self._scraped, None
        return scraped if self._scraper is not None else self._processes.sample(self._roots)

    def _scrape(self, url: str) -> None:
        target, before = self._connector.target, None
        with httpx.Client(verify=tls_context(target), proxy=proxy_for(target, url), trust_env=False) as client:
            while True:
                try:
                    with client.stream("GET", url, timeout=_SCRAPE_TIMEOUT_S, **self._as_for_target(url)) as reply:
                        page = next(reply.raise_for_status().iter_text(_MAX_SCRAPE_BYTES), "")
                    # Parsing a whole page in Python would hold up the calls.
                    wanted = "\n".join(line for line in page.split("\n") if line.startswith((_CPU, _RSS, _FDS)))
                    totals: dict[str, float] = {}
                    for family in text_string_to_metric_families(wanted):
                        for sample in family.samples:
                            totals[sample.name] = totals.get(sample.name, 0) + sample.value
                    now = perf_counter(), totals[_CPU]
                    if before and now[1] >= before[1]:
                        rss_bytes, descriptors = (int(totals.get(name, 0)) or None for name in (_RSS, _FDS))
                        late = any(f"\n{prefix}" in page for prefix in _LATE_COLLECTORS)
                        self._scraped = Usage(now[0] - before[0], now[1] - before[1], rss_bytes, descriptors, late)
                    before = now
                except (httpx.HTTPError, ValueError, KeyError, OverflowError) as error:
                    self._connector.meter.notice(
                        "metrics-url", f"target.metrics_url gave no process metrics: {error!r}"
                    )
                gevent.sleep(_SCRAPE_EVERY_S)

    def _as_for_target(self, url: str) -> dict[str, Any]:
        """The target's headers and TLS name, where the page is at its origin."""
        origin = self._connector.origin
        if not origin or not same_origin(urlsplit(url), origin.dialer.url):
            return {}
        token = self._connector.credential(0).token
        headers = self._connector.target.headers | ({"Authorization": f"Bearer {token}"} if token else {})
        return {"headers": headers, "extensions": {"sni_hostname": origin.dialer.server_name}}

    def close(self) -> None:
        if self._scraper is not None:
            self._scraper.kill()
