"""The checks that every result gets: its text is not an error message, and it follows the tool's output schema."""

from collections.abc import Callable

from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Json
from loadgen.workload.results.content import text_of
from loadgen.workload.results.error_text import OPENINGS, is_error
from loadgen.workload.validation import Validator
from loadgen.workload.values import mapping, short_line

type ResultTest = Callable[[Json, Json], Failure | None]
"""Takes the request's params and the result."""


def output_schema(tool: Json | None) -> Json | None:
    schema = mapping(tool).get("outputSchema")
    return schema if isinstance(schema, dict) else None


def default_test(method: str, schema: Json | None, *, guess: bool) -> ResultTest | None:
    """`guess` turns on the check for error messages. For speed, an ok result calls no other Python function."""
    member = {"tools/call": "content", "resources/read": "contents"}.get(method) if guess else None
    # Formats are not checked: the official TypeScript client rejects a wrong one, but the Python client does not.
    validator = None if schema is None else Validator(schema)
    accepts = validator.accepts if validator else None
    ordinary_start = ""

    def test(params: Json, result: Json) -> Failure | None:
        nonlocal ordinary_start
        if member:
            try:
                # An entry's results often begin alike, and one comparison is cheaper than the screening.
                if (start := result[member][0]["text"][:48]) != ordinary_start:
                    if "rror" not in start and not (start[:4] in OPENINGS and start.startswith(OPENINGS[start[:4]])):
                        ordinary_start = start
                    elif failure := _error_text(params, result):
                        return failure
            except LookupError, TypeError:
                if "error" in mapping(result.get("structuredContent")) and (failure := _error_text(params, result)):
                    return failure
        try:
            if not accepts or accepts(result["structuredContent"]):
                return None
        except KeyError, ValueError:
            pass
        return _schema_failure(validator, result) if validator else None

    return test if member or validator else None


def _error_text(params: Json, result: Json) -> Failure | None:
    return Failure(Kind.ERROR_TEXT, text) if is_error(text := text_of(result), params) else None


def _schema_failure(validator: Validator, result: Json) -> Failure | None:
    if "structuredContent" not in result:
        said = short_line(text_of(result), 200)
        return Failure(Kind.OUTPUT_SCHEMA, f"no structuredContent, though the tool has an output schema: {said}")
    broken = validator.first_error(result["structuredContent"])
    return Failure(Kind.OUTPUT_SCHEMA, f"structuredContent at {short_line(broken, 300)}") if broken else None
