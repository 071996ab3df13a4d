"""The dialects that a worker's sessions with one target share, kept in step with the server's list of tools."""

from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING
from weakref import WeakSet

import gevent

from loadgen.client.listing import read_list
from loadgen.client.session import Session
from loadgen.metrics.meter import Meter
from loadgen.protocol.dialect import STATELESS_REVISION, Dialect
from loadgen.protocol.failure import Failure
from loadgen.protocol.messages import HEADER_MISMATCH
from loadgen.protocol.mirror import Mirrored, mirrored_arguments
from loadgen.protocol.request import Json, Request

if TYPE_CHECKING:
    from loadgen.client.fast import FastSession

# A gateway that strips headers fails every call, and listing after each would double the load.
_PAUSE_BETWEEN_LISTINGS_S = 1.0


class Dialects:
    def __init__(self, capabilities: Json, meter: Meter, *, over_http: bool) -> None:
        self.mirrored: dict[str, list[Mirrored]] = {}
        """By tool, the arguments that become headers. It is changed in place."""
        self._capabilities = capabilities
        self._meter = meter
        self._over_http = over_http
        self._by_revision: dict[str, Dialect] = {}
        self._speakers: WeakSet[FastSession] = WeakSet()
        self._next_listing = 0.0

    def of(self, revision: str, speaker: FastSession | None = None) -> Dialect:
        if speaker and revision == STATELESS_REVISION:
            self._speakers.add(speaker)
        if revision not in self._by_revision:
            self._by_revision[revision] = Dialect(
                revision, self._capabilities, self.mirrored if self._over_http else None
            )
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
            # A request's bytes are cached by dialect, so a new one has them all written afresh.
            self._by_revision.pop(STATELESS_REVISION, None)
            for session in list(self._speakers):
                session.speak(session.revision)
        return unusable

    def heed(self, session: Session, request: Request, failure: Failure) -> None:
        """Where the server found a call's headers wrong, that call stays failed, but later ones may do better."""
        mismatch = failure.error.get("code") == HEADER_MISMATCH and request.method == "tools/call"
        if mismatch and self._over_http and perf_counter() >= self._next_listing:
            self._next_listing = float("inf")
            gevent.spawn(self._list_again, session)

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
