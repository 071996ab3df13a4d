"""Arguments generated from a schema: valid, varied, seeded and modest in size."""

import math
from fractions import Fraction
from random import Random
from typing import Any, NamedTuple

import msgspec

from loadgen.protocol.request import Json
from loadgen.workload.generate.guesses import guess_number_range, guess_texts
from loadgen.workload.schema import Schema, item_of, leading_items, member_of, patterns_of, types_of
from loadgen.workload.validation import Validator
from loadgen.workload.values import listing, mapping, short_line

_MAX_DEPTH = 12
_OPTIONAL_DEPTH = 3
"""Deeper than this, only required values are generated, which ends a recursive schema."""
_MAX_VALUES = 300
_MAX_TEXT = 4096
_TRIES_FOR_EACH = 4
_MAX_TOO_BIG = 8
_MAX_WORK = 60_000
"""For all the sets of one schema, in units of one reference or branch followed."""


class Generated(NamedTuple):
    sets: list[Json]
    """Different sets of arguments, the minimal one first. Never empty."""
    mismatch: str = ""
    """Where none fits the schema, what is wrong with the one that is given, for the server to judge."""
    refusal: str = ""
    """Why nothing worth sending could be made."""


class _TooBig(Exception):
    pass


def generate_checked(schema: Json, rng: Random, count: int) -> Generated:
    """Up to `count` sets, each checked against the schema if that can be read."""
    if not any(
        value for key, value in schema.items() if key not in ("type", "$schema", "additionalProperties", "title")
    ):
        return Generated([{}])
    if (validator := Validator(schema)).is_too_complex:
        return Generated([{}], refusal=validator.unusable)
    generator = _Generator(rng)
    valid: dict[bytes, Json] = {}
    best_guess = None
    for attempt in range(count * _TRIES_FOR_EACH):
        try:
            arguments = generator.arguments(schema, minimal=attempt == 0)
            key = msgspec.json.encode(arguments, order="sorted")
        except _TooBig, OverflowError, UnicodeError:
            # Only another branch of a union could be smaller, and a few tries would find it.
            if not valid and attempt >= _MAX_TOO_BIG:
                break
            continue
        if complaint := validator.first_error(arguments):
            best_guess = best_guess or Generated([arguments], mismatch=short_line(complaint, 200))
        else:
            valid[key] = arguments
        if len(valid) == count:
            break
    if valid:
        return Generated(list(valid.values()))
    limits = f"{_MAX_VALUES} values, {_MAX_DEPTH} levels or {_MAX_TEXT:,} characters in a string"
    refusal = "it would take too long" if generator.work_left < 0 else f"it asks for more than {limits}"
    return best_guess or Generated([{}], refusal=refusal)


