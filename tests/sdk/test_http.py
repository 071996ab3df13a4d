"""Over HTTP, what the SDK would hide, fold together or die of is counted as the fast client counts it."""

import gzip
import itertools
import threading
import uuid

import pytest

from tests.sdk.plans import by_sdk, run_sdk
from tests.servers.scripted import JSON, TEXT, fine, scripted, streamed
from tests.support.process import PATIENCE_S
from tests.transport.plans import assert_all_ok, outcomes, series_of

SECRET = "planted-0123456789abcdefghijklmnopqrstuvwxyz-0123456789abcdefghijklmnopqrstuvwxyz"


def events(*chunks, end=True):
    def script(ask):
        ask.begin_stream()
        for chunk in chunks:
            ask.chunk(chunk(ask) if callable(chunk) else chunk)
        ask.chunk(b"") if end else ask.hang_up()

    return script


def cut_short(ask):
    ask.write(ask.head(200, JSON | {"Content-Length": 999}) + ask.result())
    ask.hang_up()


def on_call(number, act, otherwise=fine):
    numbers = itertools.count(1)
    return lambda ask: (act if next(numbers) == number else otherwise)(ask)


def complete(ask):
    """In the stateless era the official client insists on a `resultType`."""
    return ask.reply(ask.envelope(result={"content": [], "resultType": "complete"}))


def after_preflight(script):
    """A gate that takes over every tool call."""
    script = on_call(1, complete, script)

    def gate(ask):
        if ask.seen.tool:
            script(ask)
        return ask.seen.tool

    return gate


def oversized(ask):
    return ask.result("x" * 200_000)


SCRIPTS = {
    "plain": (fine, "ok"),
    "streamed": (streamed, "ok"),
    "resumed": (events(lambda ask: b"id: %d\nretry: 10\ndata:\n\n" % ask.seen.message["id"], end=False), "ok"),
    "id_as_text": (lambda ask: ask.reply(ask.result(id=str(ask.seen.message["id"]))), "ok"),
    "jsonrpc_error": (lambda ask: ask.reply(ask.envelope(error={"code": -32000, "message": SECRET})), "jsonrpc_error"),
    "is_error": (lambda ask: ask.reply(ask.envelope(result={"content": [], "isError": True})), "tool_error"),
    "other_text": (lambda ask: ask.reply(ask.result("Something went wrong")), "expectation"),
    "sign_in_page": (lambda ask: ask.reply(b"<html>Sign in</html>", 200, {"Content-Type": "text/html"}), "malformed"),
    "not_json": (lambda ask: ask.reply(SECRET.encode()), "malformed"),
    "not_json_streamed": (events(b"data: %b\n\n" % SECRET.encode()), "malformed"),
    "wrong_shape": (lambda ask: ask.reply(ask.envelope(result={"content": SECRET})), "malformed"),
    "another_id": (lambda ask: ask.reply(ask.result(id=10**9)), "malformed"),
    "no_result": (events(b": bye\n\n"), "no_reply"),
    "accepted_only": (lambda ask: ask.reply(status=202), "no_reply"),
    "dropped": (lambda ask: ask.hang_up(), "connection_lost"),
    "cut_short": (cut_short, "connection_lost"),
    "stream_cut_short": (events(b": hi\n\n", end=False), "connection_lost"),
    "huge": (
        lambda ask: ask.reply(gzip.compress(oversized(ask)), 200, JSON | {"Content-Encoding": "gzip"}),
        "too_large",
    ),
    "huge_event": (events(lambda ask: b"data: %b\n\n" % oversized(ask)), "too_large"),
    "unauthorized": (lambda ask: ask.reply(SECRET.encode(), 401), "http_401"),
    "rate_limited": (lambda ask: ask.reply(status=429), "http_429"),
    "overloaded": (lambda ask: ask.reply(ask.result(), 503), "http_503"),
    "redirected": (lambda ask: ask.reply(status=307, headers={"Location": "/mcp"}), "http_307"),
}


