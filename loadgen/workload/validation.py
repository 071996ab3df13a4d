"""Checking a value against a server's JSON Schema, with bounded work.

The library cannot be interrupted, and a schema of a few lines can make it visit one value billions of times. So the
visits are counted beforehand, from the schema alone.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

import msgspec
lazy import jsonschema_rs

from loadgen.protocol.request import Json
from loadgen.text import printable
from loadgen.workload.schema import pointed_at
from loadgen.workload.values import WorkloadError, listing, mapping

MAX_REPEATED_VISITS = 2000
"""How often subschemas may be visited on the way down to one value, beyond once each."""

_TOO_COMPLEX = f"its references repeat or loop, past the limit of {MAX_REPEATED_VISITS:,} for one value"
_DEPTHS = (4, 6, 8, 12, 16, 32, 64)
_MAX_BACKTRACKING = 100_000
_MAX_TARGETS = 20_000

_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_ITEMS = ("prefixItems", "items", "additionalItems", "unevaluatedItems")
_OTHER_MEMBERS = ("additionalProperties", "unevaluatedProperties")
_MAY_REPEAT = re.compile(rb'"\$(?:ref|dynamicRef|recursiveRef)"|"unevaluated')


class _TooComplex(WorkloadError):
    pass


class Validator:
    """A schema that cannot be used accepts every value, and `unusable` says why."""

    def __init__(self, schema: Json, *, formats: bool = False) -> None:
        self.unusable, self.is_too_complex = "", False
        try:
            deepest, self._compiled = _safe_depth(schema), _compiled(schema, formats)
        except WorkloadError as error:
            self.unusable, self.is_too_complex = str(error), isinstance(error, _TooComplex)
            deepest, self._compiled = None, _compiled({}, formats)
        is_valid = self._compiled.is_valid
        self.accepts: Callable[[Any], bool] = (
            is_valid if deepest is None else lambda value: _is_deeper(value, deepest) or is_valid(value)
        )
        """Faster than `first_error`, which should confirm a refusal. Raises ValueError for a value it cannot read."""

    def first_error(self, value: Any) -> str | None:
        """How the value breaks the schema. None also where the library cannot tell."""
        try:
            if not self.accepts(value):
                self._compiled.validate(value)
        except jsonschema_rs.ValidationError as error:
            if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.BacktrackLimitExceeded):
                return f"{'.'.join(map(str, error.instance_path)) or 'top level'}: {error.message}"
        except ValueError:
            pass
        return None


def _compiled(schema: Json, formats: bool) -> jsonschema_rs.Validator:
    refused: list[str] = []

    def refuse(uri: str) -> NoReturn:
        refused.append(uri)
        raise LookupError(uri)

    patterns = jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_BACKTRACKING)
    try:
        return jsonschema_rs.validator_for(schema, validate_formats=formats, retriever=refuse, pattern_options=patterns)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        reason = f"a remote reference is never fetched: {refused[0]}" if refused else str(error).partition("\n")[0]
        raise WorkloadError(printable(reason, 200)) from None


def _safe_depth(schema: Json) -> int | None:
    """How deep a value may be for the work to stay within the limit; None for any depth."""
    visits: dict[int, int] = {}
    # References that loop exhaust the stack.
    with suppress(RecursionError):
        if not _MAY_REPEAT.search(msgspec.json.encode(schema)):
            return None
        counter = _VisitCounter(schema)
        for depth in _DEPTHS:
            if (count := counter.total(depth)) > counter.limit:
                break
            visits[depth] = count
    if not visits:
        raise _TooComplex(_TOO_COMPLEX)
    *_, half, whole = _DEPTHS
    grows_evenly = whole in visits and visits[whole] <= 3 * visits[half]
    return None if grows_evenly else max(visits)


class _Visits(NamedTuple):
    """The most visits to a value, and on the way down through one of its members or items."""

    here: int = 0
    members: int = 0
    items: int = 0

    @property
    def total(self) -> int:
        return self.here + max(self.members, self.items)


class _VisitCounter:
    def __init__(self, root: Json) -> None:
        self._root = root
        nodes = list(_objects_in(root))
        self.limit = len(nodes) + MAX_REPEATED_VISITS
        self._named: dict[str, list[Json]] = {}
        """By anchor, or by the last part of an id."""
        self._documents = [root]
        for node in nodes:
            for keyword in ("$id", "id", "$anchor", "$dynamicAnchor"):
                if isinstance(name := node.get(keyword), str):
                    self._named.setdefault(_last_part(name), []).append(node)
                    if keyword.endswith("id"):
                        self._documents.append(node)
        self._known: dict[tuple[int, int], _Visits] = {}
        self._referred: dict[str, list[Any]] = {}

    def total(self, depth: int) -> int:
        self._spare_targets = _MAX_TARGETS
        return self._visits(self._root, depth).total

    def _visits(self, node: Any, depth: int) -> _Visits:
        if not isinstance(node, dict) or depth < 0:
            return _Visits()
        if (key := (id(node), depth)) not in self._known:
            self._known[key] = self._count(node, depth)
        return self._known[key]

    def _count(self, node: Json, depth: int) -> _Visits:
        def below(nodes: list[Any]) -> list[int]:
            return [0, *[self._visits(each, depth - 1).total for each in nodes]]

        members = max(below([*mapping(node.get("properties")).values(), *_under(node, _OTHER_MEMBERS)]))
        members += sum(below([*mapping(node.get("patternProperties")).values(), node.get("propertyNames")]))
        items = max(below(_under(node, _ITEMS))) + sum(below([node.get("contains")]))
        dependent = mapping(node.get("dependentSchemas")) | mapping(node.get("dependencies"))
        parts = [self._visits(each, depth) for each in [*_under(node, _SAME_VALUE), *dependent.values()]]
        for keyword in _REFERENCES:
            if isinstance(reference := node.get(keyword), str):
                targets = [self._visits(each, depth) for each in self._targets(reference)]
                self._spare_targets -= len(targets[1:])
                if self._spare_targets < 0:
                    raise _TooComplex(_TOO_COMPLEX)
                parts.append(max(targets, key=lambda visits: visits.total, default=_Visits()))
        # To know what is left unevaluated, the library goes over the other parts again.
        passes = 2 if node.keys() & {"unevaluatedProperties", "unevaluatedItems"} else 1
        return _Visits(*map(sum, zip((1, members, items), *parts * passes, strict=True)))

    def _targets(self, reference: str) -> list[Any]:
        """Every schema that the reference might point at: with nested `$id`s there can be several."""
        if reference not in self._referred:
            address, _, fragment = reference.partition("#")
            if fragment and not fragment.startswith("/"):
                self._referred[reference] = self._named.get(fragment, [])
            else:
                documents = self._named.get(_last_part(address), []) if address else self._documents
                self._referred[reference] = [pointed_at(document, fragment) for document in documents]
        return self._referred[reference]


def _last_part(address: str) -> str:
    return address.strip("#").rpartition("/")[2]


def _under(node: Json, keywords: tuple[str, ...]) -> list[Any]:
    return [each for keyword in keywords if keyword in node for each in listing(node[keyword]) or [node[keyword]]]


def _objects_in(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else listing(value):
        yield from _objects_in(item)


def _is_deeper(value: Any, depth: int) -> bool:
    level = [value]
    for _ in range(depth + 1):
        level = [item for each in level for item in (each.values() if type(each) is dict else listing(each))]
        if not level:
            return False
    return True
