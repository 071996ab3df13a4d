"""A schema or a catalog can ask for more work than any machine could do."""

import pytest

from loadgen.errors import CannotStart
from loadgen.protocol.failure import Failure, Kind
from loadgen.workload.validation import Validator
from tests.workload.scripted import Scripted, plan_of, text, tool, tried, workload_of


def doubling(level, reference="#/$defs/d{}", naming=lambda number: {}, depth=24):
    """Each definition leads twice to the next. Deep enough to take seconds if followed, but not to hang the tests."""
    defs = {f"d{n}": level({"$ref": reference.format(n + 1)}) | naming(n) for n in range(depth)}
    defs[f"d{depth}"] = {"type": "string"} | naming(depth)
    return {"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#/$defs/d0"}}, "$defs": defs}


def twice(keyword):
    return lambda reference: {keyword: [reference, reference]}


def unevaluated(depth):
    return {"allOf": [unevaluated(depth - 1)], "unevaluatedProperties": False} if depth else {}


EXPLOSIVE = {
    "allOf": doubling(twice("allOf")),
    "anyOf": doubling(twice("anyOf")),
    "oneOf": doubling(twice("oneOf")),
    "if": doubling(lambda reference: {"if": reference, "then": reference}),
    "anchors": doubling(twice("allOf"), "#a{}", lambda number: {"$anchor": f"a{number}"}),
    "ids": doubling(twice("allOf"), "urn:d{}", lambda number: {"$id": f"urn:d{number}"}),
    "loop": {"anyOf": [{"$ref": "#"}] * 9},
    "unevaluated": unevaluated(20),
}


@pytest.mark.parametrize("schema", EXPLOSIVE.values(), ids=EXPLOSIVE)
def test_a_schema_that_explodes_is_refused_before_any_call(schema):
    server, described = Scripted(), tool("t") | {"inputSchema": schema}
    for plan in (plan_of(), plan_of("t")):
        with pytest.raises(CannotStart, match="references repeat or loop"):
            tried(plan, server, described)
    assert not server.requests
    assert tried(plan_of({"tool": "t", "args": {"a": "x"}}), server, described).entries


@pytest.mark.parametrize("schema", EXPLOSIVE.values(), ids=EXPLOSIVE)
def test_an_output_schema_that_explodes_is_not_followed(schema):
    server = Scripted(lambda request: {"content": [], "structuredContent": {"a": 1}})
    (warning,) = tried(plan_of("t"), server, tool("t") | {"outputSchema": schema}).warnings
    assert "not checked against its output schema" in warning


def nested(depth, leaf):
    return {"a": nested(depth - 1, leaf)} if depth else leaf


def test_a_schema_that_explodes_with_depth_is_followed_only_into_shallow_values():
    validator = Validator({"type": "object", "allOf": [{"properties": {"a": {"$ref": "#"}}}] * 2})
    assert validator.first_error(nested(3, 1))
    assert validator.first_error(nested(22, 1)) is None


def test_ordinary_recursion_and_wide_unions_are_followed_in_full():
    value = {"$ref": "#"}
    kinds = [{"type": "string"}, {"type": "array", "items": value}, {"type": "object", "additionalProperties": value}]
    assert Validator({"anyOf": kinds}).first_error(nested(70, 1))
    wide = {"$ref": "#/$defs/a", "$defs": {"a": {"oneOf": [{"const": number} for number in range(5000)]}}}
    assert Validator(wide).first_error(-1)
    assert Validator(wide | {"allOf": [{"$ref": "#/$defs/a"}]}).is_too_complex


def test_a_pattern_that_backtracks_too_far_fails_no_result():
    described = tool("t") | {"outputSchema": {"properties": {"a": {"pattern": r"^(a|aa)+(?!b)\1$|!"}}}}
    assert workload_of(plan_of("t"), described).next().check({"structuredContent": {"a": "a" * 99 + "!"}}) is None


@pytest.mark.parametrize("schema", [{"type": "array", "minItems": 10**9}, {"type": "string", "minLength": 10**9}])
def test_arguments_past_the_limits_are_refused(schema):
    with pytest.raises(CannotStart, match=r"asks for more than 300 values.* Give it `args`"):
        tried(plan_of("t"), Scripted(), tool("t", x=schema))


def test_where_no_generated_arguments_fit_the_message_says_so():
    impossible = tool("t", x={"type": "string", "allOf": [{"pattern": "^a"}, {"pattern": "^b"}]})
    for plan in (plan_of(), plan_of("t")):
        with pytest.raises(CannotStart, match=r"No generated arguments fit its input schema \(x: "):
            tried(plan, Scripted(lambda request: Failure(Kind.TOOL_ERROR, "bad")), impossible)
    assert "No generated arguments fit" in tried(plan_of("t"), Scripted(), impossible).warnings[0]


@pytest.fixture
def slow_server():
    def answer(request):
        server.now_s += 0.25
        return text("Error: no" if request.name == "bad" else "ok")

    server = Scripted(answer)
    return server


def test_thousands_of_tools_take_bounded_time_and_those_not_tried_get_no_load(slow_server):
    lines = []
    result = tried(plan_of(), slow_server, *(tool(f"t{n}") for n in range(5000)), on_progress=lines.append)
    assert [entry.tool for entry in result.entries] == [request.name for request in slow_server.requests]
    assert (len(result.entries), len(result.left_out), slow_server.batches) == (181, 4819, [100])
    (warning,) = result.warnings
    assert "181 of 5,000 tools" in warning
    assert lines == [f"Preflight: {tried} of 5,000 tools tried" for tried in range(8, 81, 8)]


def test_every_named_entry_is_tried_unless_the_run_is_already_lost(slow_server):
    names = [f"t{n}" for n in range(100)]
    assert len(tried(plan_of(*names), slow_server).entries) == 100
    with pytest.raises(CannotStart, match="22 more of the entries were not tried"):
        tried(plan_of("bad", *names), slow_server, *map(tool, ["bad", *names]))
