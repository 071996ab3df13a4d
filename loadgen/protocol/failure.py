"""Why a call was not ok. Classes come from a closed set, so they are safe as labels; details are free text."""

from collections.abc import Mapping
from enum import StrEnum

EXCERPT_BYTES = 16384


class Kind(StrEnum):
    JSONRPC_ERROR = "jsonrpc_error"
    TOOL_ERROR = "tool_error"
    ERROR_TEXT = "error_text"
    """A tool's result begins as an error does, though it is not marked `isError`."""
    OUTPUT_SCHEMA = "output_schema"
    """A tool's `structuredContent` is missing, or breaks the `outputSchema` that the tool declares."""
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
    """We ran out of descriptors, ports or memory for replies: never the server's fault."""
    GENERATOR_ERROR = "generator_error"
    """A request could not be encoded, or our own code raised: never the server's fault."""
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
        detail = detail[:EXCERPT_BYTES]
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = str(kind)
        self.detail = detail
        self.status = status
        self.error = error or {}
        self.headers = headers or {}


def http_kind(status: int) -> str:
    return f"http_{status}"


def retry_after_s(headers: Mapping[str, str], otherwise: float) -> float:
    asked = headers.get("retry-after", "")
    return float(asked) if asked.isdecimal() else otherwise


def too_large(limit: int) -> Failure:
    return Failure(Kind.TOO_LARGE, f"a message is over the limit of {limit:,} bytes (target.max_message)")


def unencodable(method: str, error: Exception) -> Failure:
    return Failure(Kind.GENERATOR_ERROR, f"{method} was not sent, since it cannot be written as JSON: {error}")


def excerpt(data: bytes) -> str:
    """The start of what a server sent, for a failure's detail.

    It is much longer than anything shown, so that a secret within the part shown is whole when it is redacted.
    """
    return data[:EXCERPT_BYTES].decode(errors="replace").strip()


_ADVICE = {
    http_kind(401): "The server wants credentials, or rejects these: see target.headers, tokens and oauth.",
    http_kind(403): "The credentials may lack a scope, or a gateway may refuse our Host or Origin.",
    http_kind(404): "Check the URL's path, which often ends in /mcp.",
    http_kind(407): "The proxy wants credentials: give them in its URL.",
    http_kind(421): "The server does not answer to this Host: use its public name, or add this one to those allowed.",
    http_kind(429): "A rate limit was reached before any load: wait, or use credentials with a higher one.",
    Kind.TIMEOUT: "If it is meant to take so long, raise load.deadline for a call, or target.open_timeout.",
    Kind.SESSION_LOST: "If several replicas serve this URL, the gateway needs session affinity.",
    Kind.ERROR_TEXT: "If this is a good result, give the entry an `expect`, which replaces this guess.",
    Kind.OUTPUT_SCHEMA: "The official clients reject it too. To go on regardless, set expect.output_schema to false.",
    Kind.INPUT_REQUIRED: "Script the reply in target.answers.",
}
# By OpenSSL's names for what went wrong.
_TLS_ADVICE = {
    "CERTIFICATE_REQUIRED": "The server wants a client certificate: see target.cert_file and key_file.",
    "ALERT_UNKNOWN_CA": "The server does not trust the issuer of target.cert_file.",
    "WRONG_VERSION_NUMBER": "The server does not seem to speak TLS on this port: try http://.",
}


def advice_for(failure: Failure) -> str:
    """What to try, where preflight meets this failure."""
    if failure.kind == Kind.TLS:
        return next((advice for sign, advice in _TLS_ADVICE.items() if sign in failure.detail), "")
    return _ADVICE.get(failure.kind, "")
