"""What stands around a deployed server, as gates for the scripted one: a proxy and an OAuth issuer."""

import base64
import select
import socket
import time
import uuid
from urllib.parse import parse_qsl, unquote, urlsplit

import jwt


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def proxy(to_port, login=None):
    """Whatever host is asked for, it leads to that port on loopback."""

    def gate(ask):
        if login and ask.headers["Proxy-Authorization"] != basic(login):
            given = base64.b64decode(ask.headers.get("Proxy-Authorization", "").removeprefix("Basic "))
            return ask.reply(b"no such login: " + given, 407, {})
        with socket.create_connection(("127.0.0.1", to_port)) as upstream:
            if ask.command == "CONNECT":
                ask.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                headers = "".join(f"{name}: {value}\r\n" for name, value in ask.headers.items())
                upstream.sendall(f"{ask.requestline}\r\n{headers}\r\n".encode() + ask.seen.body)
            other = {upstream: ask.connection, ask.connection: upstream}
            while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
                other[source].sendall(data)
        ask.hang_up()
        return True

    return gate


class Issuer:
    """`gate` is the authorization server, and `guard` protects an MCP server with its tokens."""

    def __init__(self, *, secret=None, public_key=None, lifetime_s=3600, methods=None):
        self.secret, self.public_key, self.lifetime_s, self.methods = secret, public_key, lifetime_s, methods
        self.url = self.token_url = None
        self.expiries_s = {}
        self.forms = []
        self.busy = self.most_at_once = 0

    def gate(self, ask):
        if ask.path == "/.well-known/oauth-authorization-server":
            metadata = {"issuer": self.url, "token_endpoint": self.token_url or f"{self.url}/token"}
            return ask.reply(metadata | {"token_endpoint_auth_methods_supported": self.methods})
        form = dict(parse_qsl(ask.seen.body.decode()))
        if ask.path != "/token" or not self._knows(ask, form):
            return ask.reply({"error": "invalid_client", "got": [form, ask.headers["Authorization"]]}, 401)
        self.busy += 1
        self.most_at_once = max(self.most_at_once, self.busy)
        time.sleep(0.05)
        self.busy -= 1
        token = f"issued-{uuid.uuid4().hex}"
        self.expiries_s[token] = time.monotonic() + self.lifetime_s
        self.forms.append(form)
        return ask.reply({"access_token": token, "token_type": "Bearer", "expires_in": self.lifetime_s})

    def _knows(self, ask, form):
        if self.public_key:
            claims = jwt.decode(form["client_assertion"], jwt.Key.load(self.public_key, "ES256"), audience=self.url)
            return claims["iss"] == claims["sub"] == "client"
        if self.methods == ["client_secret_basic"]:
            login = base64.b64decode(ask.headers.get("Authorization", "").removeprefix("Basic ")).decode()
            return unquote(login) == f"client:{self.secret}"
        return (form.get("client_id"), form.get("client_secret")) == ("client", self.secret)

    def guard(self, ask):
        origin = f"http://{ask.headers['Host']}"
        if urlsplit(ask.path).path == "/metadata":
            return ask.reply({"resource": f"{origin}/mcp", "authorization_servers": [self.url]})
        if ask.headers.get("Authorization", "").removeprefix("Bearer ") not in self.expiries_s:
            challenge = f'Bearer resource_metadata="{origin}/metadata", scope="load"'
            return ask.reply(status=401, headers={"WWW-Authenticate": challenge})
        return False
