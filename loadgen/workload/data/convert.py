"""Giving a value the type that a schema asks for, where nothing is lost or guessed."""

import math
import re
from collections.abc import Callable, Collection
from typing import Any

import msgspec

from loadgen.workload.data.dates import DATE_FORMATS, date_converter, date_shape
from loadgen.workload.values import as_text, json_type

LEFT_OUT: Any = object()
"""What an empty value becomes where the argument is optional and cannot be empty."""

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SPACES = " \u00a0\u202f'\u2019"
_GROUPED = r"[1-9]\d{0,2}(?:%s\d{3})+"
_SHAPES = {
    "empty": r"|null",
    "bit": r"[01]",
    "integer": rf"[-+]?(?:\d{{1,300}}|{_GROUPED % f'[{_SPACES}]'})",
    "point or thousands": r"[-+]?[1-9]\d{0,2}\.\d{3}",
    "comma or thousands": r"[-+]?[1-9]\d{0,2},\d{3}",
    "point": rf"[-+]?(?:\d*|{_GROUPED % f'[,{_SPACES}]'})(?:\.\d+|(?<=\d)\.?)(?:e[-+]?\d{{1,3}})?",
    "comma": rf"[-+]?(?:\d+|{_GROUPED % f'[.{_SPACES}]'})(?:,\d+)?(?:e[-+]?\d{{1,3}})?",
    "boolean": "|".join(_BOOLEANS),
}
_SHAPE = re.compile("|".join(f"({pattern})" for pattern in _SHAPES.values()), re.IGNORECASE | re.ASCII)
_SHAPE_NAMES = ["text", *_SHAPES]
_NUMERIC = _SHAPE_NAMES[2:-1]
_NO_SPACES = str.maketrans("", "", _SPACES)


def shape(value: Any) -> str:
    """How a value is written. Values of one shape convert alike, so one of each represents a column."""
    if type(value) is not str:
        if type(value) is float:
            return "whole" if value.is_integer() else "fraction"
        return "a JSON 0 or 1" if type(value) is int and value in (0, 1) else f"a JSON {json_type(value)}"
    found = _spelling(value)
    if "point" in found or "comma" in found:
        number = _number(value, "," if "comma" in found else ".")
        return "text" if number is None else f"{found}, {'whole' if number == int(number) else 'fraction'}"
    if found == "text" and (parsed := _container(value)) is not None:
        return json_type(parsed)
    return (found == "text" and date_shape(value)) or found


def _decimal_mark(shapes: Collection[str]) -> str:
    """The mark that a column's unambiguous numbers use, or "" where they show none or both."""
    spellings = {found.partition(",")[0] for found in shapes} & {"point", "comma"}
    return {"point": ".", "comma": ","}[spellings.pop()] if len(spellings) == 1 else ""


def converter(
    types: set[str], text_format: str = "", shapes: Collection[str] = (), *, optional: bool = False
) -> Callable[[Any], Any]:
    """The function raises ValueError, with the reason, for a value that does not fit. `shapes` are a column's."""
    accepted = types | {"integer"} if "number" in types else types
    mark = _decimal_mark(shapes)
    if shapes and text_format in DATE_FORMATS and types - {"null"} == {"string"}:
        as_date, empty = date_converter(text_format, shapes), None if "null" in types else LEFT_OUT
        may_be_empty = optional or "null" in types
        return lambda value: empty if may_be_empty and _spelling(as_text(value)) == "empty" else as_date(value)

    def convert(value: Any) -> Any:
        if type(value) is str:
            if "string" in accepted:
                return value
            if "integer" in accepted and value.isascii() and value.isdigit():
                return int(value)
        elif json_type(value) in accepted:
            return value
        text = as_text(value).strip()
        if _spelling(text) == "empty":
            if "null" in accepted:
                return None
            if optional:
                return LEFT_OUT
        if "number" in accepted and (number := _number(text, mark)) is not None:
            return number
        if "integer" in accepted and (whole := _integer(text, mark, may_be_fraction="number" in accepted)) is not None:
            return whole
        if "boolean" in accepted and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if (parsed := _container(text)) is not None and json_type(parsed) in accepted:
            return parsed
        if "string" in accepted:
            return text
        if "integer" in accepted and not mark and _spelling(text).endswith("or thousands"):
            grouped, decimal = re.sub("[.,]", "", text), float(text.replace(",", "."))
            raise ValueError(f"could be {grouped} or {decimal:g}; write it without a thousands mark")
        raise ValueError(f"is not of type {' or '.join(sorted(types))}")

    return convert


def _spelling(text: str) -> str:
    found = _SHAPE.fullmatch(text.strip()) if len(text) < 320 else None
    return _SHAPE_NAMES[found.lastindex or 0] if found else "text"


def _number(text: str, mark: str) -> int | float | None:
    spelling = _spelling(text)
    if spelling not in _NUMERIC or (spelling == "comma or thousands" and not mark):
        return None
    mark = {"point": ".", "comma": ","}.get(spelling, mark or ".")
    plain = text.strip().translate(_NO_SPACES).replace("," if mark == "." else ".", "").replace(",", ".")
    if plain.lstrip("+-").isdigit():
        return int(plain)
    number = float(plain)
    return number if math.isfinite(number) else None


def _integer(text: str, mark: str, *, may_be_fraction: bool) -> int | None:
    if not mark and (spelling := _spelling(text)).endswith("or thousands"):
        # As an integer, 1,200 has one reading. 1,000 has two, and 1.200 is as likely a fraction in the wrong column.
        if may_be_fraction or spelling.startswith("point") or text.endswith("000"):
            return None
        mark = "."
    number = _number(text, mark)
    return int(number) if number is not None and number == int(number) else None


def _container(text: str) -> Any:
    if not text.lstrip().startswith(("[", "{")):
        return None
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError, RecursionError:
        return None
