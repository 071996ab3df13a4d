import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import trustme

from tests.support.process import url_server, wait_for
from tests.support.reference import SERVE_COMMAND, STDIO_COMMAND, Reference, reference_server, stateless_call

VERSION = "2025-11-25"


def open_session(client, url):
    params = {"protocolVersion": VERSION, "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    opened = client.post(url, json={"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"], "MCP-Protocol-Version": VERSION}
    client.post(url, headers=session, json={"jsonrpc": "2.0", "method": "notifications/initialized"})
    return session


def call(tool, **arguments):
    params = {"name": tool, "arguments": arguments, "_meta": {"progressToken": 1}}
    return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Origin", "https://other.test", 403),
        ("Origin", "https://app.test", 200),
        ("Origin", "http://localhost:3000", 200),
        ("Host", "other.test", 421),
        ("Host", "mcp.test:8443", 200),
        ("Authorization", "", 401),
        ("Authorization", "Bearer firs", 401),
        ("Authorization", "Bearer second", 200),
    ],
)
def test_only_allowed_origins_hosts_and_tokens_get_in(guarded_server, header, value, status):
    with guarded_server.http() as client:
        reply = client.get(httpx.URL(guarded_server.url).join("/metrics"), headers={header: value})
        assert reply.status_code == status
        assert reply.headers.get("WWW-Authenticate", "").startswith("Bearer ") == (status == 401)
        headers, body = stateless_call("stats")
        assert client.post(guarded_server.url, headers={**headers, header: value}, json=body).status_code == status


def test_a_session_is_refused_to_another_token(guarded_server):
    url = guarded_server.url
    with guarded_server.http() as client:
        session = open_session(client, url)
        other = {**session, "Authorization": "Bearer second"}
        assert client.post(url, headers=other, json=call("stats")).status_code == 404
        assert client.post(url, headers=session, json=call("stats")).status_code == 200


@pytest.mark.parametrize("server_sees_the_drop", [True, False])
@pytest.mark.parametrize("interval_ms", [0, 300])
def test_resuming_replays_the_missed_events_of_that_session_alone(guarded_server, server_sees_the_drop, interval_ms):
    url = guarded_server.url
    with guarded_server.http() as client:
        ours, theirs = open_session(client, url), open_session(client, url)
        our_call = call("stream_progress", count=3, interval_ms=interval_ms)
        with client.stream("POST", url, headers=ours, json=our_call) as dropped:
            ids = (line[4:] for line in dropped.iter_lines() if line.startswith("id: "))
            _priming, first_event = next(ids), next(ids)
            client.post(url, headers=theirs, json=call("stream_progress", count=7, interval_ms=0))
            if server_sees_the_drop:
                dropped.close()
            replayed = []
            with client.stream("GET", url, headers={**ours, "Last-Event-ID": first_event}) as stream:
                for each in (json.loads(line[6:]) for line in stream.iter_lines() if line.startswith("data: {")):
                    replayed.append(each.get("params", {}).get("message") or each["result"]["content"][0]["text"])
                    if "result" in each:
                        break
    assert replayed == ["event 2", "event 3", "sent 3 events"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_a_streamed_call_finish_and_prints_nothing_more(number):
    with reference_server() as server, server.http() as client, ThreadPoolExecutor() as pool:
        session = open_session(client, server.url)
        with client.stream("GET", server.url, headers=session):
            reply = pool.submit(client.post, server.url, headers=session, json=call("delayed_result", ms=1000))
            wait_for(lambda: server.stats()["tools"]["delayed_result"]["started"])
            server.process.send_signal(number)
            assert "waited 1000 ms" in reply.result().text
            assert server.process.wait(60) == 0
        assert server.process.stdout.read() == ""


def test_it_serves_a_given_certificate_and_ends_with_its_input(tmp_path):
    authority, pem, ca_file = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca_file)
    command = [*SERVE_COMMAND, "--port", "0", "--cert", pem, "--key", pem, "--until-stdin-closes"]
    with url_server(command) as (process, url):
        assert url.startswith("https://127.0.0.1:")
        assert Reference(url, ca_file, process, None).stats()["pid"] == process.pid
        process.stdin.close()
        assert process.wait(60) == 0


def test_stdio_answers_a_last_call_before_it_ends():
    line = json.dumps(stateless_call("delayed_result", ms=1)[1]) + "\n"
    ended = subprocess.run(STDIO_COMMAND, input=line, capture_output=True, text=True, check=True)
    assert json.loads(ended.stdout)["result"]["content"][0]["text"] == "waited 1 ms"