def test_each_reply_has_its_class_the_session_survives_and_no_secret_is_told(tmp_path):
    def resume(ask):
        if event_id := ask.headers["Last-Event-ID"]:
            events(b"data: %b\n\n" % ask.result(id=int(event_id)))(ask)
        return event_id

    with scripted({name: script for name, (script, _) in SCRIPTS.items()}, gate=resume) as server:
        ended = run_sdk(
            tmp_path,
            server,
            *("--loglevel", "DEBUG"),
            target={"url": server.url + "?key=${KEY}", "tokens": ["${KEY}"], "max_message": "64KiB"},
            entry={"expect": {"contains": TEXT}},
            env={"KEY": SECRET},
            rate=2 * len(SCRIPTS),
        )
    summary = ended.summary
    assert outcomes(summary) == {name: {outcome} for name, (_, outcome) in SCRIPTS.items()}
    assert server.calls() == {name: series["sent"] + 1 for name, series in series_of(summary).items()}
    assert {seen.method or seen.verb for seen in by_sdk(server)} == {
        *("initialize", "notifications/initialized", "tools/call", "GET", "DELETE")
    }
    counters = summary["counters"]
    assert counters["resumes"] == len(server.asked("GET")) == series_of(summary)["resumed"]["sent"]
    assert counters["connections_opened"] == counters["connections_closed"]
    assert "sessions_lost" not in counters
    assert not server.sessions
    emitted = ended.text.encode() + b"".join(file.read_bytes() for file in ended.folder.rglob("*") if file.is_file())
    assert SECRET[:12].encode() not in emitted
    assert SECRET[-12:].encode() not in emitted


@pytest.mark.parametrize("mode", ["sessions", "legacy"])
def test_a_lost_session_is_counted_and_replaced(tmp_path, mode):
    scripts = {
        "sessions": on_call(2, lambda ask: (ask.server.sessions.clear(), fine(ask))),
        "legacy": on_call(2, lambda ask: ask.outbox.put(None), lambda ask: ask.outbox.put(ask.result())),
    }
    with scripted({"tool": scripts[mode]}, mode=mode) as server:
        summary = run_sdk(tmp_path, server, rate=20, sessions=1).summary
    assert outcomes(summary) == {"tool": {"ok", "session_lost"}}
    assert summary["counters"]["sessions_lost"] == summary["phases_ms"]["recovery"]["count"] == 1


def test_on_legacy_sse_a_refused_post_or_an_unreadable_reply_fails_only_its_own_call(tmp_path):
    def gate(ask):
        return ask.seen.tool == "refused" and ask.server.calls()["refused"] > 1 and ask.reply(status=429)

    scripts = {
        "fine": lambda ask: ask.outbox.put(ask.result()),
        "refused": None,
        "unreadable": lambda ask: ask.outbox.put(ask.envelope(result="done")),
    }
    with scripted(scripts, gate=gate, mode="legacy") as server:
        summary = run_sdk(tmp_path, server, duration="500ms").summary
    assert outcomes(summary) == {"fine": {"ok"}, "refused": {"http_429"}, "unreadable": {"malformed"}}
    assert "sessions_lost" not in summary["counters"]


def test_one_session_holds_more_calls_at_once_than_httpx2_would_allow(tmp_path):
    together = threading.Barrier(120, timeout=PATIENCE_S)
    with scripted(gate=after_preflight(lambda ask: (together.wait(), complete(ask))), mode="stateless") as server:
        ended = run_sdk(tmp_path, server, rate=together.parties, sessions=1)
    assert_all_ok(ended)
    assert ended.summary["steps"][0]["ok"] == together.parties


def test_sessions_keep_their_own_cookie_and_token_and_are_deleted_unless_abandoned(tmp_path):
    def gate(ask):
        if ask.seen.method == "initialize":
            ask.extra_headers["Set-Cookie"] = f"replica={uuid.uuid4().hex}"

    with scripted(gate=gate) as server:
        target = {"tokens": ["token-one", "token-two"], "headers": {"X-Trace": "{{ uuid }}", "Cookie": "given=1"}}
        ended = run_sdk(tmp_path, server, target=target, rate=30, session_life=2, abandon="50%")
    assert_all_ok(ended)
    counters, calls = ended.summary["counters"], server.asked("tools/call")
    assert counters["sessions_closed"] == len(server.asked("DELETE")) > 1
    assert counters["sessions_abandoned"] == len(server.sessions) > 1
    assert len({seen.headers["X-Trace"] for seen in calls}) == len(calls)
    assert {seen.headers["Authorization"] for seen in calls} == {"Bearer token-one", "Bearer token-two"}
    cookies = {(seen.session, seen.headers["Cookie"]) for seen in calls}
    assert len(cookies) == len(dict(cookies)) == len({cookie for _, cookie in cookies})
    assert all(cookie.startswith("given=1; replica=") for _, cookie in cookies)
