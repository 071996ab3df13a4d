import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.errors import CannotStart
from tests.support.runs import run_plan
from tests.workload import untruthful_server
from tests.workload.scripted import Scripted, plan_of, text, tool, tried, workload_of

TYPED = tool("t") | {"outputSchema": {"properties": {"n": {"type": "integer"}}, "required": ["n"]}}

ERRORS = [
    "Error: Only SELECT queries are allowed",
    "Error: 503 Service Unavailable",
    "Error: " + "upstream said " * 500,
    "\n error: no such table",
    "ERROR:  relation does not exist\nLINE 1: select",
    "❌ Error: not found",
    "**Error:** not found",
    "**Error**: not found",
    "Error - try later",
    "Error executing tool search: boom",
    "Error fetching https://example.invalid: 500",
    "Error while reading the file",
    "Error 429: slow down",
    "notes.txt: Error - ENOENT",
    "MCP error -32602: bad arguments",
    "Database error: too many connections",
    "ValueError: bad input",
    "psycopg.errors.OperationalError: connection failed",
    "java.lang.IllegalStateException: closed",
    'Traceback (most recent call last):\n  File "a.py", line 1\n' + "  ...\n" * 500,
    "Rate limit exceeded",
    "Rate limit exceeded. Try again in 3 s",
    "429 Too Many Requests",
    "Internal Server Error",
    "An unexpected error occurred",
    "Failed to fetch the page: timeout",
    '{"error": "db is down"}',
    json.dumps({"error": {"code": 429, "message": "slow down"}}, indent=2),
    '{"error":true,"message":"no"}',
    "{'error': 'db is down'}",
    '{"success": false, "error": "db is down"}',
    '{"ok":false,"error":"ratelimited"}',
    '{"status": "error", "message": "db is down"}',
    '{"data": null, "error": "db is down"}',
]
MENTIONS = [
    "",
    "Error handling in Go",
    "Error handling in Go: a guide",
    "Error reporting: an overview",
    "Error checking in C: the basics",
    "Errors: 0",
    "Error: 0",
    "Error: none",
    "Error: 0.031 (root mean square)",
    "Error: 3%",
    "Error rate: 12 a minute",
    "Error 404 pages that people love",
    "Standard error: 0.4",
    "Last error: disk full",
    "No errors found",
    "Echo: Error: boom",
    "Found 2 results:\nError: boom",
    "Rate limit exceeded errors and how to avoid them",
    "Rate limit: 5000, remaining: 4990",
    "TypeError: x is not a function\n\n" + "This happens when you call it. " * 100,
    "2026-01-05 10:00:01 ERROR: disk full",
    "[ERROR] 2026-01-05 disk full",
    "ERROR: disk full\nINFO: retrying",
    "app.log:12:Error: disk full",
    '{"error": null}',
    '{"error": "", "rows": 3}',
    '{"error": false}',
    '{"error": "none"}',
    '{"error": 0.02}',
    '{"error": {}}',
    '{"error": {"code": 0}}',
    '{"errors": []}',
    '{"error_rate": "2%"}',
    '{"valid": false, "errors": ["too short"]}',
    '{"job": 7, "status": "failed", "error": "disk full"}',
    '{"results": [], "error": null}',
    '[{"error": "one of the logged events"}]',
]


def kind_of(result, entry="t", described=None):
    failure = workload_of(plan_of(entry), described or tool("t")).next().check(result)
    return failure and failure.kind


@pytest.mark.parametrize("said", ERRORS, ids=lambda said: said[:30])
def test_a_result_that_begins_as_an_error_is_a_failure(said):
    assert kind_of(text(said)) == "error_text"
    assert kind_of({"contents": [{"text": said}]}, {"resource": "a://b"}) == "error_text"


@pytest.mark.parametrize("said", MENTIONS, ids=lambda said: said[:30])
def test_a_result_that_only_mentions_errors_is_ok(said):
    assert kind_of(text(said)) is None


@pytest.mark.parametrize("said", ERRORS, ids=lambda said: said[:30])
def test_an_echo_of_the_input_is_ok(said):
    assert kind_of(text(said), {"tool": "t", "args": {"message": said.replace("}}", "} }")}}) is None


