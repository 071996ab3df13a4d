"""An entry's `expect` and `save`. A test takes the call's scope and result, and returns a complaint or None."""

import re
from collections.abc import Callable
from typing import Any

from loadgen.plan.model import Entry, Expect
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json
from loadgen.secrets.recognition import is_credential_argument
from loadgen.workload.data.convert import converter
from loadgen.workload.results.content import size_of, text_of, value_at
from loadgen.workload.results.default_checks import output_schema
from loadgen.workload.template.render import Compiled, Render, Scope, Templates, renderer
from loadgen.workload.template.sources import Constant
from loadgen.workload.template.syntax import expressions
from loadgen.workload.validation import Validator
from loadgen.workload.values import MISSING, Path, WorkloadError, as_text, json_type, parse_path, short_line

type Test = Callable[[Scope, Json], str | None]


def entry_check(entry: Entry, templates: Templates, tool: Json | None) -> Test | None:
    """The entry's `expect` and `save` as one test. `tool` is the catalog's entry, where that is known."""
    tests = _expectations(entry.expect, templates, tool) if entry.expect else []
    paths = {}
    for variable, written in entry.save.items():
        with templates.at(f"save.{variable}"):
            paths[variable] = parse_path(written)

    def test(scope: Scope, result: Json) -> str | None:
        complaint = None
        try:
            for each in tests:
                if complaint := each(scope, result):
                    break
        except Failure as failure:
            # A template read into a saved value and found nothing there. A check must not raise.
            complaint = failure.detail
        # Values are saved from a result that fails too, since `finally` may need them.
        for variable, path in paths.items():
            if (value := value_at(result, path)) is not MISSING:
                scope[variable] = value
            elif not complaint:
                complaint = f"nothing at {entry.save[variable]} to save as {variable}, in {_short(text_of(result))}"
        return complaint

    return test if paths or len(tests) > 1 or (tests and templates.variables_read) else next(iter(tests), None)


def _expectations(expect: Expect, templates: Templates, tool: Json | None) -> list[Test]:
    tests = [_contains(text, renderer(templates.text(text, "expect.contains"))) for text in expect.contains]
    if expect.regex is not None:
        pattern = templates.text(expect.regex, "expect.regex", lambda value: re.escape(as_text(value)))
        with templates.at("expect.regex"):
            tests.append(_matches(expect.regex, pattern))
    for path, value in expect.equals.items():
        wanted = templates.value(value, f"expect.equals.{path}")
        with templates.at("expect.equals"):
            tests.append(_equals(path, parse_path(path), value, wanted))
    if expect.min_size is not None or expect.max_size is not None:
        tests.append(_sized(expect.min_size or 0, expect.max_size))
    if expect.output_schema and tool is not None:
        if (schema := output_schema(tool)) is None:
            templates.mistakes.append("expect.output_schema: the tool declares no output schema")
        elif reason := Validator(schema).unusable:
            templates.mistakes.append(f"expect.output_schema: the tool's output schema cannot be used: {reason}")
    return tests


def exact_text(wanted: str, result: Json) -> str | None:
    if text_of(result) == wanted:
        return None
    return f"expected {_short(wanted)}, got {_short(text_of(result))}"


def _contains(written: str, render: Render) -> Test:
    def contains(scope: Scope, result: Json) -> str | None:
        wanted, text = render(scope), text_of(result)
        if wanted in text or wanted in as_text(result.get("structuredContent")):
            return None
        return f"{_wanted(written, wanted)} is not in {_short(text)}"

    return contains


def _matches(written: str, pattern: Compiled) -> Test:
    render = renderer(pattern)
    try:
        fixed = re.compile(pattern.value) if isinstance(pattern, Constant) else None
    except re.error as error:
        raise WorkloadError(f"not a regular expression: {error}") from None

    def matches(scope: Scope, result: Json) -> str | None:
        try:
            regex = fixed or re.compile(render(scope))
        except re.error as error:
            return f"{_wanted(written, render(scope))} is not a regular expression: {error}"
        text = text_of(result)
        return None if regex.search(text) else f"{_wanted(written, regex.pattern)} matches nothing in {_short(text)}"

    return matches


def _equals(written: str, path: Path, value: Any, compiled: Compiled) -> Test:
    render, templated = renderer(compiled), not isinstance(compiled, Constant)
    key = next((step for step in reversed(path) if not step.isdigit()), "")
    is_secret = is_credential_argument(key) or _takes_a_credential(value)

    def equals(scope: Scope, result: Json) -> str | None:
        wanted, found = render(scope), value_at(result, path)
        if found is MISSING:
            return f"nothing at {written} in {_short(text_of(result))}"
        if _same(wanted, found, templated):
            return None
        if is_secret:
            return f"{written} is not the expected value, and is not shown since it may be a secret"
        return f"{written} is {_short(found)}, not {_short(wanted)}"

    return equals


def _same(wanted: Any, found: Any, templated: bool) -> bool:
    """JSON's equality, in which true is not 1. A template has no type of its own, so it takes that of what is found."""
    if type(wanted) is dict and type(found) is dict:
        return wanted.keys() == found.keys() and all(_same(wanted[key], found[key], templated) for key in wanted)
    if type(wanted) is list and type(found) is list:
        return len(wanted) == len(found) and all(_same(*pair, templated) for pair in zip(wanted, found, strict=True))
    if templated and type(wanted) is not type(found):
        try:
            wanted = converter({json_type(found)})(wanted)
        except ValueError:
            return False
    return bool(wanted == found) and (type(wanted) is bool) == (type(found) is bool)


def _sized(least: int, most: int | None) -> Test:
    def sized(scope: Scope, result: Json) -> str | None:
        size = size_of(result)
        if size < least:
            return f"{size} bytes, under min_size, {least}"
        return f"{size} bytes, over max_size, {most}" if most is not None and size > most else None

    return sized


def _takes_a_credential(written: Any) -> bool:
    return any(is_credential_argument(each.path or each.name) for each in expressions(written))


def _wanted(written: str, rendered: str) -> str:
    return _short(written if _takes_a_credential(written) else rendered)


def _short(value: Any) -> str:
    if type(value) is not str:
        return short_line(as_text(value) or "null", 80)
    return f'"{short_line(value, 80)}"' + (f" ({len(value)} characters)" if len(value) > 80 else "")
