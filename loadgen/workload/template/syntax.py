"""The syntax of `{{ templates }}`. An expression is a name, a path, a call with plain arguments or a quoted string."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from loadgen.workload.values import WorkloadError

_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_EXPRESSION = re.compile(rf"""\{{\{{(?!\{{)((?:{_QUOTED}|[^{{}}"'])*+)\}}\}}""")
_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)
_ARGUMENT = re.compile(rf"""\s*({_QUOTED}|[^,"']+)\s*(?:,|$)""")
_NAME = re.compile(r"([\w-]+)(?:\.?(.+))?")
_EVALUATED = re.compile(r"\{\{|\$+(?=\{)")


class Expression(NamedTuple):
    written: str
    name: str
    path: str = ""
    """What follows the name: a table's column, or a path into a saved value."""
    arguments: tuple[str, ...] = ()
    """As written, quotes included."""

    def __str__(self) -> str:
        return "{{ " + self.written + " }}"


def parse(text: str) -> list[str | Expression]:
    """The text's literal parts and expressions, in order. No part is empty."""
    parts: list[str | Expression] = []
    for index, piece in enumerate(_EXPRESSION.split(text)):
        if index % 2:
            parts.append(_expression(piece.strip()))
        elif "{{" in piece:
            raise WorkloadError('a "{{" is never closed; write {{ "{{" }} for the braces themselves')
        else:
            parts.append(piece)
    return [part for part in parts if part]


def _expression(written: str) -> str | Expression:
    if is_quoted(written):
        return written[1:-1]
    if call := _CALL.fullmatch(written):
        if not _ARGUMENT.sub("", call[2]).strip():
            return Expression(written, call[1], arguments=tuple(map(str.strip, _ARGUMENT.findall(call[2].strip()))))
    elif name := _NAME.fullmatch(written):
        return Expression(written, name[1], (name[2] or "").strip())
    raise WorkloadError(f"{Expression(written, '')} is not a name, a table.column or a call such as random_int(1, 9)")


def is_quoted(written: str) -> bool:
    return re.fullmatch(_QUOTED, written) is not None


def expressions(value: Any) -> Iterator[Expression]:
    """Every well-formed expression in a value, at any depth."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from expressions(item)
    elif isinstance(value, str):
        try:
            yield from (part for part in parse(value) if isinstance(part, Expression))
        except WorkloadError:
            return


def names_in(value: Any) -> set[str]:
    """The tables, variables and built-in values that a value's templates use."""
    return {expression.name for expression in expressions(value)}


def escaped(value: Any) -> Any:
    """The template that stands for exactly this value, with no `{{` or `${` left to be evaluated."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [escaped(item) for item in value]
    if isinstance(value, str):
        return _EVALUATED.sub(lambda found: '{{ "' + found[0] + '" }}', value)
    return value
