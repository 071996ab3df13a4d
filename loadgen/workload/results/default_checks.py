"""The checks that a result gets unasked: that it is no error in plain text, and that it follows its output schema."""

from collections.abc import Callable

from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.request import Json
from loadgen.workload.results.content import text_of
from loadgen.workload.results.error_text import OPENINGS, is_error
from loadgen.workload.validation import Validator
from loadgen.workload.values import WorkloadError, excerpt, mapping

type ResultTest = Callable[[Json, Json], Failure | None]
"""Takes the request's params and the result."""


def output_schema(tool: Json | None) -> Json | None:
    schema = mapping(tool).get("outputSchema")
    return schema if isinstance(schema, dict) else None


def why_unusable(schema: Json) -> str | None:
    try:
        Validator(schema)
    except WorkloadError as mistake:
        return str(mistake)
    return None


def default_test(method: str, schema: Json | None, *, guess: bool) -> ResultTest | None:
    follows = None if schema is None else _following(schema)
    member = {"tools/call": "content", "resources/read": "contents"}.get(method)
    if not (guess and member):
        return follows

    def test(params: Json, result: Json) -> Failure | None:
        try:
            start = result[member][0]["text"][:48]
            suspect = "rror" in start or (start[:4] in OPENINGS and start.startswith(OPENINGS[start[:4]]))
        except LookupError, TypeError:
            suspect = "error" in mapping(result.get("structuredContent"))
        if suspect and is_error(text := text_of(result), params):
            return Failure(Kind.ERROR_TEXT, text)
        return follows(params, result) if follows else None

    return test


def _following(schema: Json) -> ResultTest:
    """Formats are not checked: the official TypeScript client rejects a wrong one, but the Python client does not."""
    try:
        validator = Validator(schema)
    except WorkloadError:
        # Preflight warns of it.
        validator = Validator({})
    accepts = validator.accepts

    def follows(params: Json, result: Json) -> Failure | None:
        try:
            if accepts(result["structuredContent"]):
                return None
        except KeyError:
            said = excerpt(text_of(result), 200)
            return Failure(Kind.OUTPUT_SCHEMA, f"no structuredContent, though the tool has an output schema: {said}")
        except ValueError:
            return None
        broken = validator.complaint(result["structuredContent"])
        return Failure(Kind.OUTPUT_SCHEMA, f"structuredContent at {excerpt(broken, 300)}") if broken else None

    return follows
