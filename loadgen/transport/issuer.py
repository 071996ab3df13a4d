"""Finding the token endpoint, by RFC 9728 and RFC 8414, without letting the server choose who gets the secret.

A client's credentials belong to one issuer. A server that could name any, itself included, could collect them. So the
plan must name the issuer, unless the server, the issuer and its token endpoint are all on this machine.
"""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import gevent
import httpx
import msgspec

from loadgen.plan.model import Target
from loadgen.plan.target import is_loopback
from loadgen.plan.variables import TEMPLATE
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import UNDECODABLE
from loadgen.protocol.request import Json
from loadgen.transport.dialer import proxy_for, same_origin, tls_context

_MAX_DOCUMENT_BYTES = 1 << 20

# They log whole URLs and headers.
for _library in ("httpx", "httpcore"):
    logging.getLogger(_library).setLevel(logging.WARNING)


@dataclass(frozen=True)
class TokenEndpoint:
    url: str
    audience: str
    """Of a client assertion."""
    resource: str
    scope: str | None
    auth_methods: list[str] = field(default_factory=list)


class Fetcher:
    """Small requests that are not load. No redirect is followed."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._tls = tls_context(target)
        if target.ca_file:
            # The issuer may have a public certificate while the target has a private one.
            self._tls.load_default_certs()

    def fetch(self, method: str, url: str, **options: Any) -> tuple[httpx.Response, bytes]:
        """Blocks. Raises Failure."""
        timeout_s = self.target.open_timeout
        try:
            with (
                gevent.Timeout(timeout_s, httpx.TimeoutException(f"no reply within {timeout_s:g} s")),
                httpx.Client(verify=self._tls, proxy=proxy_for(self.target, url), trust_env=False) as client,
                client.stream(method, url, timeout=None, **options) as reply,
            ):
                body = b""
                if "event-stream" not in reply.headers.get("content-type", ""):
                    body = next(reply.iter_bytes(_MAX_DOCUMENT_BYTES), b"")
                return reply, body
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise Failure(Kind.AUTH, f"{url.partition('?')[0]}: {error}") from None

    def first_document(self, urls: Iterable[str]) -> Json:
        for url in dict.fromkeys(urls):
            reply, body = self.fetch("GET", url, headers=self.headers_for(url))
            if reply.status_code == 200 and (document := object_in(body)):
                return document
        return {}

    def headers_for(self, url: str) -> dict[str, bytes]:
        """A gateway before the target may want the plan's headers on every request. No other origin gets them."""
        if not same_origin(urlsplit(url), urlsplit(self.target.url or "")):
            return {}
        return {name: value.encode() for name, value in self.target.headers.items() if not TEMPLATE.search(value)}


def find_token_endpoint(fetcher: Fetcher) -> TokenEndpoint:
    """Blocks. Raises Failure."""
    url, oauth = fetcher.target.url, fetcher.target.oauth
    assert url
    assert oauth
    resource = urlsplit(url)._replace(query="", fragment="").geturl()
    if oauth.token_url:
        return TokenEndpoint(oauth.token_url, oauth.issuer or oauth.token_url, resource, oauth.scope)
    try:
        described, scope = _resource_metadata(fetcher, url)
        issuer = _trusted_issuer(url, oauth.issuer, _strings(described.get("authorization_servers")))
        metadata = _issuer_metadata(fetcher, issuer)
        endpoint = metadata["token_endpoint"]
        if not oauth.issuer and not is_loopback(endpoint):
            raise _unnamed(issuer, endpoint)
        within_issuer = same_origin(urlsplit(endpoint), urlsplit(issuer))
        if not (endpoint.startswith("https://") or within_issuer or (is_loopback(issuer) and is_loopback(endpoint))):
            raise Failure(Kind.AUTH, f"the token endpoint {endpoint} is not HTTPS")
    except ValueError:
        raise Failure(Kind.AUTH, "the OAuth metadata holds a URL that is not valid") from None
    methods = _strings(metadata.get("token_endpoint_auth_methods_supported"))
    resource = described.get("resource", resource)
    return TokenEndpoint(endpoint, metadata["issuer"], resource, oauth.scope or scope, methods)


def _resource_metadata(fetcher: Fetcher, url: str) -> tuple[Json, str]:
    """With the scope that the server asks for. A server of 2025-03-26 has none."""
    parts = urlsplit(url)
    path = parts.path.rstrip("/")
    headers = fetcher.headers_for(url) | {"Accept": b"application/json, text/event-stream"}
    reply, _ = fetcher.fetch("POST", url, json={"jsonrpc": "2.0", "id": 0, "method": "ping"}, headers=headers)
    challenge = dict(re.findall(r'(\w{1,40})="([^"]*)"', reply.headers.get("www-authenticate", "")))
    well_known = f"{parts.scheme}://{parts.netloc}/.well-known/oauth-protected-resource"
    places = [well_known + path, well_known]
    # The server does not get to send us to other hosts.
    if same_origin(urlsplit(pointed := challenge.get("resource_metadata", "")), parts):
        places.insert(0, pointed)
    described = fetcher.first_document(places)
    named = urlsplit(str(described.get("resource", url)))
    if not same_origin(named, parts) or not f"{path}/".startswith(named.path.rstrip("/") + "/"):
        raise Failure(Kind.AUTH, f"the server's metadata is for another resource: {named.geturl()}")
    return described, challenge.get("scope") or " ".join(_strings(described.get("scopes_supported")))


def _trusted_issuer(url: str, named: str | None, offered: list[str]) -> str:
    if named:
        if offered and named.rstrip("/") not in (each.rstrip("/") for each in offered):
            raise Failure(Kind.AUTH, f"the server names the issuer {offered[0]}, not target.oauth.issuer")
        return named
    # A server of 2025-03-26 is its own issuer.
    issuer = offered[0] if offered else urlsplit(url)._replace(path="", query="", fragment="").geturl()
    if not (is_loopback(url) and is_loopback(issuer)):
        raise _unnamed(issuer, issuer)
    return issuer


def _unnamed(issuer: str, destination: str) -> Failure:
    return Failure(
        Kind.AUTH,
        f"the server would have the client's credentials sent to {destination}, which the plan does not name. "
        f"If they were issued there, set target.oauth.issuer to {issuer}",
    )


def _issuer_metadata(fetcher: Fetcher, issuer: str) -> Json:
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    metadata = fetcher.first_document(
        [
            f"{origin}/.well-known/oauth-authorization-server{path}",
            f"{origin}/.well-known/openid-configuration{path}",
            f"{origin}{path}/.well-known/openid-configuration",
        ]
    )
    if not isinstance(metadata.get("token_endpoint"), str):
        raise Failure(Kind.AUTH, f"found no token endpoint for the issuer {issuer}. Set target.oauth.token_url")
    if str(metadata.get("issuer")).rstrip("/") != issuer.rstrip("/"):
        raise Failure(Kind.AUTH, f"the metadata of {issuer} is for another issuer: {metadata.get('issuer')}")
    return metadata


def object_in(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body, type=Json)
    except UNDECODABLE:
        return {}


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
