"""The reference server, in a process of its own."""

import json
import os
import ssl
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from tests.support.process import PATIENCE_S, url_server

SERVE_COMMAND = [sys.executable, "-m", "loadgen", "serve"]
STDIO_COMMAND = [*SERVE_COMMAND, "--transport", "stdio"]


@dataclass
class Reference:
    url: str
    ca_file: Path | None
    process: subprocess.Popen
    token: str | None

    def trust(self):
        """An SSL context that trusts this server's CA alone."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
        return context

    def http(self):
        """An httpx client that this server lets in."""
        headers = {"Accept": "application/json, text/event-stream"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token}"
        return httpx.Client(verify=self.trust(), headers=headers, timeout=PATIENCE_S, trust_env=False)

    def stats(self):
        """{pid, running, queued, peak_overlap, tools: {name: {started, finished, cancelled, failed, ...}}}"""
        headers, body = stateless_call("stats")
        with self.http() as client:
            if self.url.endswith("/sse"):
                with client.stream("GET", self.url) as stream:
                    data = (line[6:] for line in stream.iter_lines() if line.startswith("data: "))
                    client.post(httpx.URL(self.url).join(next(data)), json=body).raise_for_status()
                    reply = json.loads(next(data))
            else:
                reply = client.post(self.url, headers=headers, json=body).raise_for_status().json()
        return json.loads(reply["result"]["content"][0]["text"])


def stateless_call(tool, **arguments):
    """The headers and body of a 2026-07-28 tool call."""
    version = "2026-07-28"
    meta = {"io.modelcontextprotocol/protocolVersion": version, "io.modelcontextprotocol/clientCapabilities": {}}
    params = {"name": tool, "arguments": arguments, "_meta": meta}
    headers = {"MCP-Protocol-Version": version, "Mcp-Method": "tools/call", "Mcp-Name": tool}
    return headers, {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}


@contextmanager
def reference_server(*flags, env=None):
    """`loadgen serve` on a free port. `env` adds to its environment, for --token-env."""
    flags = [str(flag) for flag in flags]
    env = {**os.environ, **(env or {})}

    def value_of(flag):
        return flags[flags.index(flag) + 1] if flag in flags else None

    with tempfile.TemporaryDirectory() as folder:
        if "--tls" in flags and not {"--cert", "--ca-out"} & set(flags):
            flags += ["--ca-out", f"{folder}/ca.pem"]
        ca_file, variable = value_of("--ca-out"), value_of("--token-env")
        with url_server([*SERVE_COMMAND, "--port", "0", "--until-stdin-closes", *flags], env=env) as (process, url):
            yield Reference(url, ca_file and Path(ca_file), process, variable and env[variable].split(",")[0])
