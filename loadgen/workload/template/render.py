"""Compiling templates to closures, once.

A call's changing values are drawn into a scope, which its arguments, headers and expectations all read, so that
they agree.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

from loadgen.protocol.failure import Failure, Kind
from loadgen.secrets.masking import masked
from loadgen.text import did_you_mean, printable
from loadgen.workload.data.convert import LEFT_OUT, converter
from loadgen.workload.data.table import column_key
from loadgen.workload.schema import Schema
from loadgen.workload.template.sources import USAGE, Constant, ValueSources
from loadgen.workload.template.syntax import Expression, parse
from loadgen.workload.values import MISSING, WorkloadError, as_text, follow, parse_path

type Scope = dict[str, Any]
"""Rows by their table's name, saved variables by theirs, and drawn values by their expression."""

type Render = Callable[[Scope], Any]
type Compiled = Constant | Render

_ANYTHING = Schema()


def renderer(compiled: Compiled) -> Render:
    if isinstance(compiled, Constant):
        value = compiled.value
        return lambda scope: value
    return compiled


class Templates:
    """The templates of one call."""

    def __init__(self, sources: ValueSources, variables: Collection[str] = ()) -> None:
        self.draws: dict[str, Callable[[], Any]] = {}
        """What to put in the scope for each call."""
        self.rows: dict[str, Callable[[], Any]] = {}
        """What to put in the scope for each iteration."""
        self.mistakes: list[str] = []
        self.variables_read: set[str] = set()
        self.in_expectations = False
        """While set, a random expression gets the value that it had in the arguments, not a new one."""
        self._sources = sources
        self._variables = variables

    @contextmanager
    def at(self, where: str) -> Iterator[None]:
        """Records a mistake and goes on, so that all are reported at once."""
        try:
            yield
        except WorkloadError as mistake:
            self.mistakes.append(f"{where}: {mistake}")

    def value(self, value: Any, where: str, schema: Schema = _ANYTHING, *, optional: bool = False) -> Compiled:
        if isinstance(value, dict):
            members = {
                key: self.value(item, f"{where}.{key}", schema.member(key), optional=not schema.requires(key))
                for key, item in value.items()
            }
            return compiled_object(members)
        if isinstance(value, list):
            items = [self.value(item, f"{where}[{index}]", schema.item(index)) for index, item in enumerate(value)]
            if all(isinstance(item, Constant) for item in items):
                return Constant([renderer(item)({}) for item in items])
            renders = [renderer(item) for item in items]
            return lambda scope: [render(scope) for render in renders]
        with self.at(where):
            parts = parse(value) if isinstance(value, str) else []
            if len(parts) == 1 and isinstance(parts[0], Expression):
                return self._whole(parts[0], schema, optional)
            text = self._joined(parts, as_text) if parts else Constant(value)
            if isinstance(text, Constant):
                return Constant(_without_loss(text.value, schema.types()))
            if (types := schema.types()) and "string" not in types:
                return _converted(text, converter(types))
            return text
        return Constant(None)

    def text(self, template: str, where: str, to_text: Callable[[Any], str] = as_text) -> Compiled:
        """`to_text` turns each expression's value into text."""
        with self.at(where):
            return self._joined(parse(template), to_text)
        return Constant("")

    def _joined(self, parts: list[str | Expression], to_text: Callable[[Any], str]) -> Compiled:
        literals, renders = [""], []
        for part in parts:
            if isinstance(part, str):
                literals[-1] += part
            elif isinstance(source := self._source(part)[0], Constant):
                literals[-1] += to_text(source.value)
            else:
                renders.append(source)
                literals.append("")
        if not renders:
            return Constant(literals[0])
        if len(renders) == 1:
            (before, after), only = literals, renders[0]
            return lambda scope: f"{before}{to_text(only(scope))}{after}"
        first, pairs = literals[0], list(zip(renders, literals[1:], strict=True))

        def joined(scope: Scope) -> str:
            text = first
            for render, literal in pairs:
                text = f"{text}{to_text(render(scope))}{literal}"
            return text

        return joined

    def _whole(self, expression: Expression, schema: Schema, optional: bool) -> Compiled:
        source, examples, shapes = self._source(expression)
        if not (types := schema.types()):
            return source
        convert = converter(types, schema.format(), shapes, optional=optional)
        unchanged = bool(examples)
        for origin, example in examples:
            try:
                unchanged &= convert(example) is example
            except ValueError as reason:
                shown = printable(as_text(masked(example, expression.path)), 40)
                raise WorkloadError(f"{origin}: {shown!r} {reason}") from None
        if isinstance(source, Constant):
            return Constant(convert(source.value))
        # A column's examples end at its first free text, which says nothing of the types in a JSON file's later rows.
        if unchanged and expression.name not in self._sources.cursors:
            return source
        return _converted(source, convert)

    def _source(self, expression: Expression) -> tuple[Compiled, list[tuple[str, Any]], Collection[str]]:
        """How to get the value; examples of it, each with its origin; and for a column, the shapes of its cells."""
        name = expression.name
        if name in self._variables:
            self.variables_read.add(name)
            return _saved(expression), [], ()
        if name in self._sources.cursors:
            return self._cell(expression)
        if name not in USAGE:
            hint = did_you_mean(name, [*self._variables, *self._sources.cursors, *USAGE])
            raise WorkloadError(
                f"{expression} is not a table, a built-in value or a variable saved by an earlier step.{hint}"
            )
        source = self._sources.built_in(expression)
        if isinstance(source, Constant):
            return source, [(str(expression), source.value)], ()
        key = f"{name}({', '.join(expression.arguments)})"
        if key in self.draws and not (source.once_per_call or self.in_expectations):
            key += str(len(self.draws))
        self.draws.setdefault(key, source.draw)
        examples = source.example if isinstance(source.example, tuple) else [source.example]
        return itemgetter(key), [(str(expression), example) for example in examples], ()

    def _cell(self, expression: Expression) -> tuple[Render, list[tuple[str, Any]], Collection[str]]:
        name, cursor = expression.name, self._sources.cursors[expression.name]
        table, kept = cursor.table, [column.name for column in cursor.table.columns]
        if column_key(expression.path) not in kept:
            known = printable(", ".join(table.header), 200)
            hint = did_you_mean(expression.path, table.header)
            raise WorkloadError(f"{expression} names no column of {table.file}, which has: {known}.{hint}")
        index = kept.index(column_key(expression.path))
        self.rows[name] = cursor.draw
        examples = table.columns[index].examples
        # Free text goes first: no shapes were noted after it, which may be why another cell cannot be settled.
        cells = [examples[shape] for shape in sorted(examples, key="text".__ne__)]
        origins = [(f"{table.file}, row {line}, column {expression.path}", cell) for line, cell in cells]
        return lambda scope: scope[name][index], origins, examples.keys()


