"""The protocol's features, through whole runs against a server whose every message is known."""

import pytest

from tests.client.cases import case, kinds, run_cases
from tests.support.steady import all_ok, in_turn, series, steady

ANSWERS = {"sampling": "Paris", "elicitation": {"name": "Ada", "extra": 1}, "roots": ["file:///a"], "delay": "50ms"}
ANSWERED = {
    "contains": [
        '"content": {"type": "text", "text": "Paris"}',
        '"person": {"action": "accept", "content": {"age": 30, "name": "Ada"}}',
        '"roots": [{"uri": "file:///a"}]',
    ]
}
DONE = {"contains": "done"}
ERAS = [("new", "http"), ("old", "http"), ("old", "stdio")]


def calls_of(server, tool):
    return [call["params"] for call in server.received("tools/call") if call["params"]["name"] == tool]


@pytest.mark.parametrize(("era", "transport"), ERAS)
def test_calls_of_many_rounds_are_answered_and_timed_to_their_end(era, transport, features, tmp_path):
    server = features(f"era={era},pages", transport)
    calls = [
        {"tool": "steps", "progress": True},
        {"tool": "asks", "progress": True, "expect": ANSWERED},
        {"tool": "task", "task": True, "progress": era == "old", "expect": DONE},
        {"tool": "asking_task", "task": True, "expect": ANSWERED},
        {"method": "tools/list", "expect": {"equals": {"tools.8.name": "regional"}}},
    ]
    summary = all_ok(steady(tmp_path, server.target | {"answers": ANSWERS}, in_turn(calls)))
    figures, counters, phases = series(summary), summary["counters"], summary["phases_ms"]

    # Two of the three questions are for the model and the person, at 50 ms each. A task takes 200 ms.
    for name, least_ms in {"steps": 150, "asks": 150, "task": 200, "asking_task": 300}.items():
        assert figures[name]["histogram"][0][0] > least_ms * 0.98, name
    steps, tasks = len(calls_of(server, "steps")), len(calls_of(server, "task"))
    rounds = calls_of(server, "asks")
    asks = sum("requestState" not in params for params in rounds)
    assert counters["task_polls"] == len(server.received("tasks/get"))
    assert phases["first_progress"]["p50"] > 49
    assert "tools/list comes in pages" in " ".join(summary["warnings"])
    if era == "new":
        assert counters["progress_notifications"] == 3 * steps + len(rounds)
        assert phases["first_progress"]["count"] == steps + asks
        assert counters["input_rounds"] == phases["input_round"]["count"] == 2 * asks == len(rounds) - asks
        assert len(server.received("tasks/update")) == len(calls_of(server, "asking_task"))
    else:
        assert counters["progress_notifications"] == 3 * steps + asks + tasks
        answers = [message for message in server.received() if "method" not in message]
        assert counters["server_requests"] == len(answers) == 5 * (asks + len(calls_of(server, "asking_task")))
        assert {answer["error"]["code"] for answer in answers if "error" in answer} == {-32601}
        declared = server.received("initialize")[0]["params"]["capabilities"]
        assert declared.keys() == {"sampling", "elicitation", "roots"}


@pytest.mark.parametrize(("era", "transport"), [("new", "http"), ("old", "stdio")])
def test_calls_that_cannot_end_well_each_say_why_and_leave_no_task_running(era, transport, features, tmp_path):
    server = features(f"era={era}", transport)
    workload = [{"tool": "failing_task", "task": True}]
    workload += [{"tool": "asks"}, {"tool": "nags"}] if era == "new" else []
    ended = steady(tmp_path, server.target, [*workload, {"tool": "endless_task", "task": True}], load={"deadline": 2})
    assert ended.code == 2
    assert "(endless_task): timeout" in ended.text
    if era == "new":
        assert "(failing_task): task_failed: -32603 It broke" in ended.text
        assert "(asks): input_required: the server asks for sampling/createMessage; set target.answers" in ended.text
        assert "(nags): input_required: the server still asked for input after 10 rounds" in ended.text
    else:
        assert "(failing_task): tool_error" in ended.text
    assert len(server.received("tasks/cancel")) == len(calls_of(server, "endless_task")) > 0


def test_a_new_mirrored_header_fails_some_calls_and_then_is_sent(features, tmp_path):
    server = features("era=new")
    ended = steady(tmp_path, server.target, [{"tool": "regional", "args": {"region": "eu"}}], load={"duration": "2s"})
    summary = ended.summary
    regions = [call["region"] for call in server.received("tools/call")]
    assert regions[-1] == "eu"
    assert summary["totals"]["errors"] == {"http_400": len(regions) - summary["totals"]["ok"]}
    assert regions.count("eu") <= summary["totals"]["ok"] - 5
    assert 2 <= len(server.received("tools/list")) <= 2 + summary["seconds"]
    assert "changed which arguments it wants as headers" in ended.text
    # Only preflight discovers: the sessions that carry the load begin with their first call.
    assert len(server.received("server/discover")) == 1


@pytest.fixture(scope="module")
def found(features):
    quirks = "era=old,revision=2025-03-26,quoted,batch"
    cases = {transport: case(features(quirks, transport).target, "echo") for transport in ("http", "stdio")}
    cases["not granted"] = case(features("era=new,listen=grudging").target | {"listen": True}, subscribe=["x://a"])
    cases["not offered"] = case(features("era=new").target | {"listen": True}, "echo")
    return run_cases(cases)


@pytest.mark.parametrize("transport", ["http", "stdio"])
def test_quoted_ids_and_batched_replies_are_matched(transport, found):
    assert kinds(found[transport]) == ["ok"]
    assert found[transport]["counts"]["list_changes"] >= 1
    assert 'answers id 1 as "1"' in found[transport]["notices"]["id-type"]


@pytest.mark.parametrize(
    ("habits", "entry", "reason"),
    [
        ("era=new", {"method": "ping"}, "revision 2026-07-28 has no ping"),
        ("era=old,no-tasks", {"tool": "task", "task": True}, 'does not run "task" as a task'),
    ],
)
def test_what_the_server_cannot_do_is_refused_before_any_call(habits, entry, reason, features, tmp_path):
    server = features(habits)
    ended = steady(tmp_path, server.target, [entry])
    assert (ended.code, reason in ended.text) == (2, True), ended.text
    assert not server.received("tools/call") + server.received("ping")


def test_a_subscription_that_is_not_granted_fails_the_session(found):
    assert "will not send updates of x://a" in kinds(found["not granted"])


def test_a_subscription_that_the_server_ends_is_opened_again(features, tmp_path):
    server = features("era=new,listen=brief", "stdio")
    ended = steady(tmp_path, server.target, [], subscribe=["x://a"])
    counters = ended.summary["counters"]
    assert counters["streams_opened"] == counters["streams_closed"] == counters["resource_updates"] > 1
    assert "Updates in between were missed" in ended.text


def test_listening_to_a_server_with_no_subscriptions_is_only_a_warning(found):
    assert kinds(found["not offered"]) == ["ok"]
    assert "offers no subscriptions/listen" in found["not offered"]["notices"]["no-listen"]