@pytest.mark.parametrize(
    ("name", "args", "said", "kind"),
    [
        ("grep", {"pattern": "error"}, "ERROR: disk full", None),
        ("tail_log", {}, "ERROR: disk full", None),
        ("get_last_exception", {}, "KeyError: 'a'", None),
        ("echo", {"body": {"error": "boom"}}, '{"error": "boom"}', None),
        ("tail_log", {}, "Error: server busy", "error_text"),
        ("tail_log", {}, "Rate limit exceeded", "error_text"),
        ("query", {"sql": "DELETE FROM error"}, "Error: Only SELECT queries are allowed", "error_text"),
        ("search", {"q": "e"}, "Error: server busy", "error_text"),
    ],
)
def test_what_was_asked_for_is_told_from_a_refusal(name, args, said, kind):
    assert kind_of(text(said), {"tool": name, "args": args}) == kind


@pytest.mark.parametrize("content", [[], [None], [{"type": "image"}], [{"text": 3}], [{"text": {}}], "x"])
def test_a_result_with_no_text_is_judged_by_its_structured_content(content):
    assert kind_of({"content": content}) is None
    assert kind_of({"content": content, "structuredContent": {"error": None}}) is None
    assert kind_of({"content": content, "structuredContent": {"error": "db is down"}}) == "error_text"


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from([*MENTIONS[-12:], "Found it.\n", "12 rows: "]), st.sampled_from(ERRORS))
def test_an_error_further_into_a_result_is_part_of_its_content(before, said):
    assert kind_of(text(before + said)) is None


def test_each_result_of_an_entry_is_judged_afresh():
    check = workload_of(plan_of("t"), tool("t")).next().check
    results = ["done", "done", "Error: busy", "Error: busy", "", "Error: 0", "Error: busy"]
    assert [bool(check(text(said))) for said in results] == [False, False, True, True, False, False, True]


def test_an_expectation_replaces_the_guess():
    server = Scripted(lambda request: text("Error: Only SELECT queries are allowed"))
    with pytest.raises(CannotStart, match="error_text: Error: Only SELECT"):
        tried(plan_of("t"), server, tool("t"))
    for expect in ({"contains": "Only SELECT"}, {}):
        assert tried(plan_of({"tool": "t", "expect": expect}), server, tool("t")).entries


def test_a_tool_that_we_chose_is_left_out_if_it_answers_with_an_error():
    server = Scripted(lambda request: text("Error: no key" if request.name == "bad" else "ok"))
    result = tried(plan_of(), server, tool("bad"), tool("good"))
    assert [entry.tool for entry in result.entries] == ["good"]
    assert "Error: no key" in result.left_out["bad"]


@pytest.mark.parametrize("entry", ["t", {"tool": "t", "expect": {"contains": "x"}}])
def test_structured_content_is_held_to_the_output_schema_by_default(entry):
    assert kind_of(text("x") | {"structuredContent": {"n": 1}}, entry, TYPED) is None
    assert kind_of(text("x") | {"structuredContent": {"n": "1"}}, entry, TYPED) == "output_schema"
    assert kind_of(text("x") | {"structuredContent": None}, entry, {"name": "t", "outputSchema": {"type": "object"}})
    assert kind_of(text("x"), entry, TYPED) == "output_schema"


def test_the_output_schema_can_be_waived_and_formats_are_not_held_to():
    waived = workload_of(plan_of({"tool": "t", "expect": {"output_schema": False}}), TYPED)
    assert waived.next().check is None
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"at": {"format": "date-time"}}}
    assert kind_of({"structuredContent": {"at": "2026-01-01T10:00"}}, "t", tool("t") | {"outputSchema": schema}) is None


def test_an_unusable_output_schema_is_a_warning():
    described = tool("t") | {"outputSchema": {"$ref": "https://example.invalid/schema"}}
    server = Scripted(lambda request: {"content": [], "structuredContent": {}})
    assert "not checked against its output schema" in tried(plan_of("t"), server, described).warnings[0]


def test_a_call_from_a_python_task_gets_the_same_checks():
    check = workload_of(plan_of(), TYPED).default_check
    assert check("tools/call", {"name": "t"}, expects=False)(text("Error: busy")).kind == "error_text"
    assert check("tools/call", {"name": "t"}, expects=True)(text("Error: busy")).kind == "output_schema"
    assert check("tools/call", {"name": "other"}, expects=True) is None
    assert check("ping", {}, expects=False) is None


def test_a_run_counts_unmarked_errors_by_their_class(tmp_path):
    target = {"command": [sys.executable, untruthful_server.__file__]}
    load = {"rate": 150, "duration": "1s", "warmup": 0, "sessions": 1}
    ended = run_plan(tmp_path, {"target": target, "workload": ["sheds", "mentions", "drifts"], "load": load})
    totals = ended.summary["totals"]
    assert totals["errors"].keys() == {"error_text", "output_schema"}
    assert totals["failed"] > totals["ok"] > 2 * untruthful_server.GOOD_CALLS
    assert "Error: too busy" in ended.text