def compiled_object(members: dict[str, Compiled]) -> Compiled:
    fixed = {key: item.value if isinstance(item, Constant) else None for key, item in members.items()}
    fixed = {key: value for key, value in fixed.items() if value is not LEFT_OUT}
    changing = [(key, item) for key, item in members.items() if not isinstance(item, Constant)]
    if not changing:
        return Constant(fixed)

    def render_object(scope: Scope) -> dict[str, Any]:
        rendered = fixed.copy()
        for key, render in changing:
            rendered[key] = value = render(scope)
            if value is LEFT_OUT:
                del rendered[key]
        return rendered

    return render_object


def _saved(expression: Expression) -> Render:
    name, path = expression.name, parse_path(expression.path)

    def saved(scope: Scope) -> Any:
        if (value := follow(scope[name], path)) is MISSING:
            raise Failure(Kind.EXPECTATION, f"the saved value has no {expression}")
        return value

    return saved


def _converted(render: Render, convert: Callable[[Any], Any]) -> Render:
    def converted(scope: Scope) -> Any:
        value = render(scope)
        try:
            return convert(value)
        except ValueError:
            # Only a saved or composed value can get here. It is sent as it is, for the server to accept or refuse.
            return value

    return converted


def _without_loss(value: Any, types: set[str]) -> Any:
    """A fixed value changes type only if it is then spelled the same. Any other goes as the user wrote it."""
    if not types or value is None or value == "":
        return value
    try:
        converted = converter(types)(value)
    except ValueError:
        return value
    return converted if converted == value or as_text(converted) == as_text(value) else value
