"""Reading what a server offers."""

from msgspec.structs import replace

from loadgen.client.session import Session
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import LISTS, METHOD_NOT_FOUND, encode, member, object_in
from loadgen.protocol.request import Json, Request
from loadgen.protocol.revision import META, STATELESS_REVISION
from loadgen.transport.budget import Allocation

MAX_PAGES = 1000
MAX_ENTRIES = 100_000


def read_catalog(session: Session, warnings: list[str]) -> Catalog:
    """Raises Failure if the tools cannot be listed. Trouble with another list is only a warning."""
    described = session.server
    capabilities = object_in(described, "capabilities")
    identity = object_in(described, "serverInfo") or object_in(described, "_meta", f"{META}serverInfo")

    def listed(method: str) -> list[Json]:
        capability = method.partition("/")[0]
        # Some servers have tools and declare none, and discovery is optional.
        if capability != "tools" and described and capability not in capabilities:
            return []
        try:
            return read_list(session, method)
        except Failure as failure:
            undeclared = bool(described) and capability not in capabilities and bool(failure.error)
            if failure.error.get("code") != METHOD_NOT_FOUND and not undeclared:
                if capability == "tools":
                    raise
                warnings.append(f"{method} failed: {failure}")
            return []

    methods = ("tools/list", "resources/list", "resources/templates/list", "prompts/list")
    return Catalog(session.revision, identity, capabilities, *map(listed, methods))


def read_list(session: Session, method: str) -> list[Json]:
    request, timeout_s = Request(method), session.target.open_timeout
    entries = whole_list(session, request, session.round_trip(request, timeout_s), timeout_s)[LISTS[method]]
    return [entry for entry in entries if isinstance(member(entry, "name"), str)]


def whole_list(session: Session, request: Request, page: Json, timeout_s: float | None = None) -> Json:
    """From the first page on, as one result, which may be as large as one message. Blocks. Raises Failure."""
    method, key, limit = request.method, LISTS[request.method], session.target.max_message
    entries: list[object] = []
    cursors: set[str] = set()
    given_up: list[Failure] = []

    def give_up(failure: Failure) -> None:
        given_up.append(failure)
        entries.clear()

    allocation = Allocation(limit, give_up)
    try:
        while not given_up:
            if not isinstance(page.get(key), list):
                raise Failure(Kind.MALFORMED, f"the result of {method} has no `{key}` list")
            entries += page[key]
            cursor = page.get("nextCursor")
            # An empty cursor is a cursor, but older servers write one for "no more", and then repeat the first page.
            if cursor is None or (cursor == "" and session.revision != STATELESS_REVISION):
                allocation.resize(0)
                return page | {key: entries}
            if repr(cursor) in cursors:
                raise Failure(Kind.MALFORMED, f"{method} repeats the cursor {cursor!r}, so its pages never end")
            cursors.add(repr(cursor))
            size = allocation.size + len(encode(page))
            if len(cursors) >= MAX_PAGES or len(entries) > MAX_ENTRIES or size > limit:
                most = f"{MAX_PAGES:,} pages, {MAX_ENTRIES:,} entries or {limit:,} bytes (target.max_message)"
                raise Failure(Kind.TOO_LARGE, f"{method} has more than {most}")
            allocation.resize(size)
            page = session.round_trip(
                replace(request, params=request.params | {"cursor": cursor}, wire=None), timeout_s
            )
        raise given_up[0]
    finally:
        allocation.release()
