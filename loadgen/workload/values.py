"""Helpers for JSON values of unknown form, and the error that all of this package raises."""

import re
from datetime import date
from functools import lru_cache
from typing import Any

import msgspec

from loadgen.protocol.request import Json
from loadgen.text import printable

JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
    type(None): "null",
}


MISSING: Any = object()

type Path = tuple[str, ...]

_STEP = re.compile(r"""\.?(?:\[(-?\d+)\]|\["([^"]*)"\]|\['([^']*)'\]|([^.\[\]]+))""")


class WorkloadError(Exception):
    """Something that the plan asks for cannot be done. The message says what; whoever catches it adds where."""


def json_type(value: Any) -> str:
    return JSON_TYPES.get(type(value), "string")


def mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def listing(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def as_text(value: Any) -> str:
    if type(value) is str:
        return value
    if type(value) is int:
        return str(value)
    if isinstance(value, date):
        return value.isoformat()
    return "" if value is None else msgspec.json.encode(value).decode()


@lru_cache(1024)
def parse_path(written: str) -> Path:
    """`items[0].id`, `items.0.id` and `$.items[0]["id"]` are the same path; `$` alone is the whole value."""
    steps = re.sub(r"^\$(?=$|[.\[])", "", written.strip())
    if _STEP.sub("", steps) or "*" in steps:
        raise WorkloadError(f"{written!r} is not a path such as items[0].id")
    return tuple("".join(step) for step in _STEP.findall(steps))


def follow(value: Any, path: Path) -> Any:
    try:
        for step in path:
            value = value[int(step)] if type(value) is list else value[step]
    except LookupError, TypeError, ValueError:
        return MISSING
    return value


def short_line(text: str, limit: int) -> str:
    """One short line. It ends between words, since half of a secret would get past redaction."""
    if len(text) > limit:
        text = re.sub(r"[^\s\"]{1,512}\Z", "", text[:limit])
        text = f"{text}…" if text else f"(one word of over {limit} characters)"
    return printable(text, 6 * limit)


def name_words(name: str) -> list[str]:
    """`maxResults`, `max_results` and `max-results` are the same two words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]
