"""Real servers, on every transport that they offer, with both clients."""

import json
import sys
from contextlib import ExitStack, contextmanager

import pytest

from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.support.node import everything_target
from tests.support.outside import installed
from tests.support.process import url_server
from tests.support.reference import reference_server
from tests.support.runs import ROOT
from tests.support.steady import all_ok, in_turn, steady

NEW, OLD = "2026-07-28", "2025-11-25"
TRANSPORTS = ("stdio", "http", "sse")
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
FRAMEWORKS = ("sdk2", "sdk1", "fastmcp")
# Each call, with what its result must hold.
FRAMEWORK_CALLS = [
    ({"tool": "add", "args": {"a": 40, "b": 2}, "progress": True}, "42"),
    ({"method": "resources/read", "args": {"uri": "notes://tea"}}, "About tea\u2028é"),
    ({"method": "prompts/get", "args": {"name": "greet", "arguments": {"name": "Ada"}}}, "Hello, Ada"),
    ({"method": "resources/templates/list"}, "notes://"),
]
COMPLETABLE = {"ref": {"type": "ref/prompt", "name": "completable-prompt"}}
EVERYTHING_CALLS = [
    ({"tool": "get-sum", "args": {"a": 40, "b": 2}}, "42"),
    ({"tool": "trigger-long-running-operation", "args": {"duration": 0.1, "steps": 2}, "progress": True}, "completed"),
    ({"tool": "trigger-sampling-request", "args": {"prompt": "Where?"}}, "Paris"),
    ({"tool": "trigger-elicitation-request"}, "Ada"),
    ({"tool": "get-roots-list"}, "file:///scratch"),
    ({"method": "resources/read", "args": {"uri": "demo://resource/dynamic/text/3"}}, "Resource 3"),
    ({"method": "prompts/get", "args": {"name": "args-prompt", "arguments": {"city": "Oslo"}}}, "Oslo"),
    (
        {"method": "completion/complete", "args": COMPLETABLE | {"argument": {"name": "department", "value": "E"}}},
        "Engineering",
    ),
    ({"tool": "simulate-research-query", "args": {"topic": "tea"}, "task": True}, "Report: tea"),
    ({"method": "ping"}, ""),
]
ANSWERS = {"sampling": "Paris", "elicitation": {"name": "Ada"}, "roots": ["file:///scratch"]}


@contextmanager
def framework_targets(framework):
    python = sys.executable if framework == "sdk2" else installed(f"{framework}/bin/python")
    command = [str(python), str(ROOT / "tests" / "servers" / "frameworks.py"), framework]
    with url_server([*command, "http"], env=OFFLINE) as (process, url):
        sse_url = process.stdout.readline().strip()
        yield {"stdio": {"command": [*command, "stdio"], "env": OFFLINE}, "http": {"url": url}, "sse": {"url": sse_url}}


def answered(targets, calls, **settings):
    """By transport and client, what became of the calls. Each result holds what it must."""
    cases = {
        (transport, client): case(target | settings | {"client": client}, *(call for call, _ in calls))
        for transport, target in targets.items()
        for client in CLIENTS
    }
    found = run_cases(cases)
    for key, each in found.items():
        assert (each.get("transport"), kinds(each)) == (key[0], ["ok"] * len(calls)), (key, each)
        for outcome, (_, text) in zip(each["calls"], calls, strict=True):
            assert text in json.dumps(outcome["result"], ensure_ascii=False), key
    return found


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_python_frameworks_answer_every_kind_of_call(framework):
    with framework_targets(framework) as targets:
        for (transport, _), found in answered(targets, FRAMEWORK_CALLS).items():
            assert found["revision"] == (OLD if framework == "sdk1" or transport == "sse" else NEW)
            assert found["counts"]["progress_notifications"] == 1


def test_server_everything_answers_every_kind_of_call():
    with ExitStack() as servers:
        targets = {transport: servers.enter_context(everything_target(transport)) for transport in TRANSPORTS}
        for found in answered(targets, EVERYTHING_CALLS, answers=ANSWERS).values():
            assert found["revision"] == OLD
            assert min(found["counts"][name] for name in ("server_requests", "task_polls")) >= 2
            assert found["phases"]["first_progress"] == 1


def test_a_plan_with_every_kind_of_entry_runs_on_server_everything(tmp_path):
    calls = [
        {"tool": "get-structured-content", "expect": {"output_schema": True}},
        {"resource": "demo://resource/dynamic/text/{resourceId}", "args": {"resourceId": 3}},
        {"prompt": "args-prompt", "args": {"city": "Oslo"}, "expect": {"contains": "Oslo"}},
        {"complete": "completable-prompt", "args": {"department": "E"}, "expect": {"contains": "Engineering"}},
        {"method": "ping"},
    ]
    with everything_target("http") as target:
        all_ok(steady(tmp_path, target, in_turn(calls), load={"duration": "0.5s"}))


@pytest.mark.parametrize("revision", [NEW, OLD])
def test_the_sdk_sends_updates_to_sessions_that_only_listen_and_asks_those_that_call(revision, tmp_path):
    with reference_server("--extras") as server:
        target = {"url": server.url, "protocol": revision, "answers": {"elicitation": {"answer": "blue"}}}
        load = {"concurrency": 3, "duration": "1s"}
        ended = steady(tmp_path, target, [], subscribe=["reference://clock"], load=load)
        counters = ended.summary["counters"]
        assert (ended.code, ended.summary["totals"]["offered"]) == (0, 0), ended.text
        assert counters["streams_opened"] == counters["streams_closed"] >= 3
        # The clock changes four times a second.
        assert 3 <= counters["resource_updates"] <= 3 * 4 * (ended.summary["seconds"] + 1)

        calls = ["ask", {"tool": "delayed_result", "args": {"ms": 600}}]
        listening = {client: target | {"client": client, "listen": True} for client in CLIENTS}
        cases = {client: case(each, *calls, subscribe=["reference://clock"]) for client, each in listening.items()}
        for found in run_cases(cases).values():
            assert kinds(found) == ["ok", "ok"]
            assert "blue" in str(found["calls"][0]["result"])
            assert found["counts"]["input_rounds" if revision == NEW else "server_requests"] > 0
            assert found["counts"]["resource_updates"] > 0
