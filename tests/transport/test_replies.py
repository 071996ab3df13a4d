"""Each way in which a server can answer a call has its right outcome."""

import gzip
import itertools
import json
import zlib
from compression import zstd

import pytest

from tests.client.cases import case, kinds, run_cases
from tests.servers.scripted import CHUNKED, JSON, SSE, TEXT, fine, scripted, streamed
from tests.transport.plans import outcomes, run_tools, series_of, warned

GZIP = {"Content-Encoding": "gzip"}
ZSTD = {"Content-Encoding": "zstd"}


def stream_of(*chunks, headers=SSE):
    """Each chunk is bytes, or a function of the request."""

    def script(ask):
        ask.begin_stream(headers)
        for chunk in chunks:
            ask.chunk(chunk(ask) if callable(chunk) else chunk)
        ask.chunk(b"")

    return script


def awkward_stream(ask):
    lines = json.dumps(json.loads(ask.result()), indent=1, ensure_ascii=False).encode().split(b"\n")
    data = b"".join(b"data:%b\r\n" % line for line in lines)
    body = b"\xef\xbb\xbf: hello\r\n\r\nid: 1\r\ndata:\r\n\r\nevent: other\rdata: x\r\r" + data + b"\r\n"
    for byte in ask.head(200, SSE | CHUNKED) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body):
        ask.write(bytes([byte]))


def held_open(ask):
    ask.begin_stream()
    ask.chunk(ask.event())
    ask.await_hang_up()


def ended_by_closing(body, headers=b""):
    def script(ask):
        ask.write(b"HTTP/1.0 200 OK\r\nContent-Type: application/json\r\n%b\r\n%b" % (headers, body(ask)))
        ask.hang_up()

    return script


def compressed_stream(ask):
    """The result must be read although neither the compressed stream nor the reply has ended."""
    packer = zlib.compressobj(wbits=31)
    ask.begin_stream(SSE | GZIP)
    for piece in (b": hello\n\n", ask.event()):
        ask.chunk(packer.compress(piece) + packer.flush(zlib.Z_SYNC_FLUSH))
    ask.await_hang_up()


def cut_short(ask):
    ask.write(ask.head(200, JSON | {"Content-Length": 999}) + ask.result())
    ask.hang_up()


def large(ask):
    return gzip.compress(ask.result(TEXT + "x" * 1_000_000), 1)


def deflated(wbits):
    return lambda ask: ask.reply(zlib.compress(ask.result(), wbits=wbits), 200, JSON | {"Content-Encoding": "deflate"})


