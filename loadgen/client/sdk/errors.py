"""The SDK's exceptions, as the failures that the fast client would have reported.

Nothing here quotes a pydantic error whole: it cuts its input short, and half a secret cannot be redacted.
"""

from typing import Any

import httpx2
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import CONNECTION_CLOSED, PARSE_ERROR
from pydantic import ValidationError

from loadgen.client.sdk.link import SdkCall, Undelivered
from loadgen.protocol.failure import Failure, Kind, excerpt, too_large
from loadgen.protocol.messages import encode, error_failure
from loadgen.transport.http.client import NO_ANSWER

# How the errors begin that the SDK makes up, and presents as the server's.
_UNPARSED = ("Failed to parse JSON response:", "Failed to parse SSE message:")
_STREAM_FAILED = "SSE stream failed:"


def call_failure(error: Exception, sdk_call: SdkCall, max_message: int) -> Failure:
    match error:
        case ConnectionClosedError() if sdk_call.resumes:
            return Failure(Kind.NO_REPLY, "the stream could not be resumed")
        case MCPError() if sdk_call.failure:
            return sdk_call.failure
        case ConnectionClosedError():
            return Failure(Kind.NO_REPLY, NO_ANSWER)
        case MCPError(code=code, message=message):
            if code == PARSE_ERROR and message.startswith(_UNPARSED):
                return Failure(Kind.MALFORMED, "the official client cannot read the reply as JSON-RPC")
            if code == CONNECTION_CLOSED and message.startswith(_STREAM_FAILED):
                return too_large(max_message)
            return error_failure(error.error.model_dump(exclude_none=True))
        case ValidationError():
            return rejection(error, sdk_call.result)
    return failure_of(error, max_message)


def failure_of(error: BaseException, max_message: int) -> Failure:
    match error:
        case BaseExceptionGroup():
            return failure_of(error.exceptions[0], max_message)
        case Failure():
            return error
        case Undelivered():
            return error.failure
        case httpx2.SSEError():
            return too_large(max_message)
    return Failure(Kind.MALFORMED, f"the official client raised {error!r}")


def rejection(error: ValidationError, message: object) -> Failure:
    first = error.errors(include_input=False)[0]
    reason = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(": ")
    return Failure(Kind.MALFORMED, f"the official client rejects the reply ({reason}): {excerpt(encode(message))}")


def unread_message(error: ValidationError) -> Any:
    """What the SDK could not take for JSON-RPC: the text or, if that was JSON, its value."""
    problems = error.errors()
    return next((each for each in problems if each["type"] == "missing"), problems[0])["input"]
