"""A YAML or JSON file as plain values that remember their lines, and the report of everything wrong with it.

Scalars follow YAML 1.2's core schema, so `no`, `12:30` and `2024-01-01` are text; so is a number with a leading zero.
PyYAML's own constructor follows YAML 1.1 and has no limits, so values are built here from its parser's events.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from loadgen.errors import CannotStart
from loadgen.plan.section import KeyPath, Mistake, folded, mistakes_in
from loadgen.text import printable

MAX_BYTES = 4 << 20
MAX_DEPTH = 64
MAX_VALUES = 200_000
MAX_MISTAKES_SHOWN = 50

# Below these keys a scalar stays as typed, so that `3.10` is not 3.1, unless it is within free-form JSON.
_TEXT_KEYS = {"command", "env", "headers", "labels", "tokens", "oauth", "contains", "regex", "name", "server", "tool"}
_JSON_KEYS = {"args", "equals", "elicitation"}
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {word: word[0] in "tT" for word in ("true", "True", "TRUE", "false", "False", "FALSE")}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,999})|0o[0-7]{1,999}|0x[0-9a-fA-F]{1,999}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
# An emoji as two escapes, and raw characters that YAML forbids or takes for line breaks.
_JSON_BUT_NOT_YAML = re.compile(
    rb"(?i)\\\\|(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]|\xef\xbf[\xbe\xbf])"
)
_TOO_DEEP = f"This is nested deeper than the limit of {MAX_DEPTH}."
_QUOTE_IT = 'Put a value that holds {{ a template }} or ${A_VARIABLE} in quotes, as in "{{ name }}".'


@dataclass
class Document:
    data: Any
    source: str
    origins: dict[KeyPath, str] = field(default_factory=dict)
    """Where each value came from, such as `plan.yaml:3` or `--mcp-rate`, by its folded place."""
    mistakes: list[Mistake] = field(default_factory=list)

    def set_origin(self, place: KeyPath, origin: str) -> None:
        """Note that the value at `place`, and all below it, now comes from `origin`."""
        place = _folded(place)
        self.origins = {known: line for known, line in self.origins.items() if known[: len(place)] != place}
        self.origins[place] = origin

    def origin_of(self, place: KeyPath) -> str:
        place = _folded(place)
        while place and place not in self.origins:
            place = place[:-1]
        return self.origins.get(place, self.source)

    def validated[Model: BaseModel](self, model: type[Model], base: Path) -> Model:
        """The document as `model`, with paths relative to `base`, or CannotStart with every mistake."""
        mistakes = list(self.mistakes)
        try:
            result = model.model_validate(self.data, context={"base": base})
        except ValidationError as error:
            mistakes += mistakes_in(error)
        if mistakes:
            raise self.report(mistakes)
        return result

    def report(self, mistakes: list[Mistake]) -> CannotStart:
        def in_file_order(mistake: Mistake) -> int:
            line = self.origin_of(mistake[0]).rpartition(":")[2]
            return int(line) if line.isdecimal() else 0

        lines = [
            printable(": ".join(filter(None, (self.origin_of(place), _dotted(place), text))), 1000)
            for place, text in sorted(mistakes, key=in_file_order)[:MAX_MISTAKES_SHOWN]
        ]
        if len(mistakes) > len(lines):
            lines.append(f"and {len(mistakes) - len(lines)} more")
        return CannotStart(lines[0] if len(lines) == 1 else "\n  ".join([f"{len(mistakes)} mistakes:", *lines]))


def read_bytes(path: Path, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise CannotStart(f"Cannot read {printable(str(path))}: {error.strerror}.") from None
    if len(content) > limit:
        raise CannotStart(f"{printable(str(path))} is larger than the limit of {limit >> 20} MiB.")
    return content


def read_document(path: Path) -> Document:
    return parse_document(read_bytes(path), str(path))


def parse_document(content: bytes, source: str) -> Document:
    if len(content) > MAX_BYTES:
        raise CannotStart(f"{printable(source)} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    if not content.strip():
        raise CannotStart(f"{printable(source)} is empty.")
    if re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', content):
        content = _JSON_BUT_NOT_YAML.sub(_as_yaml_escape, content)
    try:
        return _Builder(yaml.parse(content, yaml.CSafeLoader), source).document()
    except yaml.MarkedYAMLError as error:
        raise CannotStart(_syntax_message(error, content, source)) from None
    except yaml.YAMLError:
        raise CannotStart(f"{printable(source)} is not plain text. Save it as UTF-8.") from None


def _as_yaml_escape(match: re.Match[bytes]) -> bytes:
    return b"\\U%08x" % ord(json.loads(b'"%b"' % match[1])) if match[1] else match[0]


def _syntax_message(error: yaml.MarkedYAMLError, content: bytes, source: str) -> str:
    """libyaml's descriptions are fixed phrases. The line itself is never shown: it may hold a credential."""
    lines = [mark.line for mark in (error.problem_mark, error.context_mark) if mark] or [0]
    unfinished = "end of stream" in str(error.problem) or "simple key" in str(error.context)
    line = lines[-1] if unfinished else lines[0]
    text = b"".join(content.splitlines()[line : line + 1])
    if "nesting depth" in str(error.problem):
        advice = _TOO_DEEP
    elif re.match(rb" *\t", text):
        advice = "Indent with spaces, not tabs."
    elif b"\xc2\xa0" in b"".join(content.splitlines()[max(line - 1, 0) : line + 1]):
        advice = "This line or the one above has a no-break space, as pasted text often does. Type a plain one."
    elif re.search(rb"(?m)^\s*(```|//)", content):
        advice = "Remove the lines that start with ``` or //. A comment starts with #."
    elif "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
        advice = "Put text that holds a backslash in single quotes."
    elif b"{{" in text or b"${" in text:
        advice = _QUOTE_IT
    else:
        advice = (
            'Check the indentation, brackets and quotes, and quote a value that holds ": " or starts with a symbol.'
        )
    return f"{printable(source)}:{line + 1}: This is not valid YAML ({error.problem}). {advice}"


