"""What a server says that it is and offers."""

from functools import cached_property

from msgspec import Struct

from loadgen.protocol.messages import member
from loadgen.protocol.request import Json


class Catalog(Struct, frozen=True, dict=True):
    """Entries are as the server sent them, and as untrusted. Each has a string `name`."""

    revision: str = ""
    server: Json = {}
    capabilities: Json = {}
    tools: list[Json] = []
    resources: list[Json] = []
    resource_templates: list[Json] = []
    prompts: list[Json] = []

    def tool(self, name: str) -> Json | None:
        return self.tools_by_name.get(name)

    @cached_property
    def tools_by_name(self) -> dict[str, Json]:
        return _by_name(self.tools)

    @cached_property
    def prompts_by_name(self) -> dict[str, Json]:
        return _by_name(self.prompts)


def _by_name(entries: list[Json]) -> dict[str, Json]:
    """In the server's order. The first of a name counts."""
    found: dict[str, Json] = {}
    for entry in entries:
        found.setdefault(entry["name"], entry)
    return found


def hinted(tool: Json, hint: str) -> bool:
    """Whether a tool is marked with, say, `readOnlyHint`."""
    return member(tool, "annotations", hint) is True
