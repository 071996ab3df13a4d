"""Why a call was not ok. Classes come from a closed set, so they are safe as labels; details are free text."""

from enum import StrEnum


class Kind(StrEnum):
    JSONRPC_ERROR = "jsonrpc_error"
    TOOL_ERROR = "tool_error"
    EXPECTATION = "expectation"
    MALFORMED = "malformed"
    TOO_LARGE = "too_large"
    INPUT_REQUIRED = "input_required"
    TASK_FAILED = "task_failed"
    TIMEOUT = "timeout"
    CONNECT_FAILED = "connect_failed"
    TLS = "tls"
    PROXY = "proxy"
    AUTH = "auth"
    CONNECTION_LOST = "connection_lost"
    NO_REPLY = "no_reply"
    SESSION_LOST = "session_lost"
    CHILD_EXIT = "child_exit"
    GENERATOR_LIMIT = "generator_limit"
    """We ran out of descriptors or ports: never the server's fault."""
    TASK_EXCEPTION = "task_exception"
    """A user's Python task raised."""
    CANCELLED = "cancelled"
    """We ended the call on purpose. It is an outcome of its own, not an error."""


class Failure(Exception):
    """Handed to a callback on the fast path, raised by the blocking one."""

    def __init__(
        self,
        kind: str,
        detail: str = "",
        *,
        status: int | None = None,
        error: dict[str, object] | None = None,
        headers: dict[str, str] | None = None,
    ) -> None:
        """`kind` is a `Kind` or `http_kind(status)`. `error` is the JSON-RPC error, `headers` the HTTP reply's."""
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = str(kind)
        self.detail = detail
        self.status = status
        self.error = error or {}
        self.headers = headers or {}


def http_kind(status: int) -> str:
    return f"http_{status}"
