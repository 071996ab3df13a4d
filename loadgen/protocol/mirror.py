"""The HTTP headers that mirror a request's body (2026-07-28, Streamable HTTP, "Request Metadata")."""

import base64
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from loadgen.protocol.messages import member
from loadgen.protocol.request import Json

_ANNOTATION = "x-mcp-header"
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_MIRRORED_TYPES = ("string", "integer", "boolean")
_HOLD_DATA = ("const", "default", "enum", "examples")
_HOLD_NAMED_SCHEMAS = ("$defs", "definitions", "dependentSchemas", "patternProperties")
_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}


class Mirrored(NamedTuple):
    header: str
    path: tuple[str, ...]


def mirrored_arguments(input_schema: Any) -> list[Mirrored]:
    """Raises ValueError where the annotations break the rules: such a tool must not be called over HTTP."""
    found: dict[str, Mirrored] = {}
    for path, schema in _annotated(input_schema):
        header = schema[_ANNOTATION]
        if not isinstance(header, str) or not _TOKEN.fullmatch(header):
            raise ValueError(f"{_ANNOTATION} {header!r} is not a header's name")
        if not path:
            raise ValueError(f"{_ANNOTATION} {header!r} is not reached through `properties` alone")
        if schema.get("type") not in _MIRRORED_TYPES:
            raise ValueError(f"{_ANNOTATION} {header!r} is not on a string, integer or boolean")
        if header.lower() in found:
            raise ValueError(f"{_ANNOTATION} {header!r} is used twice")
        found[header.lower()] = Mirrored(header, path)
    return list(found.values())


def _annotated(root: Any) -> Iterator[tuple[tuple[str, ...] | None, Json]]:
    """Each annotated schema with its path of properties, or None where it lies off such a path."""
    unseen: list[tuple[tuple[str, ...] | None, Any]] = [((), root)]
    while unseen:
        path, schema = unseen.pop()
        if isinstance(schema, list):
            unseen += [(None, item) for item in schema]
        elif isinstance(schema, dict):
            if _ANNOTATION in schema:
                yield path, schema
            for keyword, value in schema.items():
                if keyword == "properties" and isinstance(value, dict):
                    unseen += [(None if path is None else (*path, name), item) for name, item in value.items()]
                elif keyword in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
                    unseen.append((None, list(value.values())))
                elif keyword not in _HOLD_DATA:
                    unseen.append((None, value))


def mirror_headers(method: str, params: Json, by_tool: dict[str, list[Mirrored]]) -> dict[str, str]:
    headers = {"Mcp-Method": method}
    name = params.get(_NAMED_BY.get(method, ""))
    if name is not None:
        headers["Mcp-Name"] = _header_value(name)
    if method == "tools/call":
        for header, path in by_tool.get(params["name"], ()):
            if (value := member(params, "arguments", *path)) is not None:
                headers[f"Mcp-Param-{header}"] = _header_value(value)
    return headers


def _header_value(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    looks_wrapped = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_wrapped:
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="
