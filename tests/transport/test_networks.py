"""Reaching a deployed server: TLS, proxies, addresses, cookies and kept-alive connections."""

import itertools
import socket
import ssl
import time
from collections import Counter, defaultdict

import pytest
import trustme

from tests.client.cases import case, kinds, run_cases
from tests.servers.scripted import fine, scripted, streamed
from tests.servers.scripted_gateways import proxy
from tests.transport.plans import assert_all_ok, check, run_tools, warned

LOGIN = "agent:pr0xy/passw0rd"
LOGIN_IN_URL = "agent:pr0xy%2Fpassw0rd"
FAKE_DNS = """
import _socket, os
real = _socket.getaddrinfo
def getaddrinfo(host, port, *more):
    if host not in ("replicas.test", b"replicas.test"):
        return real(host, port, *more)
    return [real("127.0.0.1", each, *more)[0] for each in os.environ["REPLICA_PORTS"].split()]
_socket.getaddrinfo = getaddrinfo
"""


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("client.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    return authority


def tls_for(authority, host="127.0.0.1", *, mutual=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(host).configure_cert(context)
    if mutual:
        authority.configure_trust(context)
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def test_mutual_tls_through_a_proxy_reuses_its_connections_for_json_and_streams(tmp_path, authority):
    scripts = {"json": fine, "stream": streamed, "large": lambda ask: ask.reply(ask.result("x" * 2_000_000))}
    with (
        scripted(scripts, tls=tls_for(authority, mutual=True)) as server,
        scripted(gate=proxy(server.port, LOGIN)) as relay,
    ):
        target = {"ca_file": "ca.pem", "cert_file": "client.pem", "tokens": ["a-token"]}
        env = {"HTTPS_PROXY": f"http://{LOGIN_IN_URL}@127.0.0.1:{relay.port}", "NO_PROXY": "other.test"}
        entry = {"args": {"text": "{{ payload(100KiB) }}"}}
        ended = run_tools(tmp_path, server, target=target, env=env, entry=entry, concurrency=1)
    assert_all_ok(ended)
    assert len({seen.connection for seen in server.seen}) <= 6 < server.calls().total()
    assert ended.summary["counters"]["connections_opened"] == len(relay.seen)
    assert {(seen.verb, seen.path) for seen in relay.seen} == {("CONNECT", f"127.0.0.1:{server.port}")}
    assert not any("Authorization" in seen.headers for seen in relay.seen)
    assert not any("Proxy-Authorization" in seen.headers for seen in server.seen)


def test_a_refused_certificate_is_explained_and_nothing_is_sent(tmp_path, authority):
    trusting = {"ca_file": str(tmp_path / "ca.pem")}
    with (
        scripted(tls=tls_for(authority, mutual=True)) as server,
        scripted(tls=tls_for(authority, "other.test")) as misnamed,
    ):
        cases = {
            "set target.ca_file": case({"url": server.url}),
            "mismatch": case({"url": misnamed.url} | trusting),
            "wants a client certificate": case({"url": server.url} | trusting),
        }
        for words, found in run_cases(cases).items():
            assert words in kinds(found)
    assert not server.seen + misnamed.seen


def test_plain_http_goes_through_the_proxy_unless_no_proxy_exempts_it(tmp_path):
    with scripted() as server, scripted(gate=proxy(server.port, LOGIN)) as relay:
        env = {"http_proxy": f"{LOGIN_IN_URL}@127.0.0.1:{relay.port}"}
        assert check(tmp_path, {"url": server.url}, env=env | {"no_proxy": "other.test, 127.0.0.0/8"}).code == 0
        assert not relay.seen
        assert check(tmp_path, {"url": server.url}, env=env).code == 0
        assert {seen.path for seen in relay.seen} == {server.url}
        refused = check(tmp_path, {"url": server.url}, env={"ALL_PROXY": f"agent:wr0ng-one@127.0.0.1:{relay.port}"})
    assert refused.code == 2
    assert "no such login: ***. The proxy wants credentials" in refused.text


def test_each_session_keeps_its_own_token_and_cookies_over_ipv6_without_reuse(tmp_path):
    numbers = itertools.count()

    def gate(ask):
        if ask.seen.method == "initialize":
            ask.extra_headers = {"Set-Cookie": f"route=r{next(numbers)}; Path=/; HttpOnly", "set-cookie": "once=1"}
            ask.extra_headers["SET-COOKIE"] = "huge=" + "x" * 5000
        elif ask.seen.method == "notifications/initialized":
            ask.extra_headers = {"Set-Cookie": "once=; Max-Age=0"}

    target = {"tokens": ["${TOKENS}"], "headers": {"X-Api-Key": "k", "Cookie": "mine=1"}, "reuse_connections": False}
    with scripted(gate=gate, host="::1") as server:
        env = {"TOKENS": "token-a, token-b\ntoken-c"}
        assert_all_ok(run_tools(tmp_path, server, target=target, env=env, rate=30, sessions=3))
    by_session = defaultdict(set)
    for seen in server.asked("tools/call")[1:]:
        by_session[seen.session].add((seen.headers["Authorization"], seen.headers["Cookie"]))
    tokens, cookies = zip(*(only for (only,) in by_session.values()), strict=True)
    assert sorted(tokens) == ["Bearer token-a", "Bearer token-b", "Bearer token-c"]
    assert len(set(cookies)) == 3
    assert {cookie[:-1] for cookie in cookies} == {"mine=1; route=r"}
    assert {(seen.headers["X-Api-Key"], seen.headers["Host"]) for seen in server.seen} == {
        ("k", f"[::1]:{server.port}")
    }
    assert set(Counter(seen.connection for seen in server.seen).values()) == {1}


def test_connections_are_spread_over_the_addresses_of_a_name_and_a_dead_one_is_named(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAKE_DNS)
    with scripted(mode="stateless") as one, scripted(mode="stateless") as two, socket.socket() as dead:
        # The port is held by a connection, so that nothing can listen there.
        dead.connect(("127.0.0.1", one.port))
        env = {"PYTHONPATH": str(tmp_path), "REPLICA_PORTS": f"{one.port} {dead.getsockname()[1]} {two.port}"}
        ended = run_tools(tmp_path, one, target={"url": "http://replicas.test/mcp"}, env=env, rate=40, sessions=8)
    assert_all_ok(ended)
    assert min(len({seen.connection for seen in server.asked("tools/call")}) for server in (one, two)) >= 3
    assert warned(ended.summary, "of replicas.test took no connection")


def test_a_request_never_crosses_an_announced_idle_close(tmp_path):
    """The server ignores a request from 0.9 s on, as if its close were already on the wire."""
    answered_s = {}

    def gate(ask):
        ask.extra_headers = {"Keep-Alive": "timeout=1"}
        idle_s = time.monotonic() - answered_s.get(ask.number, time.monotonic())
        answered_s[ask.number] = time.monotonic()
        if ask.seen.tool and 0.9 < idle_s < 1.05:
            ask.hang_up()
            return True
        return False

    with scripted(gate=gate, idle_s=1.05) as server:
        ended = run_tools(tmp_path, server, agents=4, think="950ms", duration="2500ms")
    assert_all_ok(ended)
    assert server.calls().total() == ended.summary["totals"]["sent"]


def test_a_connection_closed_while_idle_costs_no_call(tmp_path):
    with scripted(idle_s=0.5) as server:
        ended = run_tools(tmp_path, server, agents=3, think="1200ms", duration="2s")
    assert_all_ok(ended)
    assert server.calls().total() == ended.summary["totals"]["sent"]
