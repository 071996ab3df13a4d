"""The HTTP application: Host, Origin and token checks in front of a few fixed paths."""

import hmac
from collections.abc import Mapping, Sequence

from mcp.server.auth.middleware.bearer_auth import BearerAuthBackend, RequireAuthMiddleware
from mcp.server.auth.provider import AccessToken
from mcp.server.sse import SseServerTransport
from mcp.server.transport_security import TransportSecurityMiddleware, TransportSecuritySettings
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
lazy from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from loadgen.reference.server import ReferenceServer

LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def url_host(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class Tokens:
    """Each token is a client of its own, which makes the SDK keep its sessions private."""

    def __init__(self, tokens: Sequence[str]) -> None:
        self._known = [AccessToken(token=token, client_id=str(index), scopes=[]) for index, token in enumerate(tokens)]

    async def verify_token(self, token: str) -> AccessToken | None:
        matches = [known for known in self._known if hmac.compare_digest(known.token.encode(), token.encode())]
        return matches[0] if matches else None


def guarded(
    routes: Mapping[str, ASGIApp], hosts: Sequence[str], origins: Sequence[str], tokens: Sequence[str]
) -> ASGIApp:
    local = [f"{scheme}://{url_host(host)}" for scheme in ("http", "https") for host in LOOPBACK_HOSTS]
    security = TransportSecurityMiddleware(
        TransportSecuritySettings(
            allowed_hosts=_on_any_port([url_host(host) for host in hosts]),
            allowed_origins=[*_on_any_port(local), *origins],
        )
    )
    paths = {**routes, "/metrics": _metrics}
    not_found = Response(f"Not found. This server has: {', '.join(paths)}", 404, media_type="text/plain")

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        await paths.get(scope["path"], not_found)(scope, receive, send)

    inner: ASGIApp = route
    if tokens:
        inner = AuthenticationMiddleware(RequireAuthMiddleware(route, []), BearerAuthBackend(Tokens(tokens)))

    async def check(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = await security.validate_request(Request(scope))
        await (refusal or inner)(scope, receive, send)

    return check


def _on_any_port(names: Sequence[str]) -> list[str]:
    return [name + port for name in names for port in ("", ":*")]


async def _metrics(scope: Scope, receive: Receive, send: Send) -> None:
    await Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)(scope, receive, send)


def legacy_sse_routes(server: ReferenceServer) -> dict[str, ASGIApp]:
    transport = SseServerTransport("/messages/")

    async def stream(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "GET":
            await Response(status_code=405, headers={"Allow": "GET"})(scope, receive, send)
            return
        async with transport.connect_sse(scope, receive, send) as (incoming, outgoing):
            await server.sdk.run(incoming, outgoing, server.sdk.create_initialization_options())

    return {"/sse": stream, "/messages/": transport.handle_post_message}
