"""Real ids and names for generated arguments, from what the server itself lists.

Only entries that are read-only get them: a tool that writes would change or delete what they name.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.failure import Failure
from loadgen.protocol.messages import list_in
from loadgen.protocol.request import Json, Request
from loadgen.secrets.masking import holds_credential
from loadgen.secrets.recognition import is_credential_argument
from loadgen.workload.generate.guesses import QUERY_NAMES
from loadgen.workload.generate.pool import ArgumentSet, Pool
from loadgen.workload.requests import input_schema, uri_variables
from loadgen.workload.results.content import documents_in
from loadgen.workload.schema import Schema
from loadgen.workload.tools import reason_to_avoid
from loadgen.workload.validation import Validator
from loadgen.workload.values import as_text, name_words

MAX_VALUES = 1000
_MAX_LISTING_TOOLS = 3
"""Called for one argument."""
_MAX_DEPTH = 6

_LISTING_VERBS = {"list", "search", "find", "query", "all"}
_FILLER = _LISTING_VERBS | {"get", "read", "fetch", "show", "describe", "by", "result", "item", "data", "record", "hit"}
_ID_WORDS = {"id", "uuid", "key", "slug", "sku", "number", "code", "name"}
_NEVER_LISTED = {"path", "file", "url", "host", "cursor", "token", *QUERY_NAMES}

type Words = tuple[str, ...]


class Listings:
    def __init__(
        self, catalog: Catalog, call: Callable[[Request], Json], result_of: Callable[[Entry], Json | None]
    ) -> None:
        """`result_of` tries a tool with generated arguments."""
        self._catalog, self._call, self._result_of = catalog, call, result_of
        self._values: dict[Words, list[Any]] = {}
        self._called: set[str] = set()
        self._listing_tools: dict[str, list[str]] = {}
        """By the noun in their names."""
        for name, tool in catalog.tools_by_name.items():
            if hinted(tool, "readOnlyHint") and _LISTING_VERBS & {*_words(name)} and not reason_to_avoid(tool):
                for noun in _nouns(name):
                    self._listing_tools.setdefault(noun, []).append(name)

    def pool_for(self, call: Entry, pool: Pool) -> Pool | None:
        """The pool with listed values in place of made-up ones, if there are any that fit the schema."""
        schema = input_schema(call, self._catalog)
        names = dict.fromkeys(name for each in pool for name in each.arguments)
        listed = {
            name: values for name in names if (values := self._values_for(call, name, Schema(schema).member(name)))
        }
        if not listed:
            return None
        validator, found = Validator(schema), {}
        for index in range(max(len(pool), *map(len, listed.values()))):
            arguments, slots = pool[index % len(pool)]
            # One index for all, so that an owner and a name from one record stay together.
            arguments = arguments | {
                name: each[index % len(each)] for name, each in listed.items() if name in arguments
            }
            if not validator.first_error(arguments):
                found[as_text(arguments)] = ArgumentSet(
                    arguments, [slot for slot in slots if slot.path[0] not in listed]
                )
        return list(found.values()) or None

    def _values_for(self, call: Entry, name: str, schema: Schema) -> list[Any]:
        words, types = _words(name), schema.types() - {"null"}
        if (
            not words
            or is_credential_argument(name)
            or any(flat.keys() & {"enum", "const"} for flat in schema.alternatives())
        ):
            return []
        values = self._listed_for_resource_or_prompt(call, name) if not call.tool else []
        if not values and words[-1] == "uri":
            values = [uri for uri in self._resource_uris() if not uri.startswith("http")]
        elif not values and words[-1] not in _NEVER_LISTED:
            values = self._listed_by_tools(call.tool or call.label, words)
        if "string" in types or not types:
            return list(map(as_text, values))
        is_numeric_id = words[-1] in _ID_WORDS and types & {"integer", "number"}
        return [int(text) for text in map(as_text, values) if text.isdecimal()] if is_numeric_id else []

    def _listed_for_resource_or_prompt(self, call: Entry, name: str) -> list[Any]:
        values: list[Any] = []
        if "completions" in self._catalog.capabilities:
            about = (
                {"type": "ref/prompt", "name": call.prompt}
                if call.prompt
                else {"type": "ref/resource", "uri": call.resource}
            )
            params = {"ref": about, "argument": {"name": name, "value": ""}}
            with suppress(Failure):
                values = list_in(self._call(Request("completion/complete", params, call.label)), "completion", "values")
        if not values and call.resource and uri_variables(call.resource) == [name]:
            before, _, after = call.resource.partition(f"{{{name}}}")
            pattern = re.compile(rf"{re.escape(before)}([\w.~-]+){re.escape(after)}")
            values = [found[1] for found in map(pattern.fullmatch, self._resource_uris()) if found]
        return list(filter(_is_usable, values[:MAX_VALUES]))

    def _resource_uris(self) -> list[str]:
        uris = (resource.get("uri") for resource in self._catalog.resources[:MAX_VALUES])
        return [uri for uri in uris if isinstance(uri, str) and not holds_credential(uri)]

    def _listed_by_tools(self, subject: str, words: Words) -> list[Any]:
        """`order_id` is looked up as it is, `id` of `get_order` as `order id`, and `table` also as `table name`."""
        is_bare_id = len(words) == 1 and words[0] in _ID_WORDS
        nouns = _nouns(subject) if is_bare_id else (*words, *_nouns(subject))
        tools = dict.fromkeys(tool for noun in nouns for tool in self._listing_tools.get(noun, []) if tool != subject)
        keys = [(noun, *words) for noun in nouns] if is_bare_id else [words, (*words, "name"), (*words, "id")]
        for tool in list(tools)[:_MAX_LISTING_TOOLS]:
            if not any(key in self._values for key in keys) and tool not in self._called:
                self._called.add(tool)
                self._learn(tool, self._result_of(Entry(tool=tool)) or {})
        return next((self._values[key] for key in keys if key in self._values), [])

    def _learn(self, tool: str, result: Json) -> None:
        found: dict[Words, list[Any]] = {}
        # Text blocks repeat the structured content, where there is one.
        for document in [result["structuredContent"]] if "structuredContent" in result else documents_in(result):
            for key, value in _named_values(document, _nouns(tool), 0):
                if len(values := found.setdefault(key, [])) < MAX_VALUES and _is_usable(value):
                    values.append(value)
        self._values = {key: values for key, values in found.items() if values} | self._values


def _named_values(value: Any, nouns: Words, depth: int) -> Iterator[tuple[Words, Any]]:
    """Each value, under every name that an argument for it might have. `nouns` say what kind of thing `value` is."""
    if depth > _MAX_DEPTH:
        return
    for item in value[:MAX_VALUES] if isinstance(value, list) else ():
        if isinstance(item, dict | list):
            yield from _named_values(item, nouns, depth + 1)
        else:
            yield from (((noun, word), item) for noun in nouns for word in ("id", "name"))
    for key, item in value.items() if isinstance(value, dict) else ():
        if is_credential_argument(key):
            continue
        if isinstance(item, dict | list):
            yield from _named_values(
                item, tuple(noun for noun in _nouns(key) if noun not in _ID_WORDS) or nouns, depth + 1
            )
        else:
            words = _words(key)
            yield from ((name, item) for name in (words, *((noun, *words) for noun in nouns)))


def _is_usable(value: Any) -> bool:
    """An address could send the server to another host, and a credential would be written to the results."""
    if isinstance(value, str):
        return 0 < len(value) <= 200 and "://" not in value and not holds_credential(value)
    return type(value) is int


def _words(name: str) -> Words:
    """In the singular."""
    return tuple(
        re.sub(r"ies$", "y", word) if word.endswith("ies") else word.removesuffix("s") for word in name_words(name)
    )


def _nouns(name: str) -> Words:
    return tuple(word for word in _words(name) if word not in _FILLER)
