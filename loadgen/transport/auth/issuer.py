"""Finding the token endpoint, by RFC 9728 and RFC 8414, without letting the server choose who gets the secret.

A client's credentials belong to one issuer. A server that could name any, itself included, could collect them. So the
plan must name the issuer, unless the server, the issuer and its token endpoint are all on this machine.
"""

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, urlsplit

import gevent
import httpx
import msgspec

from loadgen.plan.model import Target
from loadgen.plan.target import is_loopback
from loadgen.protocol.failure import Failure, Kind
from loadgen.protocol.messages import UNDECODABLE, list_in
from loadgen.protocol.request import Json
from loadgen.secrets.variables import TEMPLATE
from loadgen.transport.http.dialer import proxy_for, same_origin
from loadgen.transport.http.trust import public_url, server_names, tls_context

_MAX_DOCUMENT_BYTES = 1 << 20
# httpx puts no bound on what one read expands to.
_UNCOMPRESSED = {"Accept-Encoding": "identity"}
_CHALLENGE_PARAMETER = re.compile(r'(\w{1,40})=(?:"([^"]*)"|([^\s,]+))')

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
        # The issuer may have a public certificate while the target has a private one.
        self._tls = tls_context(target, with_system_authorities=True)

    def fetch(self, method: str, url: str, **options: Any) -> tuple[httpx.Response, bytes]:
        """Blocks. Raises Failure."""
        *preferred, last = server_names(self.target) if self._is_at_target(url) else [None]
        try:
            for name in preferred:
                with suppress(httpx.ConnectError):
                    return self._fetch(method, url, name, options)
            return self._fetch(method, url, last, options)
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise Failure(Kind.AUTH, f"{url.partition('?')[0]}: {str(error) or type(error).__name__}") from None

    def _fetch(self, method: str, url: str, server_name: str | None, options: Json) -> tuple[httpx.Response, bytes]:
        timeout_s, proxy = self.target.open_timeout, proxy_for(self.target, url)
        with (
            gevent.Timeout(timeout_s, httpx.TimeoutException(f"no reply within {timeout_s:g} s")),
            httpx.Client(verify=self._tls, proxy=proxy, trust_env=False, headers=_UNCOMPRESSED) as client,
            client.stream(method, url, timeout=None, extensions={"sni_hostname": server_name}, **options) as reply,
        ):
            body = b""
            if "event-stream" not in reply.headers.get("content-type", ""):
                body = next(reply.iter_raw(_MAX_DOCUMENT_BYTES), b"")
            return reply, body

    def _is_at_target(self, url: str) -> bool:
        return same_origin(urlsplit(url), urlsplit(self.target.url or ""))

    def first_document(self, urls: Iterable[str]) -> Json:
        for url in dict.fromkeys(urls):
            reply, body = self.fetch("GET", url, headers=self.headers_for(url))
            if reply.status_code == 200 and (document := json_object(body)):
                return document
        return {}

    def headers_for(self, url: str) -> dict[str, bytes]:
        """A gateway before the target may want the plan's headers on every request. No other origin gets them."""
        if not self._is_at_target(url):
            return {}
        return {name: value.encode() for name, value in self.target.headers.items() if not TEMPLATE.search(value)}


def find_token_endpoint(fetcher: Fetcher) -> TokenEndpoint:
    """Blocks. Raises Failure."""
    url, oauth = fetcher.target.url, fetcher.target.oauth
    assert url
    assert oauth
    resource = oauth.resource or urlsplit(url)._replace(query="", fragment="").geturl()
    if oauth.token_url:
        scope = oauth.scope or _scope_asked_for(fetcher, url)
        return TokenEndpoint(oauth.token_url, oauth.issuer or oauth.token_url, resource, scope)
    try:
        described, scope = _resource_metadata(fetcher, url)
        if not oauth.resource:
            resource = str(described.get("resource", resource))
            _check_resource(fetcher.target, resource)
        issuer = _trusted_issuer(url, oauth.issuer, _strings(described, "authorization_servers"))
        metadata = _issuer_metadata(fetcher, issuer)
        endpoint = metadata["token_endpoint"]
        if not oauth.issuer and not is_loopback(endpoint):
            raise _unnamed(issuer, endpoint)
        within_issuer = same_origin(urlsplit(endpoint), urlsplit(issuer))
        if not (endpoint.startswith("https://") or within_issuer or (is_loopback(issuer) and is_loopback(endpoint))):
            raise Failure(Kind.AUTH, f"the token endpoint {endpoint} is not HTTPS")
    except ValueError:
        raise Failure(Kind.AUTH, "the OAuth metadata holds a URL that is not valid") from None
    methods = _strings(metadata, "token_endpoint_auth_methods_supported")
    return TokenEndpoint(endpoint, metadata["issuer"], resource, oauth.scope or scope, methods)


def _resource_metadata(fetcher: Fetcher, url: str) -> tuple[Json, str]:
    """With the scope that the server asks for. A server of 2025-03-26 has none."""
    parts = urlsplit(url)
    headers = fetcher.headers_for(url) | {"Accept": b"application/json, text/event-stream"}
    reply, _ = fetcher.fetch("POST", url, json={"jsonrpc": "2.0", "id": 0, "method": "ping"}, headers=headers)
    found = _CHALLENGE_PARAMETER.findall(reply.headers.get("www-authenticate", ""))
    challenge = {name.lower(): quoted or bare for name, quoted, bare in found}
    well_known = f"{parts.scheme}://{parts.netloc}/.well-known/oauth-protected-resource"
    places = [well_known + parts.path.rstrip("/"), well_known]
    # The server does not get to send us to other hosts. What it has under its public name is read at our address.
    pointed = urlsplit(challenge.get("resource_metadata", ""))
    if any(same_origin(pointed, name) for name in _names_of(fetcher.target)):
        places.insert(0, pointed._replace(scheme=parts.scheme, netloc=parts.netloc).geturl())
    described = fetcher.first_document(places)
    return described, challenge.get("scope") or " ".join(_strings(described, "scopes_supported"))


def _scope_asked_for(fetcher: Fetcher, url: str) -> str | None:
    """A plan with a `token_url` does not depend on the server's metadata, which may be missing or broken."""
    try:
        return _resource_metadata(fetcher, url)[1]
    except Failure, ValueError:
        return None


def _names_of(target: Target) -> list[SplitResult]:
    """The URLs by which the plan knows the server."""
    named = [urlsplit(target.oauth.resource)] if target.oauth and target.oauth.resource else []
    return [*named, public_url(target), urlsplit(target.url or "")]


def _check_resource(target: Target, resource: str) -> None:
    """A server that could name any resource would be sent a token that is good for another."""
    described = urlsplit(resource)
    within = described.path.rstrip("/") + "/"
    if not any(same_origin(described, name) and f"{name.path}/".startswith(within) for name in _names_of(target)):
        raise Failure(
            Kind.AUTH,
            f"the server's metadata is for another resource: {resource}. "
            "If that is this server's public name, set target.oauth.resource to it",
        )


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


def json_object(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body, type=Json)
    except UNDECODABLE:
        return {}


def _strings(holder: Json, key: str) -> list[str]:
    return [item for item in list_in(holder, key) if isinstance(item, str)]
