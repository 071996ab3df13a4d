import socket

import pytest
import trustme

from loadgen.probes.checks.listening import ListeningSocket, judge_bind
from loadgen.probes.verdict import NotTested
from tests.probes.probing import BRIEF, OTHER_TOKENS, SIGNED_IN, faulty_command, over_http, probe
from tests.support.loading import free_port
from tests.support.process import url_server
from tests.support.reference import SERVE_COMMAND

ACCESS = ("origin", "host", "auth", "audience", "session-owner")


def test_a_guarded_server_passes_and_its_limits_are_found(tmp_path):
    limits = ("body-limit", "stream-limit", "connection-limit", "rate-limit")
    probed = over_http(tmp_path, "small-bodies few-streams few-connections low-rate", "http", *OTHER_TOKENS)
    probed.expect("pass", *ACCESS, "bind", "affinity", *limits)
    probed.expect("not_tested", "drain")
    assert probed.ended.code == 0
    assert "With 5 streams open" in probed.evidence["stream-limit"]
    assert "Retry-After: 0" in probed.evidence["rate-limit"]


def test_an_unguarded_server_fails_but_a_missing_limit_is_no_failure(tmp_path):
    probed = over_http(tmp_path, "any-origin any-host any-token shared-sessions", "http", *OTHER_TOKENS)
    probed.expect("fail", *ACCESS)
    probed.expect("info", "body-limit", "stream-limit", "connection-limit", "rate-limit", "tls")
    assert "made-up token" in probed.evidence["auth"]
    assert "5 failed: origin, host, auth, audience, session-owner." in probed.ended.text


def test_subtler_faults_are_told_apart(tmp_path):
    switches = "no-challenge any-audience origin-crash body-crash sticky"
    probed = over_http(tmp_path, switches, "auth,audience,origin,body-limit,affinity", *OTHER_TOKENS)
    probed.expect("fail", "auth", "audience", "body-limit")
    probed.expect("not_tested", "origin")
    probed.expect("info", "affinity")
    assert "WWW-Authenticate" in probed.evidence["auth"]
    assert "Refused ***" in probed.evidence["origin"]
    assert "cookies" in probed.evidence["affinity"]


def test_a_server_that_refuses_everything_passes_nothing(tmp_path):
    probed = over_http(tmp_path, "revoke", "http,concurrency,streaming", *OTHER_TOKENS)
    assert {name for name, verdict in probed.verdicts.items() if verdict != "not_tested"} == {"bind", "tls"}
    assert probed.ended.code == 3


def test_a_token_that_is_not_needed_fails_and_so_does_a_session_that_new_connections_lose(tmp_path):
    probed = over_http(tmp_path, "open other-node", "auth,affinity")
    probed.expect("fail", "auth", "affinity")
    assert "no credentials" in probed.evidence["auth"]


def test_obsolete_tls_fails_and_a_server_without_tokens_does_not(tmp_path):
    probed = over_http(tmp_path, "open old-tls", "tls,auth", "--mcp-ca-file", tmp_path / "ca.pem", credentials=())
    probed.expect("fail", "tls")
    probed.expect("info", "auth")
    assert "TLSv1.1 is accepted" in probed.evidence["tls"]


@pytest.mark.parametrize(("switches", "verdict"), [("", "pass"), ("abrupt", "fail")])
def test_a_server_that_we_start_must_answer_the_call_in_flight_at_sigterm(tmp_path, switches, verdict):
    port = free_port()
    start = ("--start", faulty_command(port, tmp_path, switches))
    probe(tmp_path, f"http://127.0.0.1:{port}/mcp", *start, *SIGNED_IN, *BRIEF, "--only", "drain").expect(
        verdict, "drain"
    )


def test_a_port_that_is_taken_is_not_mistaken_for_the_server_that_we_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = probe(tmp_path, f"http://127.0.0.1:{port}/mcp", "--start", faulty_command(port, tmp_path, "")).ended
    assert ended.code == 2
    assert "already" in ended.err


@pytest.mark.parametrize(
    ("table", "host", "verdict"),
    [
        ([("127.0.0.1", 80, 1), ("::1", 80, 1)], "localhost", "pass"),
        ([("0.0.0.0", 80, 1)], "127.0.0.1", "fail"),
        ([("::", 80, None)], "127.0.0.1", "fail"),
        ([("127.0.0.1", 80, 1), ("192.0.2.1", 80, 1)], "127.0.0.1", "fail"),
        ([("127.0.0.1", 80, 1), ("::", 80, 1)], "127.0.0.1", "fail"),
        ([("127.0.0.1", 80, 1), ("::", 80, 2), ("0.0.0.0", 81, 1)], "127.0.0.1", "pass"),
        ([("127.0.0.1", 80, None), ("192.0.2.1", 80, None)], "127.0.0.1", "pass"),
        ([("::ffff:127.0.0.1", 80, 1)], "127.0.0.1", "pass"),
    ],
)
def test_bind_judges_only_the_sockets_of_the_target(table, host, verdict):
    assert judge_bind([ListeningSocket(*row) for row in table], host, 80).verdict == verdict


def test_a_port_that_is_not_in_the_socket_table_is_no_pass():
    with pytest.raises(NotTested):
        judge_bind([ListeningSocket("127.0.0.1", 81, 1)], "127.0.0.1", 80)


def test_a_tls_server_reached_by_address_is_probed_under_its_host_name(tmp_path):
    authority, pem, ca_file = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("mcp.test").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca_file)
    serve = [*SERVE_COMMAND, "--port", "0", "--cert", pem, "--key", pem, "--allow-host", "mcp.test"]
    with url_server(serve) as (_, url):
        options = ("--mcp-ca-file", ca_file, "--mcp-header", "Host: mcp.test", "--only", "host,tls,replies")
        probe(tmp_path, url, *options).expect("pass", "host", "tls", "replies")
