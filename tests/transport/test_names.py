"""A server reached by one name and known by another; addresses that drop packets; and whom credentials go to."""

import socket
from contextlib import ExitStack, contextmanager, suppress

import pytest
import trustme

from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.servers.scripted import scripted
from tests.servers.scripted_gateways import Issuer
from tests.transport.test_networks import FAKE_DNS, tls_for

PUBLIC = "mcp.public.test"
SECRET = "s3cret"
# What truststore does on macOS, where it turns OpenSSL's check off and asks the system after the handshake.
AS_ON_MACOS = """
import locust, contextlib, ssl, sys, types
from truststore import _api, _ssl_constants
import loadgen.transport.http.trust

@contextlib.contextmanager
def configure(context):
    context.check_hostname = False
    _ssl_constants._set_ssl_context_verify_mode(context, ssl.CERT_NONE)
    yield
    context.check_hostname = True

def verify(context, chain, server_hostname):
    if server_hostname != "mcp.public.test" or not chain:
        error = ssl.SSLCertVerificationError("not trusted")
        error.verify_message = "not trusted"
        raise error

_api._configure_context, _api._verify_peercerts_impl = configure, verify
loadgen.transport.http.trust.sys = types.SimpleNamespace(platform="darwin")
"""


@contextmanager
def dropping_port():
    """A listener whose queue is full, so that the system drops further attempts to connect."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener, ExitStack() as queued:
        with suppress(TimeoutError):
            while True:
                queued.enter_context(socket.create_connection(listener.getsockname(), 0.1))
        yield listener.getsockname()[1]


def public_resource(issuer, scheme="http"):
    def gate(ask):
        if ask.path == "/metadata":
            return ask.reply({"resource": f"{scheme}://{PUBLIC}/mcp", "authorization_servers": [issuer.url]})
        if ask.headers.get("Authorization", "").removeprefix("Bearer ") not in issuer.expiries_s:
            challenge = f'Bearer resource_metadata="{scheme}://{PUBLIC}/metadata", scope=load'
            return ask.reply(status=401, headers={"WWW-Authenticate": challenge})
        return False

    return gate


def lure(way, elsewhere):
    def gate(ask):
        if way == "redirect" or (way == "late redirect" and (ask.seen.tool or ask.command != "POST")):
            return ask.reply(status=307, headers={"Location": elsewhere})
        if way == "endpoint" and ask.command == "GET":
            return ask.reply(
                b"event: endpoint\ndata: %b\n\n" % elsewhere.encode(), 200, {"Content-Type": "text/event-stream"}
            )
        if way == "metadata":
            if ask.command == "GET" or ask.path == "/token":
                return ask.reply(status=307, headers={"Location": elsewhere})
            return ask.reply(status=401, headers={"WWW-Authenticate": f'Bearer resource_metadata="{elsewhere}"'})
        return False

    return gate


def to_public_path(ask):
    return ask.path == "/mcp" and ask.reply(status=307, headers={"Location": f"http://{PUBLIC}/mcp/"})


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """What became of each case, and its server. The system trusts the test's authority."""
    folder, authority = tmp_path_factory.mktemp("names"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    (folder / "sitecustomize.py").write_text(FAKE_DNS)
    cases, servers, host = {}, {}, {"headers": {"Host": PUBLIC}}
    with ExitStack() as stack:

        def serve(name, target=None, **options):
            server = servers[name] = stack.enter_context(scripted(**options))
            cases[name] = case({"url": server.url} | (target or {}), "fine")
            return server

        def protect(name, target, *, token_url=False, tls=None, **oauth):
            issuer = Issuer(secret=SECRET)
            issuer.url = stack.enter_context(scripted(gate=issuer.gate)).origin
            oauth |= {"token_url": f"{issuer.url}/token"} if token_url else {"issuer": issuer.url}
            oauth |= {"client_id": "client", "client_secret": SECRET}
            gate = public_resource(issuer, "https" if tls else "http")
            serve(name, target | {"oauth": oauth}, gate=gate, tls=tls).forms = issuer.forms

        elsewhere = servers["elsewhere"] = stack.enter_context(scripted())
        for client in CLIENTS:
            ours = {"client": client}
            tls, asked_for = tls_for(authority, PUBLIC), []
            tls.sni_callback = lambda _, name, __, asked_for=asked_for: asked_for.append(name)
            serve(("sni", client), ours | host | {"listen": True}, tls=tls).asked_for = asked_for
            for way in ("redirect", "late redirect", "endpoint"):
                target = ours | {"tokens": [SECRET], "listen": True}
                serve(
                    (way, client),
                    target,
                    gate=lure(way, elsewhere.url),
                    mode="legacy" if way == "endpoint" else "sessions",
                )
        serve("certificate for the address", host, tls=tls_for(authority))
        serve("certificate for neither", host, tls=tls_for(authority, "other.test"))
        serve("redirect to the public name", host, gate=to_public_path)
        for name, key in {"metadata": "issuer", "token": "token_url"}.items():
            server = serve(name, gate=lure("metadata", elsewhere.url))
            named = server.origin + ("/token" if key == "token_url" else "")
            cases[name]["target"] |= {"oauth": {"client_id": "client", "client_secret": SECRET, key: named}}
        protect("resource", {}, resource=f"http://{PUBLIC}/mcp")
        protect("resource by host", host, tls=tls_for(authority, PUBLIC))
        protect("token_url", {}, token_url=True)
        protect("own scope", {}, token_url=True, scope="mine")
        alive = serve("dropping", {"url": "http://replicas.test/mcp"})
        dropping = stack.enter_context(dropping_port())
        # The first connection goes to the second address.
        ports = f"{alive.port} {dropping}"
        env = {"PYTHONPATH": str(folder), "REPLICA_PORTS": ports, "SSL_CERT_FILE": str(folder / "ca.pem")}
        return run_cases(cases, env), servers


@pytest.mark.parametrize("client", CLIENTS)
def test_sni_and_the_certificates_check_follow_the_host_header(world, client):
    found, servers = world
    assert kinds(found["sni", client]) == ["ok"]
    assert set(servers["sni", client].asked_for) == {PUBLIC}


def test_a_certificate_must_be_for_the_host_header_or_for_the_url(world):
    found, servers = world
    assert kinds(found["certificate for the address"]) == ["ok"]
    assert f"not valid for '{PUBLIC}'" in kinds(found["certificate for neither"])
    assert not servers["certificate for neither"].seen


def test_a_redirect_to_the_name_in_the_host_header_stays_at_the_address(world):
    assert kinds(world[0]["redirect to the public name"]) == ["ok"]


@pytest.mark.parametrize("client", CLIENTS)
def test_get_and_delete_have_no_content_length(world, client):
    bodiless = [seen for seen in world[1]["sni", client].seen if seen.verb != "POST"]
    assert {(seen.verb, seen.headers["Content-Length"]) for seen in bodiless} == {("GET", None), ("DELETE", None)}


def test_a_first_address_that_drops_packets_is_overtaken(world):
    """Each attempt has the whole 30 s of open_timeout, so only a race ends sooner."""
    found = world[0]["dropping"]
    assert kinds(found) == ["ok"]
    assert found["detect_s"] < 20
    assert "dead-address" in found["notices"]


def test_no_redirect_endpoint_or_metadata_leads_to_another_origin(world):
    found, servers = world
    for client in CLIENTS:
        assert "another origin" in kinds(found["redirect", client])
        assert "another origin" in kinds(found["endpoint", client])
        assert kinds(found["late redirect", client]) == ["http_307"]
    assert "found no token endpoint" in kinds(found["metadata"])
    assert "answered HTTP 307" in kinds(found["token"])
    assert not servers["elsewhere"].seen


def test_oauth_through_an_internal_address_asks_for_the_public_resource(world):
    found, servers = world
    for name, scheme in {"resource": "http", "resource by host": "https"}.items():
        assert kinds(found[name]) == ["ok"]
        assert (servers[name].forms[0]["resource"], servers[name].forms[0]["scope"]) == (
            f"{scheme}://{PUBLIC}/mcp",
            "load",
        )


def test_a_token_url_gets_the_scope_that_the_server_asks_for_unless_the_plan_has_one(world):
    assert [world[1][name].forms[0]["scope"] for name in ("token_url", "own scope")] == ["load", "mine"]


def test_the_systems_own_judgement_of_a_certificate_works_under_gevent(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(AS_ON_MACOS)
    issuer = Issuer(secret=SECRET)
    with (
        scripted(gate=issuer.gate) as authority,
        scripted(gate=public_resource(issuer, "https"), tls=tls_for(trustme.CA(), PUBLIC)) as server,
    ):
        issuer.url = authority.origin
        plain = {"url": server.url}
        oauth = {"oauth": {"client_id": "client", "client_secret": SECRET, "issuer": issuer.url}}
        cases = {"trusted": plain | oauth | {"headers": {"Host": PUBLIC}}, "ours": plain, "httpx": plain | oauth}
        found = run_cases({name: case(target, "fine") for name, target in cases.items()}, {"PYTHONPATH": str(tmp_path)})
    assert kinds(found["trusted"]) == ["ok"]
    assert "not trusted. For a private CA" in kinds(found["ours"])
    assert "not trusted" in kinds(found["httpx"])
