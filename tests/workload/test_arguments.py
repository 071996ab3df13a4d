import json
from random import Random

import jsonschema
import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.workload.generate.arguments import generate_checked


def holding(schema, **more):
    return {"type": "object", "properties": {"x": schema}, "required": ["x"], **more}


def objects(members):
    return {"type": "object", "properties": members, "required": list(members)[::2], "additionalProperties": False}


BOUNDS = st.integers(-(10**6), 10**6)
LEAVES = st.one_of(
    st.builds(lambda low, span: {"type": "integer", "minimum": low, "maximum": low + span}, BOUNDS, st.integers(0, 99)),
    st.builds(lambda low: {"type": "number", "exclusiveMinimum": low, "exclusiveMaximum": low + 0.001}, BOUNDS),
    st.builds(lambda top, of: {"type": "number", "maximum": top, "multipleOf": of}, BOUNDS, st.sampled_from([0.25, 7])),
    st.builds(lambda least: {"type": "string", "minLength": least, "maxLength": least + 1}, st.integers(0, 50)),
    st.sampled_from(
        [
            {},
            {"const": None},
            {"enum": [1, "a"]},
            {"type": ["boolean", "null"]},
            {"type": "string", "pattern": r"^[A-Z]{3}-\d+(x|y)?$"},
            {"allOf": [{"type": "number", "minimum": 20}, {"type": "integer", "minimum": 30, "maximum": 31}]},
            {"oneOf": [{"type": "string"}, {"type": "integer"}]},
            {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True},
            {"type": "array", "prefixItems": [{"type": "integer"}, {"type": "string"}], "items": False},
            *({"type": "string", "format": name} for name in ["date", "email", "ipv4", "ipv6", "uuid"]),
        ]
    ),
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.dictionaries(st.sampled_from(["path", "limit", "a", "page"]), inner, max_size=4).map(objects),
        st.builds(lambda item, n: {"type": "array", "items": item, "minItems": n}, inner, st.integers(0, 2)),
        st.lists(inner, min_size=1, max_size=2).map(lambda branches: {"anyOf": branches}),
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None, max_examples=120)
@given(SCHEMAS, st.integers(0, 9))
def test_generated_arguments_follow_the_schema(schema, seed):
    oracle = jsonschema.Draft202012Validator(holding(schema), format_checker=jsonschema.FormatChecker())
    for arguments in generate_checked(holding(schema), Random(seed), 4).sets:
        oracle.validate(arguments)


def test_arguments_are_varied_and_seeded_and_begin_with_the_default():
    schema = holding({"type": "integer", "default": 1000, "maximum": 10**12})
    pool = generate_checked(schema, Random(1), 16).sets
    assert pool == generate_checked(schema, Random(1), 16).sets != generate_checked(schema, Random(2), 16).sets
    assert pool[0] == {"x": 1000}
    assert len({each["x"] for each in pool}) == 16
    assert max(each["x"] for each in pool) == 1000


def test_a_recursive_schema_ends():
    node = objects({"children": {"type": "array", "items": {"$ref": "#/$defs/node"}}, "up": {"$ref": "#/$defs/node"}})
    schema = holding({"$ref": "#/$defs/node"}, **{"$defs": {"node": node}})
    pool = generate_checked(schema, Random(0), 8).sets
    assert len(pool) > 1
    assert all(jsonschema.Draft202012Validator(schema).is_valid(each) for each in pool)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "string", "minLength": 10**9},
        {"type": "array", "minItems": 10**9},
        {"type": "string", "pattern": "((((a{99}){99}){99}){99}){99}"},
        {"type": "string", "pattern": r"\p{L}("},
        {"type": "number", "minimum": 5, "maximum": 1, "multipleOf": -1},
        {"type": "integer", "minimum": 10**400},
        {"type": "string", "minLength": -5, "maxLength": "x"},
        {"$ref": "#"},
        {"$ref": "#/properties/x"},
        {"anyOf": [{"$ref": "#/properties/x"}] * 50},
        {"$ref": "elsewhere.json"},
        {"type": [{}], "properties": 3, "required": [[]], "enum": 1, "allOf": "x"},
        False,
    ],
    ids=lambda schema: str(schema)[:40],
)
def test_a_hostile_schema_gives_a_modest_guess(schema):
    pool = generate_checked(holding(schema), Random(0), 2).sets
    assert pool
    assert len(json.dumps(pool)) < 10_000


@pytest.mark.parametrize(
    "rule",
    [
        {"format": "uuid", "pattern": "^.{14}7"},
        {"format": "uuid", "pattern": "^0000[0-9A-F]{4}(-[0-9A-F]{4}){3}-[0-9A-F]{12}$"},
        {"format": "date-time", "pattern": r":\d\d\.\d{3}Z$"},
        {"format": "date", "pattern": r"^19\d\d-0[1-9]-1\d$"},
        {"format": "uri", "pattern": r"\.pdf$"},
        {"allOf": [{"pattern": r"\.txt$"}, {"pattern": "^docs/"}]},
        {"pattern": r"^(?<tag>[a-z]{2})-\k<tag>$"},
        {"pattern": r"^\p{Lu}[\p{L}\p{N}]+$"},
        {"pattern": r"^[\u4e00-\u9fff]{2}$"},
        {"pattern": r"^(?=.*[A-Z])(?=.*\d)[A-Za-z\d]{8,10}$"},
        {"pattern": r"^(?!test)[^a-z]+$", "minLength": 20},
    ],
    ids=lambda rule: str(rule)[:50],
)
def test_generated_text_fits_hard_patterns(rule):
    schema = holding({"type": "string"} | rule)
    generated = generate_checked(schema, Random(0), 4)
    assert (len(generated.sets), generated.mismatch) == (4, "")
    assert all(jsonschema_rs.is_valid(schema, each, validate_formats=True) for each in generated.sets)


def test_a_pattern_makes_up_no_address():
    schema = holding({"type": "string", "format": "uri", "pattern": r"^https://[a-z]+\.com$"})
    generated = generate_checked(schema, Random(0), 4)
    assert generated.mismatch
    assert generated.sets[0]["x"].startswith("https://example.invalid/")


def test_generated_arguments_meet_dependencies_and_contains():
    tags = {"type": "array", "items": {"type": "string"}, "contains": {"const": "main"}}
    (arguments,) = generate_checked(holding(tags, dependentRequired={"x": ["y"]}), Random(0), 1).sets
    assert (arguments["x"], list(arguments)) == (["main"], ["x", "y"])
