"""Everything that a worker measures apart from the calls themselves. All names come from closed sets."""

from collections import Counter, defaultdict
from enum import StrEnum

from msgspec import Struct

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import add_counts


class Count(StrEnum):
    BYTES_SENT = "bytes_sent"
    BYTES_RECEIVED = "bytes_received"
    CONNECTIONS_OPENED = "connections_opened"
    CONNECTIONS_CLOSED = "connections_closed"
    STREAMS_OPENED = "streams_opened"
    STREAMS_CLOSED = "streams_closed"
    SESSIONS_OPENED = "sessions_opened"
    SESSIONS_CLOSED = "sessions_closed"
    SESSIONS_ABANDONED = "sessions_abandoned"
    SESSIONS_LOST = "sessions_lost"
    SESSIONS_REFUSED = "sessions_refused"
    CHILD_STARTS = "child_starts"
    CHILD_CRASHES = "child_crashes"
    RETRIES = "retries"
    RESUMES = "resumes"
    PROGRESS_NOTIFICATIONS = "progress_notifications"
    RESOURCE_UPDATES = "resource_updates"
    LIST_CHANGES = "list_changes"
    SERVER_REQUESTS = "server_requests"
    INPUT_ROUNDS = "input_rounds"
    TASK_POLLS = "task_polls"
    TOKEN_REFRESHES = "token_refreshes"
    STRAY_REPLIES = "stray_replies"
    NOISE_LINES = "noise_lines"


class Phase(StrEnum):
    DNS = "dns"
    TCP = "tcp"
    PROXY = "proxy"
    TLS = "tls"
    TOKEN = "token"
    SPAWN = "spawn"
    DISCOVER = "discover"
    INITIALIZE = "initialize"
    SESSION_OPEN = "session_open"
    FIRST_PROGRESS = "first_progress"
    INPUT_ROUND = "input_round"
    TASK = "task"
    TASK_POLL_WAIT = "task_poll_wait"
    """Our last pause between a task's polls: the most of its latency that can be ours."""
    RECOVERY = "recovery"
    SESSION_CLOSE = "session_close"


class Readings(Struct, array_like=True):
    counts: dict[Count, int] = {}
    phases: dict[Phase, Histogram] = {}
    notices: dict[str, str] = {}
    """Warnings by topic: only the first on each is kept."""

    def add(self, other: Readings) -> None:
        add_counts(self.counts, other.counts)
        for phase, histogram in other.phases.items():
            self.phases.setdefault(phase, Histogram()).add(histogram)
        for topic, text in other.notices.items():
            self.notices.setdefault(topic, text)

    def count(self, name: Count) -> int:
        return self.counts.get(name, 0)

    @property
    def open_connections(self) -> int:
        return self.count(Count.CONNECTIONS_OPENED) - self.count(Count.CONNECTIONS_CLOSED)

    @property
    def open_streams(self) -> int:
        return self.count(Count.STREAMS_OPENED) - self.count(Count.STREAMS_CLOSED)

    @property
    def open_sessions(self) -> int:
        ended = (Count.SESSIONS_CLOSED, Count.SESSIONS_ABANDONED, Count.SESSIONS_LOST)
        return self.count(Count.SESSIONS_OPENED) - sum(map(self.count, ended))


class Meter:
    def __init__(self) -> None:
        # Plain attributes, since every call moves them.
        self.bytes_sent = 0
        self.bytes_received = 0
        self._counts: Counter[Count] = Counter()
        self._durations_s: defaultdict[Phase, list[float]] = defaultdict(list)
        self._notices: dict[str, str] = {}

    def count(self, name: Count) -> None:
        self._counts[name] += 1

    def time(self, phase: Phase, seconds: float) -> None:
        self._durations_s[phase].append(seconds)

    def notice(self, topic: str, text: str) -> None:
        self._notices.setdefault(topic, text)

    def take(self) -> Readings:
        """What was measured since the last time."""
        readings = Readings(
            {**self._counts, Count.BYTES_SENT: self.bytes_sent, Count.BYTES_RECEIVED: self.bytes_received},
            {phase: Histogram.of(durations_s) for phase, durations_s in self._durations_s.items()},
            self._notices,
        )
        self.bytes_sent = self.bytes_received = 0
        self._counts.clear()
        self._durations_s.clear()
        self._notices = {}
        return readings
