"""OAuth client credentials: discovery, and one refresh at a time, ahead of expiry and outside every call."""

import re
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

import gevent
import httpx
import msgspec
from gevent.event import Event
from gevent.lock import Semaphore

from loadgen.measure.meter import Count, Meter, Phase
from loadgen.plan.model import Target
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.protocol.messages import UNDECODABLE
from loadgen.protocol.request import Json
from loadgen.transport.credentials import Credential
from loadgen.transport.dialer import proxy_for, same_origin, tls_context

_REFRESH_AT = 0.7
_LEAST_PAUSE_S = 0.2
_PAUSE_AFTER_TROUBLE_S = 1.0
_MAX_DOCUMENT_BYTES = 1 << 20
_TOKEN = re.compile(r"[!-~]+")


class ClientCredentials(Credential):
    def __init__(self, target: Target, meter: Meter, on_secret: Callable[[str], None]) -> None:
        super().__init__()
        assert target.url
        assert target.oauth
        self._target, self._oauth, self._meter, self._on_secret = target, target.oauth, meter, on_secret
        self._url = urlsplit(target.url)
        self._resource = self._url._replace(query="", fragment="").geturl()
        self._scope = target.oauth.scope
        self._server: Json = {"token_endpoint": self._oauth.token_url} if self._oauth.token_url else {}
        self._tls = tls_context(target)
        if target.ca_file:
            # The issuer may have a public certificate while the target has a private one.
            self._tls.load_default_certs()
        self._first = Semaphore()
        self._was_rejected = Event()
        self._refresher: gevent.Greenlet[..., None] | None = None

    def ready(self) -> None:
        with self._first:
            if self._refresher is None:
                self._server = self._server or self._discover()
                self._refresher = gevent.spawn(self._keep_fresh, self._fetch_token())

    def rejected(self) -> None:
        self._was_rejected.set()

    def close(self) -> None:
        if self._refresher is not None:
            self._refresher.kill()

    def _keep_fresh(self, lifetime_s: float | None) -> None:
        while True:
            if self._was_rejected.wait(lifetime_s and max(lifetime_s * _REFRESH_AT, _LEAST_PAUSE_S)):
                # Calls still in flight with the old token will be rejected too, and are no reason for another.
                gevent.sleep(_LEAST_PAUSE_S)
            try:
                lifetime_s = self._fetch_token()
                self._meter.count(Count.TOKEN_REFRESHES)
            except Failure as failure:
                self._meter.notice("token", f"A token could not be renewed, so calls may be refused: {failure.detail}")
                gevent.sleep(_PAUSE_AFTER_TROUBLE_S)
                lifetime_s = _LEAST_PAUSE_S
            self._was_rejected.clear()

    def _discover(self) -> Json:
        """By RFC 9728 and RFC 8414. A server of 2025-03-26 has no resource metadata, and is its own issuer."""
        origin, path = f"{self._url.scheme}://{self._url.netloc}", self._url.path.rstrip("/")
        ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
        accept = {"Accept": "application/json, text/event-stream"}
        reply, _ = self._http("POST", self._url.geturl(), json=ping, headers=accept)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("www-authenticate", "")))
        well_known = f"{origin}/.well-known/oauth-protected-resource"
        resource = self._first_document([challenge.get("resource_metadata"), well_known + path, well_known]) or {}
        if isinstance(named := resource.get("resource"), str):
            if not same_origin(urlsplit(named), self._url) or not path.startswith(urlsplit(named).path.rstrip("/")):
                raise Failure(Kind.AUTH, f"the server's metadata is for another resource: {named}")
            self._resource = named
        self._scope = self._scope or challenge.get("scope") or " ".join(_strings(resource.get("scopes_supported")))
        issuers = _strings(resource.get("authorization_servers")) or [self._oauth.issuer or origin]
        if self._oauth.issuer and self._oauth.issuer not in issuers:
            raise Failure(Kind.AUTH, f"the server names the issuer {issuers[0]}, not target.oauth.issuer")
        return self._issuer_metadata(self._oauth.issuer or issuers[0])

    def _issuer_metadata(self, issuer: str) -> Json:
        parts = urlsplit(issuer)
        origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
        metadata = self._first_document(
            [
                f"{origin}/.well-known/oauth-authorization-server{path}",
                f"{origin}/.well-known/openid-configuration{path}",
                f"{origin}{path}/.well-known/openid-configuration",
            ]
        )
        if not metadata or not isinstance(metadata.get("token_endpoint"), str):
            raise Failure(Kind.AUTH, f"found no token endpoint for the issuer {issuer}. Set target.oauth.token_url")
        if str(metadata.get("issuer")).rstrip("/") != issuer.rstrip("/"):
            raise Failure(Kind.AUTH, f"the metadata of {issuer} is for another issuer: {metadata.get('issuer')}")
        if not metadata["token_endpoint"].startswith("https://") and not self._may_be_plain(metadata["token_endpoint"]):
            raise Failure(Kind.AUTH, f"the token endpoint {metadata['token_endpoint']} is not HTTPS")
        return metadata

    def _may_be_plain(self, url: str) -> bool:
        return self._url.scheme == "http" and (Target(url=url).is_nearby or same_origin(urlsplit(url), self._url))

    def _first_document(self, urls: Iterable[str | None]) -> Json | None:
        for url in dict.fromkeys(filter(None, urls)):
            reply, body = self._http("GET", url)
            if reply.status_code == 200 and (document := _object_in(body)):
                return document
        return None

    def _fetch_token(self) -> float | None:
        """Returns the new token's lifetime, if known."""
        oauth, started = self._oauth, time.perf_counter()
        form = {"grant_type": "client_credentials", "resource": self._resource}
        if self._scope:
            form["scope"] = self._scope
        login = None
        methods = _strings(self._server.get("token_endpoint_auth_methods_supported"))
        if oauth.private_key:
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = self._assertion(oauth.private_key)
        elif "client_secret_post" in methods and "client_secret_basic" not in methods:
            form |= {"client_id": oauth.client_id, "client_secret": oauth.client_secret or ""}
        else:
            login = (quote(oauth.client_id, safe=""), quote(oauth.client_secret or "", safe=""))
        reply, body = self._http("POST", self._server["token_endpoint"], data=form, auth=login)
        if reply.status_code != 200:
            raise Failure(Kind.AUTH, f"the token endpoint answered HTTP {reply.status_code}: {excerpt(body)}")
        grant = _object_in(body)
        token = grant.get("access_token")
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise Failure(Kind.AUTH, "the token endpoint's reply holds no usable access_token")
        self._on_secret(token)
        self.use(token)
        self._meter.time(Phase.TOKEN, time.perf_counter() - started)
        with suppress(KeyError, TypeError, ValueError):
            return float(grant["expires_in"]) or None
        return None

    def _assertion(self, private_key: str) -> str:
        import jwt

        now = int(time.time())
        client = self._oauth.client_id
        audience = self._server.get("issuer") or self._oauth.issuer or self._server["token_endpoint"]
        claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + 300, "jti": uuid.uuid4().hex}
        try:
            assertion = jwt.encode(claims, private_key, self._oauth.algorithm)
        except (jwt.PyJWTError, ValueError, TypeError, NotImplementedError):
            raise Failure(Kind.AUTH, f"oauth.private_key is not a PEM key for {self._oauth.algorithm}") from None
        self._on_secret(assertion)
        return assertion

    def _http(self, method: str, url: str, **options: Any) -> tuple[httpx.Response, bytes]:
        try:
            with (
                httpx.Client(verify=self._tls, proxy=proxy_for(self._target, url), trust_env=False) as client,
                client.stream(method, url, timeout=self._target.open_timeout, **options) as reply,
            ):
                body = b""
                if "event-stream" not in reply.headers.get("content-type", ""):
                    body = next(reply.iter_bytes(_MAX_DOCUMENT_BYTES), b"")
                return reply, body
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Failure(Kind.AUTH, f"{url.partition('?')[0]}: {error}") from None


def _object_in(body: bytes) -> Json:
    try:
        return msgspec.json.decode(body, type=Json)
    except UNDECODABLE:
        return {}


def _strings(value: object) -> list[str]:
    return [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
