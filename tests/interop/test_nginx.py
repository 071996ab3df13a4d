"""nginx ends TLS in front of two replicas of the reference server."""

import socket
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import trustme

from tests.client.cases import CLIENTS, case, kinds, run_cases
from tests.support.outside import installed
from tests.support.reference import reference_server
from tests.transport.plans import check

CONFIG = """
daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    upstream either { server %(first)s; server %(second)s; }
    map $cookie_replica $chosen { %(first)s %(first)s; %(second)s %(second)s; default either; }
    server {
        listen 127.0.0.1:%(port)d ssl;
        ssl_certificate server.pem;
        ssl_certificate_key server.pem;
        proxy_http_version 1.1;
        proxy_buffering off;
        proxy_set_header Host $http_host;
        location = /spread { proxy_pass http://either/mcp; }
        location = /sticky { proxy_pass http://$chosen/mcp; add_header Set-Cookie replica=$upstream_addr; }
    }
}
"""
ECHO = {"tool": "echo_bytes", "args": {"size": 20_000}}


class Gateway:
    def __init__(self, url, ca_file, replicas):
        self._url, self._ca_file, self._replicas = url, ca_file, replicas

    def target(self, path, protocol):
        return {"url": self._url + path, "ca_file": str(self._ca_file), "protocol": protocol}

    def call(self, path, protocol):
        """What became of four sessions of each client, and how many of their calls each replica got."""
        before = self._calls()
        target = self.target(path, protocol)
        found = run_cases({client: case(target | {"client": client}, ECHO, ECHO, sessions=4) for client in CLIENTS})
        return found.values(), [now - then for now, then in zip(self._calls(), before, strict=True)]

    def _calls(self):
        return [replica.stats()["tools"].get("echo_bytes", {}).get("started", 0) for replica in self._replicas]


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    nginx, folder = installed("nginx/usr/sbin/nginx"), tmp_path_factory.mktemp("nginx")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    with ExitStack() as stack:
        replicas = [stack.enter_context(reference_server()) for _ in range(2)]
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.setblocking(False)
        port = listener.getsockname()[1]
        first, second = (urlsplit(replica.url).netloc for replica in replicas)
        (folder / "nginx.conf").write_text(CONFIG % {"first": first, "second": second, "port": port})
        # nginx takes over the sockets named in NGINX, so the port is ours from the start.
        command = [nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        process = subprocess.Popen(command, env={"NGINX": f"{listener.fileno()};"}, pass_fds=[listener.fileno()])
        listener.close()
        stack.enter_context(process)
        stack.callback(process.terminate)
        yield Gateway(f"https://127.0.0.1:{port}", folder / "ca.pem", replicas)


@pytest.mark.parametrize(("path", "protocol"), [("/spread", "auto"), ("/sticky", "2025-11-25")])
def test_stateless_calls_need_no_affinity_and_sessions_keep_theirs(path, protocol, gateway):
    found, calls = gateway.call(path, protocol)
    assert [kinds(each) for each in found] == [["ok"] * 8] * 2
    assert sum(calls) == 16
    assert min(calls) > 0


def test_sessions_without_affinity_are_lost_before_any_load(gateway, tmp_path):
    ended = check(tmp_path, gateway.target("/spread", "2025-11-25"))
    assert ended.code == 2
    assert "session_lost" in ended.text
