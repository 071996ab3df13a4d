"""Mirrored headers, against the official SDK's reading of the same rules; and the judgement of results."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp.shared import inbound

from loadgen.protocol.messages import judge
from loadgen.protocol.mirror import mirror_headers, mirrored_arguments
from loadgen.protocol.request import Request
from loadgen.protocol.revision import STATELESS_REVISION, RequestEncoder

SEEDED = settings(derandomize=True, deadline=None, max_examples=150, database=None)
NAMES = st.sampled_from(["a", "b", "default", "properties"])
LEAVES = st.fixed_dictionaries(
    {"type": st.sampled_from(["string", "integer", "boolean", "number", "array", ["string", "null"]])},
    optional={"x-mcp-header": st.sampled_from(["A", "a", "B", "C", "", "no space", 3])},
)
SCHEMAS = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.fixed_dictionaries({"type": st.just("object"), "properties": st.dictionaries(NAMES, inner)}),
        st.fixed_dictionaries({"items": inner}),
        st.fixed_dictionaries({"oneOf": st.lists(inner, max_size=2)}),
        st.fixed_dictionaries({"$defs": st.dictionaries(NAMES, inner)}),
        st.fixed_dictionaries({"default": inner}),
    ),
    max_leaves=4,
)


@SEEDED
@given(st.dictionaries(NAMES, SCHEMAS, max_size=2))
def test_the_same_schemas_are_valid_and_mirror_the_same_arguments(properties):
    schema = {"type": "object", "properties": properties}
    if inbound.find_invalid_x_mcp_header(schema):
        with pytest.raises(ValueError, match="x-mcp-header"):
            mirrored_arguments(schema)
    else:
        assert {path: header for header, path in mirrored_arguments(schema)} == inbound.x_mcp_header_map(schema)


@SEEDED
@given(st.none() | st.booleans() | st.integers(-(2**52), 2**52) | st.text() | st.sampled_from(["=?base64?x?=", " a"]))
def test_values_are_encoded_alike(value):
    schema = {"properties": {"a": {"type": "string", "x-mcp-header": "A"}}}
    ours = mirror_headers("tools/call", {"name": "t", "arguments": {"a": value}}, {"t": mirrored_arguments(schema)})
    theirs = inbound.mcp_param_headers(inbound.x_mcp_header_map(schema), {"a": value})
    assert ours == {"Mcp-Method": "tools/call", "Mcp-Name": "t"} | theirs


def test_the_protocol_gives_headers_by_name_and_a_body_that_lacks_only_its_id():
    request = Request("tools/call", {"name": "t", "arguments": {}}, headers={"X-Trace": "1"})
    encoded = RequestEncoder(STATELESS_REVISION, {}, {}).encode(request)
    assert encoded.headers == {"X-Trace": "1", "Mcp-Method": "tools/call", "Mcp-Name": "t"}
    assert json.loads(b'{"id":1,' + encoded.after_id)["params"]["name"] == "t"
    assert request.headers == {"X-Trace": "1"}


@pytest.mark.parametrize(
    ("method", "result", "kind"),
    [
        ("tools/call", {"content": []}, None),
        ("tools/call", {"structuredContent": {}}, None),
        ("tools/call", {}, "malformed"),
        ("tools/call", {"content": "text", "structuredContent": {}}, "malformed"),
        ("tools/call", {"content": [], "isError": True}, "tool_error"),
        ("resources/read", {"structuredContent": {}}, "malformed"),
        ("completion/complete", {"completion": {"values": []}}, None),
        ("completion/complete", {}, "malformed"),
        ("server/discover", {}, "malformed"),
        ("ping", {}, None),
    ],
)
def test_a_result_is_ok_only_if_it_answers_its_method(method, result, kind):
    failure = judge(Request(method), result)
    assert (failure and failure.kind) == kind
