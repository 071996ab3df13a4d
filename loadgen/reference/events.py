"""The latest SSE events, kept in memory for clients that resume with Last-Event-ID."""

from collections import deque
from itertools import count
from typing import NamedTuple

import anyio
from mcp.server.streamable_http import GET_STREAM_KEY, EventCallback, EventMessage, EventStore
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import JSONRPCError, JSONRPCMessage, JSONRPCResponse

MAX_EVENTS = 10_000
MAX_EVENT_BYTES = 64 * 1024 * 1024


class Event(NamedTuple):
    session: EventStore
    stream_id: str
    event_id: str
    message: JSONRPCMessage | None
    size_bytes: int


class EventLog:
    """Every session's events under one bound; the oldest go first."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self._ids = count(1)
        self._size_bytes = 0

    def add(self, session: EventStore, stream_id: str, message: JSONRPCMessage | None) -> str:
        size_bytes = len(message.model_dump_json()) if message else 0
        event = Event(session, stream_id, str(next(self._ids)), message, size_bytes)
        self.events.append(event)
        self._size_bytes += size_bytes
        while len(self.events) > MAX_EVENTS or self._size_bytes > MAX_EVENT_BYTES:
            self._size_bytes -= self.events.popleft().size_bytes
        return event.event_id


class SessionEvents(EventStore):
    def __init__(self, log: EventLog) -> None:
        self._log = log
        self._stored = anyio.Event()

    async def store_event(self, stream_id: str, message: JSONRPCMessage | None) -> str:
        self._stored.set()
        self._stored = anyio.Event()
        return self._log.add(self, stream_id, message)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str | None:
        """Follows a call's stream to its answer, and leaves only the GET stream for the SDK to carry on.

        The SDK would end a resumed stream while it thinks the old one open, and lose what comes as it takes over.
        """
        last = next(
            (each for each in self._log.events if each.session is self and each.event_id == last_event_id), None
        )
        if last is None:
            return None
        while not isinstance(last.message, JSONRPCResponse | JSONRPCError):
            if not (missed := self._after(last)):
                if last.stream_id == GET_STREAM_KEY:
                    return GET_STREAM_KEY
                await self._stored.wait()
            for last in missed:
                if last.message is not None:
                    await send_callback(EventMessage(last.message, last.event_id))
        return None

    def _after(self, last: Event) -> list[Event]:
        return [
            event
            for event in self._log.events
            if event.session is self and event.stream_id == last.stream_id and int(event.event_id) > int(last.event_id)
        ]


class ResumableSessions(StreamableHTTPSessionManager):
    """Gives each new session a store of its own.

    The SDK names a stream by its request id alone, so one shared store would replay a session's events to another.
    """

    _log: EventLog

    @property
    def event_store(self) -> EventStore | None:
        return SessionEvents(self._log)

    @event_store.setter
    def event_store(self, _: EventStore | None) -> None:
        self._log = EventLog()