SCRIPTS = {
    "plain": (fine, "ok"),
    "streamed": (streamed, "ok"),
    "awkward_stream": (awkward_stream, "ok"),
    "held_open": (held_open, "ok"),
    "id_as_text": (lambda ask: ask.reply(ask.result(id=str(ask.seen.message["id"]))), "ok"),
    "http_1_0": (ended_by_closing(lambda ask: ask.result()), "ok"),
    "early_hints": (lambda ask: (ask.write(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"), fine(ask)), "ok"),
    "gzip": (lambda ask: ask.reply(gzip.compress(ask.result()), 200, JSON | GZIP), "ok"),
    "gzip_large": (lambda ask: ask.reply(large(ask), 200, JSON | GZIP), "ok"),
    "gzip_large_then_closed": (ended_by_closing(large, b"Content-Encoding: gzip\r\n"), "ok"),
    "gzip_stream": (compressed_stream, "ok"),
    "gzip_each_event": (
        stream_of(gzip.compress(b": hi\n\n"), lambda ask: gzip.compress(ask.event()), headers=SSE | GZIP),
        "ok",
    ),
    "zstd_large": (lambda ask: ask.reply(zstd.compress(ask.result(TEXT + "x" * 1_000_000)), 200, JSON | ZSTD), "ok"),
    "deflate": (deflated(15), "ok"),
    "deflate_bare": (deflated(-15), "ok"),
    "jsonrpc_error": (lambda ask: ask.reply(ask.envelope(error={"code": -32603, "message": "no"})), "jsonrpc_error"),
    "is_error": (lambda ask: ask.reply(ask.envelope(result={"content": [], "isError": True})), "tool_error"),
    "sign_in_page": (lambda ask: ask.reply(b"<html>Sign in</html>", 200, {"Content-Type": "text/html"}), "malformed"),
    "failure_as_text": (lambda ask: ask.reply(ask.result("Something went wrong")), "expectation"),
    "another_id": (lambda ask: ask.reply(ask.result(id=10**9)), "malformed"),
    "another_id_streamed": (stream_of(lambda ask: b"data: %b\n\n" % ask.result(id=10**9)), "no_reply"),
    "no_result": (stream_of(b": bye\n\n"), "no_reply"),
    "unfinished_event": (stream_of(lambda ask: ask.event()[:-1]), "no_reply"),
    "accepted_only": (lambda ask: ask.reply(status=202), "no_reply"),
    "not_http": (lambda ask: ask.write(b"SSH-2.0-Scripted\r\n"), "malformed"),
    "unknown_encoding": (lambda ask: ask.reply(b"???", 200, JSON | {"Content-Encoding": "br"}), "malformed"),
    "dropped": (lambda ask: ask.hang_up(), "connection_lost"),
    "cut_short": (cut_short, "connection_lost"),
    "overloaded": (lambda ask: ask.reply(ask.result(), 503), "http_503"),
    "rate_limited": (lambda ask: ask.reply(status=429, headers={"Retry-After": "0"}), "http_429"),
    "redirected": (lambda ask: ask.reply(status=307, headers={"Location": "/mcp"}), "http_307"),
}


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    with scripted({name: script for name, (script, _) in SCRIPTS.items()}) as server:
        entry = {"expect": {"contains": TEXT}}
        ended = run_tools(tmp_path_factory.mktemp("zoo"), server, entry=entry, rate=2 * len(SCRIPTS), duration="2s")
    return ended.summary, server


def test_each_reply_has_its_class_and_only_ok_calls_have_a_latency(zoo):
    summary, server = zoo
    assert outcomes(summary) == {name: {outcome} for name, (_, outcome) in SCRIPTS.items()}
    for name, series in series_of(summary).items():
        assert series["latency_ms"]["count"] == series["ok"]
        # Once more for preflight, and so nothing was sent twice.
        assert server.calls()[name] == series["sent"] + 1
    assert warned(summary, 'id 1 as "1"')
    assert warned(summary, "open after the answer")
    assert not server.sessions


def test_a_server_without_keep_alive_gets_a_connection_for_each_call_and_a_warning():
    with scripted({"old": SCRIPTS["http_1_0"][0]}) as server:
        found = run_cases({"old": case({"url": server.url}, *["old"] * 4)})["old"]
    assert kinds(found) == ["ok"] * 4
    assert len({seen.connection for seen in server.asked("tools/call")[1:]}) == 3
    assert "HTTP/1.0" in found["notices"]["keep-alive"]


def test_a_unique_value_exposes_replies_that_cross_between_sessions(tmp_path):
    by_id = {}

    def crossing(ask):
        if ask.seen.tool:
            word = ask.seen.message["params"]["arguments"]["word"]
            return ask.reply(ask.result(by_id.setdefault(ask.seen.message["id"], word)))
        return False

    entry = {"args": {"word": "{{ uuid }}"}, "expect": {"contains": "{{ uuid }}"}}
    with scripted(gate=crossing) as server:
        assert outcomes(run_tools(tmp_path, server, entry=entry, rate=40).summary) == {"fine": {"ok", "expectation"}}


def endless(start, piece):
    def script(ask):
        ask.write(start(ask))
        for _ in itertools.count():
            ask.write(piece)

    return script


def chunked(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def bomb(headers, filler):
    """Gigabytes for each megabyte sent, without end."""
    packer = zlib.compressobj(wbits=31)
    start, more = (packer.compress(filler * (1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return endless(lambda ask: ask.head(200, headers | GZIP | CHUNKED) + chunked(start), chunked(more * 100))


def test_memory_stays_flat_and_other_calls_go_on_whatever_has_no_end(tmp_path):
    def stream(ask):
        return ask.head(200, SSE | CHUNKED)

    scripts = {
        "fine": (fine, "ok"),
        "comments": (endless(stream, chunked((b": " + b"x" * 1000 + b"\n\n") * 64)), "timeout"),
        "line": (endless(stream, chunked(b"x" * 65536)), "too_large"),
        "data_lines": (endless(stream, chunked((b"data: " + b"x" * 100 + b"\n") * 600)), "too_large"),
        "document": (endless(lambda ask: ask.head(200, JSON | CHUNKED), chunked(b" " * 65536)), "too_large"),
        "header": (endless(lambda ask: b"HTTP/1.1 200 OK\r\nA: ", b"x" * 65536), "too_large"),
        "headers": (endless(lambda ask: b"HTTP/1.1 200 OK\r\n", b"A: b\r\n" * 100_000), "too_large"),
        "trailer": (endless(lambda ask: stream(ask) + b"0\r\nA: ", b"x" * 65536), "too_large"),
        "trailers": (endless(lambda ask: stream(ask) + b"0\r\n", b"A: b\r\n" * 10_000), "too_large"),
        "interim": (endless(lambda ask: b"", b"HTTP/1.1 102 Processing\r\n\r\n" * 1000), "too_large"),
        "json_bomb": (bomb(JSON, b" "), "too_large"),
        "zstd_bomb": (endless(lambda ask: ask.head(200, JSON | ZSTD), zstd.compress(bytes(1 << 24))), "too_large"),
        "blank_line_bomb": (bomb(SSE, b"\n"), "timeout"),
    }
    with scripted({name: script for name, (script, _) in scripts.items()}) as server:
        load = {"rate": len(scripts), "deadline": "4s"}
        summary = run_tools(tmp_path, server, target={"max_message": "1MiB"}, **load).summary
    assert outcomes(summary) == {name: {outcome} for name, (_, outcome) in scripts.items()}
    assert summary["workers"][0]["peak_rss_bytes"] < 250 << 20
