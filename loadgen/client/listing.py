"""Reading what a server offers."""

from loadgen.client.session import Session
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.dialect import META
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import METHOD_NOT_FOUND
from loadgen.protocol.request import Json, Request

MAX_PAGES = 1000
MAX_ENTRIES = 100_000


def read_catalog(session: Session, warnings: list[str]) -> Catalog:
    """Raises Failure if the tools cannot be listed. Trouble with another list is only a warning."""
    described = session.server
    capabilities = _object(described.get("capabilities"))
    identity = _object(described.get("serverInfo") or _object(described.get("_meta")).get(f"{META}serverInfo"))

    def listed(capability: str, method: str, member: str) -> list[Json]:
        # Some servers have tools and declare none, and discovery is optional.
        if capability != "tools" and described and capability not in capabilities:
            return []
        try:
            return read_list(session, method, member)
        except Failure as failure:
            undeclared = bool(described) and capability not in capabilities and bool(failure.error)
            if failure.error.get("code") != METHOD_NOT_FOUND and not undeclared:
                if capability == "tools":
                    raise
                warnings.append(f"{method} failed: {failure}")
            return []

    return Catalog(
        session.revision,
        identity,
        capabilities,
        listed("tools", "tools/list", "tools"),
        listed("resources", "resources/list", "resources"),
        listed("resources", "resources/templates/list", "resourceTemplates"),
        listed("prompts", "prompts/list", "prompts"),
    )


def read_list(session: Session, method: str, member: str) -> list[Json]:
    entries: list[Json] = []
    cursors: set[str] = set()
    params: Json = {}
    while len(cursors) < MAX_PAGES and len(entries) <= MAX_ENTRIES:
        page = session.ask(Request(method, params), session.target.open_timeout)
        if not isinstance(page.get(member), list):
            raise Failure(Kind.MALFORMED, f"the result of {method} has no `{member}` list")
        entries += [entry for entry in page[member] if isinstance(_object(entry).get("name"), str)]
        cursor = page.get("nextCursor")
        # An empty cursor is a cursor, but older servers write one for "no more", and then it repeats the first page.
        if cursor is None or (cursor == "" and session.revision < "2026"):
            return entries
        if repr(cursor) in cursors:
            raise Failure(Kind.MALFORMED, f"{method} repeats the cursor {cursor!r}, so its pages go round in a loop")
        cursors.add(repr(cursor))
        params = {"cursor": cursor}
    raise Failure(Kind.TOO_LARGE, f"{method} has more than {MAX_PAGES:,} pages or {MAX_ENTRIES:,} entries")


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