def _folded(place: KeyPath) -> KeyPath:
    return tuple(part if isinstance(part, int) else folded(part) for part in place)


def _dotted(place: KeyPath) -> str:
    """A key that is not a plain word may be a mistyped line with a credential in it, so only its start is shown."""
    parts = (
        f"[{part}]" if isinstance(part, int) else "." + re.sub(r"(?s)[^\w.$/\[\]-].*", "…", part[:60])
        for part in place
        if part != "[key]"
    )
    return "".join(parts).removeprefix(".")


def _scalar(text: str, as_text: bool) -> Any:
    if text in _NULLS:
        return text if as_text and text == "~" else None
    if as_text:
        return text
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    return float(text.replace(".", "")) if _NOT_FINITE.fullmatch(text) else _BOOLEANS.get(text, text)


class _Builder:
    def __init__(self, events: Iterator[Any], source: str) -> None:
        self._events = events
        self._result = Document(None, source)
        self._anchors: dict[str, list[Any]] = {}
        """An alias replays its anchor's events, so it counts against every limit as if it were written out."""
        self._read: list[Any] = []
        self._replay: list[Any] = []
        self._characters = 0

    def document(self) -> Document:
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                first = self._next()
                if (data := self._value(first, (), (), None)) is not None:
                    if self._result.data is not None:
                        raise self._refusal(first, 'A second document starts here. Remove the "---" above it.')
                    self._result.data = data
        if self._result.data is None:
            self._result.data = {}
        return self._result

    def _origin(self, event: Any) -> str:
        return f"{self._result.source}:{event.start_mark.line + 1}"

    def _refusal(self, event: Any, text: str) -> CannotStart:
        return CannotStart(f"{printable(self._origin(event))}: {text}")

    def _next(self) -> Any:
        event = self._replay.pop() if self._replay else next(self._events)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._refusal(event, "This alias has no finished anchor above it. Quote text that starts with *.")
            self._replay = self._anchors[event.anchor][::-1]
            event = self._replay.pop()
        self._read.append(event)
        self._characters += len(getattr(event, "value", ""))
        if len(self._read) > MAX_VALUES or self._characters > 4 * MAX_BYTES:
            limits = f"{MAX_VALUES:,} keys and values or {4 * MAX_BYTES >> 20} MiB"
            raise self._refusal(event, f"With its aliases written out, the file is past the limit of {limits}.")
        return event

    def _value(self, event: Any, place: KeyPath, key: KeyPath, as_text: bool | None) -> Any:
        """`key` is `place` folded. `as_text` is None until a key above has decided whether scalars stay as typed."""
        if len(key) > MAX_DEPTH:
            raise self._refusal(event, _TOO_DEEP)
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise self._refusal(event, "YAML tags are not read. Quote text that starts with !.")
        start = len(self._read) - 1
        anchor, event.anchor = event.anchor, None
        value: Any
        if isinstance(event, yaml.ScalarEvent):
            value = event.value if event.style or event.tag else _scalar(event.value, bool(as_text))
        elif isinstance(event, yaml.SequenceStartEvent):
            value = []
            while not isinstance(item := self._next(), yaml.SequenceEndEvent):
                self._result.origins[(*key, len(value))] = self._origin(item)
                value.append(self._value(item, (*place, len(value)), (*key, len(value)), as_text))
        else:
            value = self._mapping(place, key, as_text)
        if anchor:
            self._anchors[anchor] = self._read[start:]
        return value

    def _mapping(self, place: KeyPath, key: KeyPath, as_text: bool | None) -> dict[str, Any] | str:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                # `{{ x }}` reads as a mapping whose key is a mapping. Reading on finds the file's other mistakes.
                while not isinstance(event, yaml.MappingEndEvent):
                    self._value(event, place, (*key, "?"), as_text)
                    event = self._next()
                self._result.mistakes.append((place, _QUOTE_IT))
                return "{{ }}"
            name, word = event.value, folded(event.value)
            if name == "<<" and not event.style:
                sources = self._value(self._next(), place, (*key, "<<"), as_text)
                for source in sources if isinstance(sources, list) else [sources]:
                    if not isinstance(source, dict):
                        raise self._refusal(event, "Only a mapping can be merged with <<.")
                    merged = source | merged
                continue
            if name in own:
                self._result.mistakes.append(((*place, name), "This key is given twice. Keep one."))
            self._result.origins[(*key, word)] = self._origin(event)
            decides = as_text is None and (word in _TEXT_KEYS or word in _JSON_KEYS)
            own[name] = self._value(
                self._next(), (*place, name), (*key, word), word in _TEXT_KEYS if decides else as_text
            )
        return merged | own
