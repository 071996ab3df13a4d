"""How requests are written in one revision of the protocol.

There are two eras. Up to 2025-11-25 a session opens with a handshake; from 2026-07-28 each request stands alone.
"""

from loadgen import __version__
from loadgen.protocol.messages import TASKS_EXTENSION, encode, encode_exactly
from loadgen.protocol.mirror import Mirrored, mirror_headers
from loadgen.protocol.request import EncodedRequest, Json, Request

HANDSHAKE_REVISIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
STATELESS_REVISION = "2026-07-28"
META = "io.modelcontextprotocol/"
CAPABILITIES_KEY = f"{META}clientCapabilities"
CLIENT_INFO = {"name": "mcp-loadgen", "version": __version__}
_TASK_TTL_MS = 600_000


class RequestEncoder:
    """Sessions of one revision share an encoder, and so share the bytes of a request that never changes."""

    def __init__(self, revision: str, capabilities: Json, mirrored: dict[str, list[Mirrored]] | None) -> None:
        """`revision` is "" before a handshake has settled it. `mirrored` is by tool, and None without HTTP."""
        self.revision = revision
        self.cache_key = object()
        """Replace it to have every request encoded afresh."""
        self.stateless = revision == STATELESS_REVISION
        self._mirrored = mirrored if self.stateless else None
        self._meta: Json = {}
        if self.stateless:
            self._meta = {
                f"{META}protocolVersion": revision,
                f"{META}clientInfo": CLIENT_INFO,
                CAPABILITIES_KEY: capabilities,
            }

    def encode(self, request: Request, progress_token: int | None = None) -> EncodedRequest:
        params, meta = params_in(self.revision, request), meta_for(request, self._meta)
        if progress_token is not None:
            meta = meta | {"progressToken": progress_token}
        if meta:
            params = params | {"_meta": params["_meta"] | meta if "_meta" in params else meta}
        headers = request.headers or {}
        if self._mirrored is not None:
            headers = headers | mirror_headers(request.method, params, self._mirrored)
        return EncodedRequest(encode_exactly({"method": request.method, "params": params})[1:], headers, self.cache_key)


def meta_for(request: Request, meta: Json) -> Json:
    """A stateless server may turn any call that declares the tasks extension into a task, so only some declare it."""
    if CAPABILITIES_KEY in meta and (request.task or request.method.startswith("tasks/")):
        return meta | {CAPABILITIES_KEY: meta[CAPABILITIES_KEY] | {"extensions": {TASKS_EXTENSION: {}}}}
    return meta


def params_in(revision: str, request: Request) -> Json:
    """Before the stateless era, a task is asked for by a parameter."""
    if request.task and revision != STATELESS_REVISION:
        return request.params | {"task": {"ttl": _TASK_TTL_MS}}
    return request.params


def notification(method: str, params: Json | None = None) -> bytes:
    return encode({"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {}))


def response(request_id: object, outcome: Json) -> bytes:
    """`outcome` holds `result` or `error`."""
    return encode({"jsonrpc": "2.0", "id": request_id} | outcome)
