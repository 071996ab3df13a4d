import json
import re

import pytest

from loadgen.errors import CannotStart
from loadgen.protocol.catalog import Catalog
from loadgen.reference.results import SERVER_NAME
from tests.support.reference import reference_server, stateless_call
from tests.workload.scripted import Scripted, plan_of, text, tool, tried, workload_of

TYPED = tool("t") | {"outputSchema": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}


def structured(**content):
    return {"content": [], "structuredContent": content}


@pytest.mark.parametrize(
    ("expect", "good", "bad"),
    [
        ({"contains": ["a", "b"]}, text("a b"), text("a")),
        ({"contains": "text"}, {"contents": [{"text": "text"}]}, text("other")),
        ({"contains": "hi"}, {"messages": [{"content": {"text": "hi"}}]}, {"messages": [None, {"content": 3}]}),
        ({"regex": r"^\d+$"}, text("12"), text("12a")),
        ({"regex": "^{{ random_choice('a.b') }}$"}, text("a.b"), text("axb")),
        ({"equals": {"a[1].b": 1}}, text({"a": [0, {"b": 1.0}]}), text({"a": [0, {"b": True}]})),
        ({"equals": {"$.n": None}}, structured(n=None), structured()),
        ({"equals": {"n": "{{ random_choice('2.50') }}"}}, structured(n=2.5), structured(n=2)),
        ({"equals": {"text": "ok"}}, text("ok"), {"content": "ok"}),
        ({"equals": {"content[0].type": "text"}}, text("[1"), {"content": [{"type": "image"}]}),
        ({"min_size": 2}, text("é"), {"content": []}),
        ({"max_size": 2}, {"content": [{"data": "YWI="}]}, {"content": [{"data": "YWJj"}]}),
        ({"output_schema": True}, structured(n=1), structured(n="1")),
        ({"output_schema": True}, structured(n=1), text({"n": 1})),
    ],
)
def test_an_expectation_tells_a_good_result_from_a_bad_one(expect, good, bad):
    described = TYPED if "output_schema" in expect else tool("t")
    check = workload_of(plan_of({"tool": "t", "expect": expect}), described).next().check
    assert check(good) is None
    assert check(bad)


@pytest.mark.parametrize("value", ["{{ uuid }}", "<{{ counter }}>", "{{ random_text(12) }}"])
def test_a_reply_meant_for_another_call_is_caught(value):
    workload = workload_of(plan_of({"tool": "t", "args": {"m": value}, "expect": {"contains": value}}))
    first, second = workload.next(), workload.next()
    assert first.check(text(first.params)) is None
    assert first.check(text(second.params))


def test_a_complaint_is_short_and_never_holds_half_a_word():
    check = workload_of(plan_of({"tool": "t", "expect": {"contains": "x"}})).next().check
    complaint = check(text("\x1b" + "." * 70 + " secret-token-value " + "y" * 100_000))
    assert len(complaint) < 200
    assert complaint.isprintable()
    assert "secret" not in complaint


def test_an_output_schema_that_refers_elsewhere_is_refused(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    remote = tool("t") | {"outputSchema": {"$ref": (tmp_path / "other.json").as_uri()}}
    with pytest.raises(CannotStart, match="never fetched"):
        tried(plan_of({"tool": "t", "expect": {"output_schema": True}}), Scripted(), remote)


def test_the_reference_server_is_checked_by_default():
    plan = plan_of({"tool": "echo_bytes", "args": {"size": "{{ random_int(5, 90) }}"}})
    request = workload_of(plan, catalog=Catalog(server={"name": SERVER_NAME})).next()
    headers, body = stateless_call("echo_bytes", **request.params["arguments"])
    with reference_server() as reference, reference.http() as client:
        result = json.loads(re.search(r"\{.*", client.post(reference.url, headers=headers, json=body).text)[0])[
            "result"
        ]
    assert request.check(result) is None
    assert request.check(text(result["content"][0]["text"][:-1]))
    assert workload_of(plan).next().check(text("anything")) is None
