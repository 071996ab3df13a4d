"""OAuth client credentials: one refresh at a time, ahead of expiry and outside every call."""

import re
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import gevent
from gevent.event import Event
from gevent.lock import Semaphore
lazy import jwt

from loadgen.metrics.meter import Count, Meter, Phase
from loadgen.plan.model import Target
from loadgen.protocol.failure import Failure, Kind, excerpt
from loadgen.transport.auth.issuer import Fetcher, TokenEndpoint, find_token_endpoint, json_object
from loadgen.transport.base import backoff_s
from loadgen.transport.http.credentials import Credential

_REFRESH_AT = 0.7
_LEAST_PAUSE_S = 0.2
_LONGEST_LIFE_S = 86400.0
_RESET_BACKOFF_AFTER_S = 5.0
_TOKEN = re.compile(r"[!-~]+")
_BASIC, _POST = "client_secret_basic", "client_secret_post"


class ClientCredentials(Credential):
    def __init__(self, target: Target, meter: Meter, on_secret: Callable[[str], None]) -> None:
        super().__init__()
        assert target.oauth
        self._oauth, self._meter, self._on_secret = target.oauth, meter, on_secret
        self._fetcher = Fetcher(target)
        self._endpoint: TokenEndpoint | None = None
        self._secret_method: str | None = None
        """The one that has worked."""
        self._first = Semaphore()
        self._was_rejected = Event()
        self._refresher: gevent.Greenlet[..., None] | None = None

    def ready(self) -> None:
        with self._first:
            if self._refresher is None:
                self._endpoint = self._endpoint or find_token_endpoint(self._fetcher)
                self._refresher = gevent.spawn(self._keep_fresh, self._endpoint, self._fetch_token(self._endpoint))

    def rejected(self) -> None:
        self._was_rejected.set()

    def close(self) -> None:
        if self._refresher is not None:
            self._refresher.kill()

    def _keep_fresh(self, endpoint: TokenEndpoint, lifetime_s: float) -> None:
        failures = 0
        while True:
            since = time.perf_counter()
            if self._was_rejected.wait(max(lifetime_s * _REFRESH_AT, _LEAST_PAUSE_S)):
                # A server that rejects every token must not make us flood its issuer.
                failures = failures + 1 if time.perf_counter() - since < _RESET_BACKOFF_AFTER_S else 0
                gevent.sleep(backoff_s(failures))
            try:
                lifetime_s = self._fetch_token(endpoint)
                self._meter.count(Count.TOKEN_REFRESHES)
            except Failure as failure:
                self._meter.notice("token", f"A token could not be renewed, so calls may be refused: {failure.detail}")
                failures += 1
                gevent.sleep(backoff_s(failures))
                lifetime_s = 0.0
            else:
                # Calls still in flight with the old token may be rejected too, and are no reason for another.
                gevent.sleep(min(_LEAST_PAUSE_S, lifetime_s / 10))
                self._was_rejected.clear()

    def _fetch_token(self, endpoint: TokenEndpoint) -> float:
        """Returns how long the new token has left."""
        started = time.perf_counter()
        # An endpoint that does not say how it takes a secret is offered both ways.
        methods = [method for method in (_BASIC, _POST) if method in endpoint.auth_methods][:1] or [_BASIC, _POST]
        for method in [self._secret_method] if self._secret_method or self._oauth.private_key else methods:
            status, body = self._ask(endpoint, method)
            if status not in (400, 401):
                break
        if status != 200:
            raise Failure(Kind.AUTH, f"the token endpoint answered HTTP {status}: {excerpt(body)}")
        grant = json_object(body)
        token = grant.get("access_token")
        if not isinstance(token, str) or not _TOKEN.fullmatch(token):
            raise Failure(Kind.AUTH, "the token endpoint's reply holds no usable access_token")
        self._secret_method = method
        self._on_secret(token)
        self.use(token)
        spent_s = time.perf_counter() - started
        self._meter.time(Phase.TOKEN, spent_s)
        with suppress(KeyError, TypeError, ValueError, OverflowError):
            if 0 < (lifetime_s := float(grant["expires_in"])) < _LONGEST_LIFE_S:
                return max(0.0, lifetime_s - spent_s)
        return _LONGEST_LIFE_S

    def _ask(self, endpoint: TokenEndpoint, secret_method: str | None) -> tuple[int, bytes]:
        oauth, login = self._oauth, None
        form = {"grant_type": "client_credentials", "resource": endpoint.resource}
        if endpoint.scope:
            form["scope"] = endpoint.scope
        if oauth.private_key:
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = self._assertion(oauth.private_key, endpoint.audience)
        elif secret_method == _POST:
            form |= {"client_id": oauth.client_id, "client_secret": oauth.client_secret or ""}
        else:
            login = (quote(oauth.client_id, safe=""), quote(oauth.client_secret or "", safe=""))
        headers = self._fetcher.headers_for(endpoint.url)
        reply, body = self._fetcher.fetch("POST", endpoint.url, data=form, auth=login, headers=headers)
        return reply.status_code, body

    def _assertion(self, private_key: str, audience: str) -> str:
        now = int(time.time())
        client = self._oauth.client_id
        claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + 300, "jti": uuid.uuid4().hex}
        try:
            assertion = jwt.encode(claims, jwt.Key.load(private_key, self._oauth.algorithm))
        except jwt.PyJWTError, ValueError, TypeError, NotImplementedError:
            raise Failure(Kind.AUTH, f"oauth.private_key is not a PEM key for {self._oauth.algorithm}") from None
        self._on_secret(assertion)
        return assertion