class _Generator:
    def __init__(self, rng: Random) -> None:
        self._rng = rng
        self._minimal = False
        self._values_left = 0
        self.work_left = _MAX_WORK
        self._string_checks: dict[bytes, Validator] = {}

    def arguments(self, schema: Json, *, minimal: bool) -> Json:
        """Minimal ones have only what is required, and defaults and examples where they exist."""
        self._minimal, self._values_left = minimal, _MAX_VALUES
        return mapping(self.value(Schema(schema), "", 0))

    def value(self, schema: Schema, name: str, depth: int) -> Any:
        self._values_left -= 1
        if depth > _MAX_DEPTH or self._values_left < 0 or self.work_left < 0:
            raise _TooBig
        alternatives = schema.alternatives()
        self.work_left -= schema.parts_followed
        nulls = [each for each in alternatives if types_of(each) == ["null"]]
        if nulls and depth > _OPTIONAL_DEPTH:
            return None
        node = self._pick([each for each in alternatives if types_of(each) != ["null"]] or nulls)
        if "const" in node:
            return node["const"]
        offered = [value for value in [node.get("default"), *listing(node.get("examples"))] if value is not None]
        if choices := listing(node.get("enum")):
            return offered[0] if self._minimal and offered and offered[0] in choices else self._pick(choices)
        kind = self._pick([kind for kind in types_of(node) if kind != "null"] or types_of(node) or [_implied(node)])
        # The author's own strings are likelier to mean something to the server than any that we make up.
        if offered and (self._minimal or self._rng.random() < (0.9 if kind == "string" else 0.4)):
            return self._pick(offered)
        match kind:
            case "object":
                return self._object(schema, node, depth)
            case "array":
                return self._array(schema, node, name, depth)
            case "integer" | "number":
                return self._number(node, name, whole=kind == "integer")
            case "boolean":
                return not self._minimal and self._rng.random() < 0.5
            case "string":
                return self._string(node, name)
        return None

    def _pick(self, choices: list[Any]) -> Any:
        return choices[0] if self._minimal else self._rng.choice(choices)

    def _object(self, schema: Schema, node: Json, depth: int) -> Json:
        names = dict.fromkeys(name for name in listing(node.get("required")) if isinstance(name, str))
        optional = [name for name in mapping(node.get("properties")) if name not in names]
        if not self._minimal and depth < _OPTIONAL_DEPTH:
            share = min(0.5, 4 / max(len(optional), 1))
            names |= {name: None for name in optional if self._rng.random() < share}
        for name in optional + [f"key{number}" for number in range(8)]:
            if len(names) < _bound(node, "minProperties", 0):
                names[name] = None
        for name, others in (mapping(node.get("dependencies")) | mapping(node.get("dependentRequired"))).items():
            if name in names:
                names |= {other: None for other in listing(others) if isinstance(other, str)}
        return {name: self.value(schema.at(member_of(node, name)), name, depth + 1) for name in names}

    def _array(self, schema: Schema, node: Json, name: str, depth: int) -> list[Any]:
        usual = 0 if depth > _OPTIONAL_DEPTH else self._pick([1, 2, 3])
        length = max(len(leading_items(node)) or usual, _bound(node, "minItems", 0))
        length = min(length, _bound(node, "maxItems", math.inf))
        items: list[Any] = []
        while len(items) < length:
            wanted = item_of(node, len(items))
            if "contains" in node and len(items) < _bound(node, "minContains", 1):
                wanted = {"allOf": [node["contains"], wanted]}
            item = self.value(schema.at(wanted), name.removesuffix("s"), depth + 1)
            if not (node.get("uniqueItems") and item in items):
                items.append(item)
            elif len(items) >= _bound(node, "minItems", 0):
                break
            else:
                self._minimal = False
        return items

    def _number(self, node: Json, name: str, *, whole: bool) -> int | float:
        low = _exact(node, "minimum"), _exact(node, "exclusiveMinimum")
        high = _exact(node, "maximum", -1), _exact(node, "exclusiveMaximum", -1)
        if (multiple := _exact(node, "multipleOf")) and multiple > 0:
            steps = [Fraction(multiple.numerator) if whole else multiple]
        else:
            # A `number` is often a count, so whole numbers come first unless the range is as narrow as 0 to 1.
            steps = [Fraction(1, 10**digits) for digits in ([0] if whole else [0, 2, 6, 12])]
        for step in steps:
            first, last = _first_multiple(*low, step), -_first_multiple(*high, step)
            if last - first >= (0 if step < 1 else 2):
                break
        usual_low, usual_high = (Fraction(edge) / step for edge in guess_number_range(name, node))
        start = max(first, math.ceil(usual_low))
        end = min(last, max(math.floor(usual_high), start if start <= usual_high else start + 9))
        if start > end:
            start, end = max(first, last - 9), last
        value = step * self._rng.randint(int(min(start, end)), int(end))
        return int(value) if value.denominator == 1 else float(value)

    def _string(self, node: Json, name: str) -> str:
        least, most = int(_bound(node, "minLength", 0)), int(min(_bound(node, "maxLength", _MAX_TEXT), _MAX_TEXT))
        if least > _MAX_TEXT:
            raise _TooBig
        guesses = (text.ljust(least, text[-1:] or "a")[:most] for text in guess_texts(name, node, self._rng, least))
        if not (patterns := patterns_of(node)):
            return next(guesses)
        matching = self._string_check({"allOf": [{"pattern": pattern} for pattern in patterns]})
        well_formed = self._string_check({"format": str(node.get("format"))})
        by_rank: dict[int, str] = {}
        for index, text in enumerate(guesses):
            self.work_left -= 30 + len(text)
            # Where the pattern cannot be checked, a text that was made from it is likelier than the first guess.
            matches = index > 1 if matching.unusable else not matching.first_error(text)
            by_rank.setdefault(2 * matches + (not well_formed.first_error(text)), text)
            if 3 in by_rank:
                break
        return by_rank[max(by_rank)]

    def _string_check(self, rule: Json) -> Validator:
        if (key := msgspec.json.encode(rule)) not in self._string_checks:
            self.work_left -= 100
            self._string_checks[key] = Validator(rule, formats=True)
        return self._string_checks[key]


def _implied(node: Json) -> str:
    return "number" if node.keys() & {"minimum", "maximum", "multipleOf"} else "string"


def _bound(node: Json, keyword: str, otherwise: float) -> float:
    value = node.get(keyword)
    return value if isinstance(value, int | float) and not isinstance(value, bool) else otherwise


def _exact(node: Json, keyword: str, sign: int = 1) -> Fraction | None:
    value = _bound(node, keyword, math.inf)
    return sign * Fraction(str(value)) if abs(value) < math.inf else None


def _first_multiple(inclusive: Fraction | None, exclusive: Fraction | None, step: Fraction) -> float:
    """The least n for which n times the step is within the lower bounds."""
    return max(
        -math.inf if inclusive is None else math.ceil(inclusive / step),
        -math.inf if exclusive is None else math.floor(exclusive / step) + 1,
    )
