"""Real servers, on every transport that they offer, with both clients."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.support.node import everything_target
from tests.support.outside import installed
from tests.support.process import url_server
from tests.support.reference import reference_server
from tests.support.runs import ROOT
from tests.support.steady import all_ok, in_turn, series, steady

NEW, OLD = "2026-07-28", "2025-11-25"
CLIENTS = ("fast", "sdk")
TRANSPORTS = ("stdio", "http", "sse")
OFFLINE = {"FASTMCP_CHECK_FOR_UPDATES": "off"}
BRIEFLY = {"duration": "0.5s"}


@contextmanager
def framework_target(framework, transport):
    python = sys.executable if framework == "sdk2" else installed(f"{framework}/bin/python")
    command = [str(python), str(ROOT / "tests" / "servers" / "frameworks.py"), framework, transport]
    if transport == "stdio":
        yield {"command": command, "env": OFFLINE}
    else:
        with url_server(command, env=OFFLINE) as (_, url):
            yield {"url": url}


def with_both_clients(folder, target, workload, **sections):
    """The summaries of two runs, made side by side."""

    def with_client(client):
        (folder / client).mkdir()
        return all_ok(steady(folder / client, target | {"client": client}, workload, **sections))

    with ThreadPoolExecutor() as pool:
        return list(pool.map(with_client, CLIENTS))


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("framework", ["sdk2", "sdk1", "fastmcp"])
def test_python_frameworks_answer_every_kind_of_call(framework, transport, tmp_path):
    revision = OLD if framework == "sdk1" or transport == "sse" else NEW
    calls = [
        {"tool": "add", "args": {"a": 40, "b": 2}, "progress": True, "expect": {"contains": "42"}},
        {"resource": "notes://{topic}", "args": {"topic": "tea"}, "expect": {"contains": "About tea\u2028é"}},
        {"prompt": "greet", "args": {"name": "Ada"}, "expect": {"contains": "Hello, Ada"}},
        {"method": "resources/templates/list", "expect": {"contains": "notes://"}},
        {"method": "ping" if revision == OLD else "server/discover"},
    ]
    with framework_target(framework, transport) as target:
        for summary in with_both_clients(tmp_path, target, in_turn(calls), load=BRIEFLY):
            assert (summary["target"]["transport"], summary["target"]["protocol"]) == (transport, revision)
            assert summary["counters"]["progress_notifications"] >= series(summary)["add"]["ok"] > 0


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_server_everything_answers_every_kind_of_call(transport, tmp_path):
    answers = {"sampling": "Paris", "elicitation": {"name": "Ada"}, "roots": ["file:///scratch"]}
    calls = [
        {"tool": "get-sum", "args": {"a": 40, "b": 2}, "expect": {"contains": "42"}},
        {"tool": "get-structured-content", "expect": {"output_schema": True}},
        {"tool": "trigger-long-running-operation", "args": {"duration": 0.1, "steps": 2}, "progress": True},
        {"tool": "trigger-sampling-request", "args": {"prompt": "Where?"}, "expect": {"contains": "Paris"}},
        {"tool": "trigger-elicitation-request", "expect": {"contains": "Ada"}},
        {"tool": "get-roots-list", "expect": {"contains": "file:///scratch"}},
        {"resource": "demo://resource/dynamic/text/{resourceId}", "args": {"resourceId": 3}},
        {"prompt": "args-prompt", "args": {"city": "Oslo"}, "expect": {"contains": "Oslo"}},
        {"complete": "completable-prompt", "args": {"department": "E"}, "expect": {"contains": "Engineering"}},
        {"method": "ping"},
    ]
    with everything_target(transport) as target:
        for summary in with_both_clients(tmp_path, target | {"answers": answers}, in_turn(calls), load=BRIEFLY):
            assert (summary["target"]["transport"], summary["target"]["protocol"]) == (transport, OLD)
            assert summary["counters"]["server_requests"] >= 2 * series(summary)["all"]["ok"] > 0
            assert summary["phases_ms"]["first_progress"]["p50"] > 45


def test_a_task_of_server_everything_is_followed_to_its_report(tmp_path):
    research = {"tool": "simulate-research-query", "args": {"topic": "tea"}, "expect": {"contains": "Report: tea"}}
    with everything_target("http") as target:
        for summary in with_both_clients(tmp_path, target, [research], load={"deadline": "60s"} | BRIEFLY):
            assert summary["counters"]["task_polls"] > 0


@pytest.mark.parametrize("revision", [NEW, OLD])
def test_the_sdk_sends_updates_to_sessions_that_only_listen_and_asks_those_that_call(revision, tmp_path):
    with reference_server("--extras") as server:
        target = {"url": server.url, "protocol": revision, "answers": {"elicitation": {"answer": "blue"}}}
        load = {"concurrency": 3, "duration": "1.5s"}
        ended = steady(tmp_path, target, [], subscribe=["reference://clock"], load=load)
        counters = ended.summary["counters"]
        assert (ended.code, ended.summary["totals"]["offered"]) == (0, 0), ended.text
        assert counters["streams_opened"] == counters["streams_closed"] >= 3
        # The clock changes four times a second.
        assert 3 <= counters["resource_updates"] <= 3 * 4 * (ended.summary["seconds"] + 1)

        calls = [
            {"tool": "ask", "expect": {"contains": "blue"}},
            {"complete": "greet", "args": {"name": ""}},
            {"tool": "delayed_result", "args": {"ms": 300}},
        ]
        for summary in with_both_clients(tmp_path, target, in_turn(calls), subscribe=["reference://clock"]):
            assert summary["counters"]["input_rounds" if revision == NEW else "server_requests"] > 0
            assert summary["counters"]["resource_updates"] > 0
