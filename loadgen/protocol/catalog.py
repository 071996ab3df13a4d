"""What a server says that it is and offers."""

from msgspec import Struct

from loadgen.protocol.request import Json


class Catalog(Struct):
    """Entries are as the server sent them, and as untrusted. Each has a string `name`."""

    revision: str = ""
    server: Json = {}
    capabilities: Json = {}
    tools: list[Json] = []
    resources: list[Json] = []
    resource_templates: list[Json] = []
    prompts: list[Json] = []

    def tool(self, name: str) -> Json | None:
        return next((tool for tool in self.tools if tool["name"] == name), None)


def hinted(tool: Json, hint: str) -> bool:
    """Whether a tool is marked with, say, `readOnlyHint`."""
    annotations = tool.get("annotations")
    return isinstance(annotations, dict) and annotations.get(hint) is True
