"""Servers built from real frameworks, a real database and a real limiter. Each yields its URL, and ends afterwards."""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from tests.support.outside import TOOLS
from tests.support.process import url_server, wait_for

SERVERS = Path(__file__).parent / "servers"
NODE = TOOLS / "node"
LOW_PRIORITY = ["/usr/bin/nice", "-n", "10"]
"""A server that fills a core must not keep the generators on its machine waiting."""
PG_DRIVER = "pg@8.23.1"
NGINX_CONFIG = """
daemon off;
pid nginx.pid;
events { worker_connections 4096; }
http {
    access_log off;
    error_log stderr crit;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    limit_req_zone $binary_remote_addr zone=calls:1m rate=%(per_s)dr/s;
    upstream mcp { server %(upstream)s; keepalive 64; }
    server {
        listen 127.0.0.1:%(port)d;
        location / {
            limit_req zone=calls %(burst)s;
            proxy_http_version 1.1;
            proxy_buffering off;
            proxy_set_header Connection "";
            proxy_set_header Host $http_host;
            proxy_pass http://mcp;
        }
    }
}
"""


@contextmanager
def python_server(framework: str) -> Iterator[str]:
    python = sys.executable if framework == "sdk" else TOOLS / "fastmcp/bin/python"
    with url_server([*LOW_PRIORITY, python, SERVERS / "python_rows.py", framework]) as (_, url):
        yield url


@contextmanager
def typescript_server(*arguments: Path, modules: Path | None = None) -> Iterator[str]:
    paths = os.pathsep.join(str(folder / "node_modules") for folder in (NODE, modules) if folder)
    command = [*LOW_PRIORITY, NODE / "bin/node", SERVERS / "typescript_rows.cjs", *arguments]
    with url_server(command, env={"NODE_PATH": paths}) as (_, url):
        yield url


@contextmanager
def database_server() -> Iterator[str]:
    """It needs `initdb` and `postgres` on the PATH. They refuse to run as root."""
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        folder, data = Path(name), Path(name, "data")
        install = ["npm", "install", "--prefix", name, "--no-save", "--ignore-scripts", "--no-audit", PG_DRIVER]
        subprocess.run(install, check=True, capture_output=True)
        if user:
            shutil.chown(folder, user)
        initdb = ["initdb", "--username=benchmark", "--auth=trust", "--no-sync", str(data)]
        subprocess.run(initdb, check=True, capture_output=True, user=user, cwd=folder)
        command = ["postgres", "-D", str(data), "-k", name, "-h", ""]
        with _running(subprocess.Popen(command, stderr=subprocess.DEVNULL, user=user, cwd=folder)):
            wait_for(lambda: (data / "postmaster.pid").exists() and "ready" in (data / "postmaster.pid").read_text())
            with typescript_server(folder, modules=folder) as url:
                yield url


@contextmanager
def nginx_server(per_s: int, burst: str) -> Iterator[str]:
    """nginx's `limit_req` in front of the TypeScript SDK."""
    with tempfile.TemporaryDirectory() as name, typescript_server() as upstream:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.setblocking(False)
            port, descriptor = listener.getsockname()[1], listener.fileno()
            settings = {"per_s": per_s, "burst": burst, "upstream": urlsplit(upstream).netloc, "port": port}
            Path(name, "nginx.conf").write_text(NGINX_CONFIG % settings)
            # nginx takes over the sockets named in NGINX, so the port is ours from the start.
            command = [str(TOOLS / "nginx/usr/sbin/nginx"), "-p", name, "-c", "nginx.conf", "-e", "stderr"]
            nginx = subprocess.Popen(command, env={"NGINX": f"{descriptor};"}, pass_fds=[descriptor])
        with _running(nginx):
            yield f"http://127.0.0.1:{port}/mcp"


@contextmanager
def _running(process: subprocess.Popen[bytes]) -> Iterator[None]:
    with process:
        try:
            yield
        finally:
            process.terminate()
