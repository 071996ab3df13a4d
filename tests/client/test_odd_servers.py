"""Where an official client gets on with a server, so do we. Where none does, the reason comes at once."""

import sys
from contextlib import ExitStack

import pytest

from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.servers.scripted import SSE, scripted
from tests.servers.scripted_framing import ODD_TEXT, reply_to
from tests.support.runs import ROOT
from tests.transport.plans import check

FRAMING = [sys.executable, "-S", str(ROOT / "tests" / "servers" / "scripted_framing.py")]
GET_ANSWERS = {
    "404": lambda ask: ask.reply(status=404),
    "400": lambda ask: ask.reply(status=400),
    "405": lambda ask: ask.reply(status=405),
    "500": lambda ask: ask.reply(status=500),
    "a page": lambda ask: ask.reply({}),
    "no content": lambda ask: ask.reply(status=204, headers={}),
}


def on_get(script):
    def gate(ask):
        if ask.command == "GET":
            script(ask)
        return ask.command == "GET"

    return gate


def one_stream_only():
    given = []

    def script(ask):
        if given:
            return ask.reply(status=500)
        given.append(ask)
        ask.begin_stream()
        return ask.await_hang_up()

    return script


def odd_replies(way):
    def gate(ask):
        if not ask.seen.tool:
            return False
        body = reply_to(ask.seen.message)
        if way == "sse":
            ask.server.sessions[ask.path.partition("=")[2]].put(body)
            return ask.reply(status=202)
        return ask.reply(body) if way == "json" else ask.reply(b"data: %b\n\n" % body, 200, SSE)

    return gate


def unended_event(ask):
    ask.begin_stream()
    ask.chunk(ask.event()[:-1])
    ask.await_hang_up()


def many_pings(ask):
    pings = b'data: {"jsonrpc": "2.0", "id": "p", "method": "ping"}\n\n' * 300
    ask.reply(pings + ask.event(), 200, SSE)


@pytest.fixture(scope="module")
def found():
    cases = {}
    with ExitStack() as servers:

        def at(*tools, **options):
            return {"url": servers.enter_context(scripted(*tools, **options)).url}

        for client in CLIENTS:
            ours = {"client": client}
            for way in ("json", "stream", "sse"):
                target = at(gate=odd_replies(way), mode="legacy" if way == "sse" else "sessions")
                cases["text", way, client] = case(target | ours, *ODD_TEXT)
            cases["text", "stdio", client] = case({"command": [*FRAMING, "lines"]} | ours, *ODD_TEXT)
            cases["logged", client] = case({"command": [*FRAMING, "header-and-newline"]} | ours, "logged")
            unencodable = [{"tool": "fine", "unencodable": each} for each in ("object", "surrogate", "nan")]
            cases["unencodable", client] = case(at() | ours, *unencodable, "fine")
            gets = GET_ANSWERS | {
                "silence": lambda ask: ask.await_hang_up(),
                "overloaded": lambda ask: ask.reply(status=503),
                "one only": one_stream_only(),
            }
            for name, script in gets.items():
                target = at(gate=on_get(script)) | ours | {"listen": True}
                cases["get", name, client] = case(target, "fine", sessions=2 if name == "one only" else 1)
        for frame in ("content-length", "no-newline"):
            cases[frame] = case({"command": [*FRAMING, frame]})
        cases["unended"] = case(at({"fine": unended_event}), "fine", {"tool": "fine", "deadline_s": 1.5})
        cases["pings"] = case(at({"fine": many_pings}), "fine", "fine")
        return run_cases(cases)


@pytest.mark.parametrize("way", ["stdio", "json", "stream", "sse"])
def test_text_cut_within_a_character_is_ok_and_broken_json_is_malformed_at_once(found, way):
    assert kinds(found["text", way, "fast"]) == ["ok", "ok", "ok", "malformed"]
    assert found["text", way, "fast"]["calls"][0]["result"]["content"][0]["text"] == "cut ?"
    half_a_pair, half_a_character, *others = kinds(found["text", way, "sdk"])
    assert [half_a_pair, *others] == ["malformed", "ok", "malformed"]
    assert half_a_character == ("malformed" if way == "json" else "ok")


@pytest.mark.parametrize("client", CLIENTS)
def test_headers_and_logs_that_quote_a_reply_fail_no_call(found, client):
    assert kinds(found["logged", client]) == ["ok"]


@pytest.mark.parametrize("frame", ["content-length", "no-newline"])
def test_messages_with_no_newline_are_malformed_and_quoted(found, frame):
    assert found[frame]["error"].startswith("malformed: the server wrote a message with no newline")
    assert '"jsonrpc": "2.0"' in found[frame]["skipped"]
    assert ("Content-Length: " in found[frame]["skipped"]) == (frame == "content-length")


def test_an_event_that_never_ended_is_quoted(found):
    assert kinds(found["unended"]) == ["ok", "timeout"]
    assert '"jsonrpc": "2.0"' in found["unended"]["skipped"]


def test_a_burst_of_pings_is_answered_over_few_connections(found):
    assert kinds(found["pings"]) == ["ok", "ok"]
    assert found["pings"]["phases"]["tcp"] < 100


def test_a_failed_preflight_quotes_the_output_that_it_skipped_without_secrets(tmp_path):
    script = "echo usage: give --stdio, not $API_KEY"
    ended = check(tmp_path, {"command": ["sh", "-c", script], "env": {"API_KEY": "k3y-0f-the-t3st"}})
    assert ended.code == 2
    assert "not a whole MCP message:\n  usage: give --stdio, not ***" in ended.err


@pytest.mark.parametrize("client", CLIENTS)
def test_a_request_that_cannot_be_encoded_is_our_error_and_leaves_the_session_usable(found, client):
    assert kinds(found["unencodable", client]) == ["generator_error"] * 3 + ["ok"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_server_with_no_get_stream_gets_a_warning_however_it_says_so(found, client):
    for name in (*GET_ANSWERS, "silence"):
        assert kinds(found["get", name, client]) == ["ok"], name
        assert found["get", name, client]["notices"].keys() & {"no-get-stream", "slow-get-stream"}, name


@pytest.mark.parametrize("client", CLIENTS)
def test_a_server_that_runs_out_of_streams_fails_the_session_with_a_reason(found, client):
    assert "cannot listen: Service Unavailable" in kinds(found["get", "overloaded", client])
    assert "cannot listen: Internal Server Error" in kinds(found["get", "one only", client])
