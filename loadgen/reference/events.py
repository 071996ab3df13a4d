"""The latest SSE events, kept in memory for clients that resume with Last-Event-ID."""

from collections import deque
from itertools import count
from typing import NamedTuple

from mcp.server.streamable_http import EventCallback, EventMessage, EventStore
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types import JSONRPCMessage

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

    async def store_event(self, stream_id: str, message: JSONRPCMessage | None) -> str:
        return self._log.add(self, stream_id, message)

    async def replay_events_after(self, last_event_id: str, send_callback: EventCallback) -> str | None:
        last = next(
            (each for each in self._log.events if each.session is self and each.event_id == last_event_id), None
        )
        if last is None:
            return None
        # More can be stored while these are sent, so look again until nothing is left.
        while missed := self._after(last):
            for last in missed:
                if last.message is not None:
                    await send_callback(EventMessage(last.message, last.event_id))
        return last.stream_id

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
