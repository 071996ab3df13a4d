"""Reading a server's JSON Schema, which may be malformed, circular or hostile. No reference is ever fetched."""

from itertools import islice
from typing import Any
from urllib.parse import unquote

from loadgen.protocol.request import Json
from loadgen.workload.values import JSON_TYPES, json_type, listing, mapping

_MAX_PARTS = 200
"""References and branches followed for one value."""
_MAX_PATTERNS = 4

_KEYWORD_TYPES = {"properties": "object", "required": "object", "items": "array", "prefixItems": "array"}
_TIGHTER = dict.fromkeys(["minimum", "exclusiveMinimum", "minLength", "minItems"], max) | dict.fromkeys(
    ["maximum", "exclusiveMaximum", "maxLength", "maxItems"], min
)


class Schema:
    """A node of a schema document, with the root that its references point into."""

    def __init__(self, node: Any = None, root: Any = None) -> None:
        self.node = node
        self.root = node if root is None else root
        self.parts_followed = 0

    def alternatives(self) -> list[Json]:
        """The flat schemas that a value here may follow: `$ref` and `allOf` merged in, `anyOf` and `oneOf` spread."""
        found: list[Json] = []
        unfinished: list[tuple[Json, list[Any]]] = [({}, [self.node])]
        for _ in range(_MAX_PARTS):
            if not unfinished:
                break
            self.parts_followed += 1
            merged, parts = unfinished.pop()
            if not parts:
                found.append(merged)
                continue
            part, rest = dict(mapping(parts[0])), parts[1:]
            rest += listing(part.pop("allOf", None))
            if isinstance(reference := part.pop("$ref", None), str) and reference.startswith("#"):
                rest.append(pointed_at(self.root, reference[1:]))
            if "anyOf" in part and "oneOf" in part:
                rest.append({"oneOf": part.pop("oneOf")})
            branches = listing(part.pop("anyOf", None) or part.pop("oneOf", None))[:_MAX_PARTS]
            merged = _merged(merged, part)
            unfinished += [(merged, [branch, *rest]) for branch in reversed(branches)] or [(merged, rest)]
        return found or [{}]

    def types(self) -> set[str]:
        """Empty where any type will do."""
        each = [types_of(flat) for flat in self.alternatives()]
        return set().union(*each) if all(each) else set()

    def format(self) -> str:
        """The format that any string here must have, or ""."""
        formats = {str(flat.get("format", "")) for flat in self._of_type("string")}
        return formats.pop() if len(formats) == 1 else ""

    def requires(self, name: str) -> bool:
        return any(name in listing(flat.get("required")) for flat in self._of_type("object"))

    def member(self, name: str) -> Schema:
        nodes = [member_of(flat, name) for flat in self._of_type("object")]
        return self.at({"anyOf": [node for node in nodes if node]})

    def item(self, index: int) -> Schema:
        return self.at({"anyOf": [item_of(flat, index) for flat in self._of_type("array")]})

    def at(self, node: Any) -> Schema:
        return Schema(node, self.root)

    def _of_type(self, kind: str) -> list[Json]:
        return [flat for flat in self.alternatives() if kind in types_of(flat)]


def pointed_at(node: Any, pointer: str) -> Any:
    for step in unquote(pointer).split("/")[1:]:
        if isinstance(node, list):
            node = node[int(step)] if step.isdecimal() and len(step) < 9 and int(step) < len(node) else None
        else:
            node = mapping(node).get(step.replace("~1", "/").replace("~0", "~"))
    return node


def types_of(flat: Json) -> list[str]:
    """The types that a flat schema names or implies, in its own order."""
    named = flat.get("type")
    kinds = [kind for kind in (listing(named) or [named]) if kind in JSON_TYPES.values()]
    values = [flat["const"]] if "const" in flat else listing(flat.get("enum"))
    implied = [kind for keyword, kind in _KEYWORD_TYPES.items() if keyword in flat]
    return list(dict.fromkeys(kinds or [json_type(value) for value in values] or implied))


def patterns_of(flat: Json) -> list[str]:
    """Merging may leave a flat schema with several."""
    named = flat.get("pattern")
    return [pattern for pattern in listing(named) or [named] if isinstance(pattern, str)]


def member_of(flat: Json, name: str) -> Any:
    return mapping(flat.get("properties")).get(name, flat.get("additionalProperties"))


def leading_items(flat: Json) -> list[Any]:
    return listing(flat.get("prefixItems")) or listing(flat.get("items"))


def item_of(flat: Json, index: int) -> Any:
    return next(islice(leading_items(flat), index, None), flat.get("items"))


def _merged(first: Json, second: Json) -> Json:
    merged = second | first
    for keyword in first.keys() & second.keys():
        one, other = first[keyword], second[keyword]
        if keyword == "properties":
            one, other = mapping(one), mapping(other)
            merged[keyword] = one | other | {name: {"allOf": [one[name], other[name]]} for name in one if name in other}
        elif keyword == "required":
            merged[keyword] = listing(one) + listing(other)
        elif keyword == "pattern":
            merged[keyword] = [*patterns_of(first), *patterns_of(second)][:_MAX_PATTERNS]
        elif keyword == "enum":
            merged[keyword] = [value for value in listing(one)[:_MAX_PARTS] if value in listing(other)] or one
        elif keyword == "type":
            merged[keyword] = [kind for kind in types_of(first) if kind in types_of(second)] or "integer"
        elif keyword in _TIGHTER and isinstance(one, int | float) and isinstance(other, int | float):
            merged[keyword] = _TIGHTER[keyword](one, other)
    return merged
