"""JSON-RPC messages as they arrive, and the judgement of a result."""

import json
import math
import re
from typing import Any

import msgspec

from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.protocol.request import Json, Request

METHOD_NOT_FOUND = -32601
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}
"""The methods whose results come in pages, each with the member that holds the entries."""

# The member without which a result is not an answer to that method.
_PAYLOAD = LISTS | {
    "tools/call": "content",
    "resources/read": "contents",
    "prompts/get": "messages",
    "completion/complete": "completion",
    "server/discover": "supportedVersions",
}


class Message(msgspec.Struct, gc=False):
    """Members take any type, so that a badly formed reply can still be matched to its call and fail it."""

    jsonrpc: Any = None
    id: Any = None
    method: Any = None
    params: Any = None
    result: Any = None
    error: Any = None


decode = msgspec.json.Decoder(Message | list[Message]).decode
encode = msgspec.json.Encoder().encode
UNDECODABLE = (msgspec.MsgspecError, ValueError, RecursionError)
UNENCODABLE = (msgspec.MsgspecError, TypeError, ValueError, OverflowError, RecursionError)

_VERSION = rb'(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?'
_ID = rb'"id"\s*:\s*"?(\d{1,18})"?\s*'
_OUTCOME = rb'"(?:result|error)"\s*:'
_REPLY_ID_FIRST = re.compile(rb"\s*\{\s*%b%b,\s*%b%b" % (_VERSION, _ID, _VERSION, _OUTCOME))
_REPLY_ID_LAST = re.compile(rb'\s*\{\s*%b%b.*,\s*%b(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*' % (_VERSION, _OUTCOME, _ID))


def encode_exactly(value: Json) -> bytes:
    """Raises one of UNENCODABLE, also for NaN and infinity, which `encode` would write as null."""
    data = encode(value)
    if b"null" in data:
        _refuse_non_finite(value)
    return data


def _refuse_non_finite(value: object) -> None:
    if isinstance(value, (dict, list, tuple)):
        for each in value.values() if isinstance(value, dict) else value:
            _refuse_non_finite(each)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"JSON has no number {value}")


def decode_leniently(data: bytes) -> Message | list[Message]:
    """Also takes what one of the official clients does: half a surrogate pair, broken UTF-8, a BOM, and NaN.

    It is several times slower than `decode`. Raises one of UNDECODABLE.
    """
    value = json.loads(data.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
    return decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def id_of_broken_reply(data: bytes) -> int:
    """The request that undecodable data is plainly the reply to, or 0. A log line that quotes a reply is not one."""
    found = _REPLY_ID_FIRST.match(data) or (b'"jsonrpc"' in data and _REPLY_ID_LAST.fullmatch(data))
    return int(found[1]) if found else 0


def member(holder: object, *path: str) -> Any:
    """The value at that path in what a server sent, which may have any shape. None if there is none."""
    for key in path:
        holder = holder.get(key) if isinstance(holder, dict) else None
    return holder


def list_in(holder: object, *path: str) -> list[Any]:
    return value if isinstance(value := member(holder, *path), list) else []


def object_in(holder: object, *path: str) -> Json:
    return value if isinstance(value := member(holder, *path), dict) else {}


def as_request_id(value: object) -> int:
    """One of our ids, which may have come back as a string. 0 for anything else."""
    if isinstance(value, str) and value.isascii() and value.isdigit() and len(value) < 20:
        return int(value)
    return value if type(value) is int else 0


def requires_task(failure: Failure) -> bool:
    """Whether a tool was not run because it runs only as a task, which the call did not ask for."""
    extensions = object_in(failure.error, "data", "requiredCapabilities", "extensions")
    return failure.error.get("code") == MISSING_CAPABILITY and TASKS_EXTENSION in extensions


def error_failure(error: Any) -> Failure:
    if not isinstance(error, dict) or not isinstance(error.get("code"), int):
        return Failure(Kind.MALFORMED, f"an error with no code: {excerpt(encode(error))}")
    return Failure(Kind.JSONRPC_ERROR, f"{error['code']} {error.get('message', '')}", error=error)


def error_in(body: bytes) -> Json | None:
    """The JSON-RPC error that the body of an HTTP error often holds."""
    try:
        message = decode(body)
    except UNDECODABLE:
        return None
    return message.error if isinstance(message, Message) and isinstance(message.error, dict) else None


def judge(request: Request, result: Json) -> Failure | None:
    """Why a final result is not a success, if it is not."""
    if result.get("isError"):
        return Failure(Kind.TOOL_ERROR, _text_of(result))
    payload = _PAYLOAD.get(request.method)
    if payload and type(result.get(payload)) is not list and not _is_whole_without_list(payload, result):
        return Failure(Kind.MALFORMED, f"the result has no `{payload}` list: {excerpt(encode(result))}")
    if request.check and (complaint := request.check(result)):
        return complaint if isinstance(complaint, Failure) else Failure(Kind.EXPECTATION, complaint)
    return None


def _is_whole_without_list(payload: str, result: Json) -> bool:
    if payload == "completion":
        return isinstance(member(result, "completion", "values"), list)
    return payload == "content" and payload not in result and "structuredContent" in result


def _text_of(result: Json) -> str:
    match result.get("content"):
        case [{"text": str(text)}, *_] if text.strip():
            return text
        case _:
            return excerpt(encode(result))
