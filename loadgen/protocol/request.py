"""A request, before it has an id or a protocol revision."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from loadgen.protocol.failure import Failure

type Json = dict[str, Any]

type Check = Callable[[Json], str | Failure | None]
"""Takes a result, and says what is wrong with it, if anything. Text alone is a failure of the class `expectation`."""


class Retry(Struct, frozen=True):
    attempts: int
    """In all, the first included."""
    backoff_s: float


class EncodedRequest(Struct, gc=False):
    """A request as the protocol gives it to any transport: headers, and a body that lacks only its id."""

    after_id: bytes
    headers: dict[str, str]
    cache_key: object
    """It may be sent again while its encoder has this key."""
    encoded_headers: bytes | None = None
    """The transport's cache."""


class Request(Struct):
    """Send the same object again where nothing changes: its bytes are then made only once."""

    method: str
    params: Json = {}
    name: str = ""
    """What its figures are filed under. One of few: a URI's template, not the URI."""
    check: Check | None = None
    progress: bool = False
    """Ask for progress notifications."""
    task: bool = False
    """Ask for the call to run as a task. A stateless server may still answer it directly."""
    retry: Retry | None = None
    headers: dict[str, str] | None = None
    """HTTP headers for this request alone."""
    wire: EncodedRequest | None = None
    """The session's cache."""
