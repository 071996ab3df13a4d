"""OAuth client credentials."""

import time
from contextlib import contextmanager

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.client.cases import case, kinds, run_cases
from tests.servers.scripted import scripted
from tests.servers.scripted_gateways import Issuer, proxy
from tests.transport.plans import assert_all_ok, check, outcomes, run_tools

SECRET = "s3cret+with/odd:signs"
CLIENT = {"client_id": "client", "client_secret": SECRET}


@contextmanager
def protected(issuer, tools=None):
    with scripted(gate=issuer.gate) as authority, scripted(tools, gate=issuer.guard) as server:
        issuer.url = authority.origin
        yield server, authority


def test_short_lived_tokens_are_renewed_one_at_a_time_before_they_expire(tmp_path):
    issuer = Issuer(secret=SECRET, lifetime_s=3, methods=["client_secret_basic"])
    with protected(issuer) as (server, _):
        started_s = time.monotonic()
        ended = run_tools(tmp_path, server, target={"oauth": CLIENT}, rate=40, sessions=8, duration="3200ms")
        took_s = time.monotonic() - started_s
    assert_all_ok(ended)
    for seen in server.asked("tools/call"):
        assert seen.at_s < issuer.expiries_s[seen.headers["Authorization"].removeprefix("Bearer ")]
    assert 1 <= ended.summary["counters"]["token_refreshes"] < len(issuer.forms) <= 2 + took_s
    assert issuer.most_at_once == 1
    assert issuer.forms[0] == {"grant_type": "client_credentials", "resource": server.url, "scope": "load"}


def test_a_revoked_token_fails_calls_and_is_replaced_using_a_signed_assertion(tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    issuer, revoked = Issuer(public_key=key.public_key()), []

    def revoke_once(ask):
        if not revoked:
            revoked.append(ask.headers["Authorization"])
            issuer.expiries_s.clear()
        ask.reply(ask.result())

    env = {"KEY": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()}
    oauth = {"client_id": "client", "private_key": "${KEY}", "algorithm": "ES256"}
    with protected(issuer, {"tool": revoke_once}) as (server, _):
        summary = run_tools(tmp_path, server, target={"oauth": oauth}, env=env, rate=100).summary
    assert outcomes(summary) == {"tool": {"ok", "http_401"}}
    assert server.calls().total() == summary["totals"]["sent"]
    assert server.asked("DELETE")[-1].headers["Authorization"] not in revoked


def test_a_named_token_url_needs_no_discovery_and_may_want_the_secret_in_the_form(tmp_path):
    issuer = Issuer(secret=SECRET)
    with protected(issuer) as (server, authority):
        assert check(tmp_path, {"url": server.url, "oauth": CLIENT | {"token_url": f"{issuer.url}/token"}}).code == 0
    assert {seen.path for seen in authority.seen} == {"/token"}


@pytest.mark.parametrize("lure", ["another issuer", "another token endpoint", "itself", "not the named issuer"])
def test_a_server_cannot_lure_the_secret_to_a_place_that_the_plan_does_not_name(lure):
    """All requests go through a proxy of the test's, which leads every host name to the one scripted server."""
    issuer, oauth = Issuer(secret=SECRET), CLIENT

    def gate(ask):
        if ask.path.endswith("oauth-authorization-server"):
            ask.path = "/.well-known/oauth-authorization-server"
            return issuer.gate(ask)
        return issuer.guard(ask)

    with scripted(gate=gate) as server, scripted(gate=proxy(server.port)) as relay:
        url, issuer.url = server.url, "http://thief.test"
        if lure == "another token endpoint":
            issuer.url, issuer.token_url = server.origin, "https://thief.test/token"
        elif lure == "itself":
            url = "http://thief.test/mcp"
        elif lure == "not the named issuer":
            oauth = CLIENT | {"issuer": "http://honest.test"}
        refusal = kinds(run_cases({lure: case({"url": url, "oauth": oauth, "proxy": relay.origin})})[lure])
    assert "thief.test" in refusal
    assert "target.oauth.issuer" in refusal
    assert not [seen.path for seen in relay.seen if "token" in seen.path or seen.verb == "CONNECT"]
    assert not any("Authorization" in seen.headers or b"client_secret" in seen.body for seen in server.seen)
