"""The encoders that a worker's sessions with one target share, kept in step with the server's list of tools."""

from contextlib import suppress
from time import perf_counter

import gevent

from loadgen.client.listing import read_list
from loadgen.client.session import Call, Session
from loadgen.metrics.meter import Meter
from loadgen.protocol.failure import Failure
from loadgen.protocol.messages import HEADER_MISMATCH
from loadgen.protocol.mirror import Mirrored, mirrored_arguments
from loadgen.protocol.request import Json
from loadgen.protocol.revision import STATELESS_REVISION, RequestEncoder

# A gateway that strips headers fails every call, and listing after each would double the load.
_PAUSE_BETWEEN_LISTINGS_S = 1.0


class RequestEncoders:
    def __init__(self, capabilities: Json, meter: Meter, *, over_http: bool) -> None:
        self.mirrored: dict[str, list[Mirrored]] = {}
        """By tool, the arguments that become headers. It is changed in place."""
        self._capabilities = capabilities
        self._meter = meter
        self._over_http = over_http
        self._by_revision: dict[str, RequestEncoder] = {}
        self._next_listing = 0.0

    def of(self, revision: str) -> RequestEncoder:
        if revision not in self._by_revision:
            mirrored = self.mirrored if self._over_http else None
            self._by_revision[revision] = RequestEncoder(revision, self._capabilities, mirrored)
        return self._by_revision[revision]

    def learn(self, tools: list[Json]) -> dict[str, str]:
        """Take in which arguments become headers. Returns the tools whose annotations break the rules, and how."""
        mirrored, unusable = {}, {}
        for tool in tools:
            try:
                mirrored[tool["name"]] = mirrored_arguments(tool.get("inputSchema"))
            except ValueError as error:
                unusable[tool["name"]] = str(error)
        if mirrored != self.mirrored:
            self.mirrored.clear()
            self.mirrored.update(mirrored)
            self.of(STATELESS_REVISION).cache_key = object()
        return unusable

    def fail(self, session: Session, call: Call, failure: Failure) -> None:
        """End a call with that failure. If the server found its headers wrong, list the tools again for later calls."""
        mismatch = failure.error.get("code") == HEADER_MISMATCH and call.request.method == "tools/call"
        if mismatch and self._over_http and perf_counter() >= self._next_listing:
            self._next_listing = float("inf")
            gevent.spawn(self._list_again, session)
        call.done(call, failure)

    def _list_again(self, session: Session) -> None:
        known = dict(self.mirrored)
        try:
            with suppress(Failure):
                self.learn(read_list(session, "tools/list"))
        finally:
            self._next_listing = perf_counter() + _PAUSE_BETWEEN_LISTINGS_S
        if self.mirrored != known:
            text = "The server changed which arguments it wants as headers. Calls failed until we had its new list."
            self._meter.notice("mirrored-headers", text)
