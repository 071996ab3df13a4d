"""Programs from npm, held to loopback and given none of our environment."""

import subprocess
from contextlib import contextmanager

from tests.support.outside import installed
from tests.support.process import url_server
from tests.support.runs import ROOT


def node_command(package):
    script = installed(f"node/node_modules/@modelcontextprotocol/{package}/dist/index.js")
    return [str(installed("node/bin/node")), "-r", str(ROOT / "tests" / "servers" / "loopback.cjs"), str(script)]


@contextmanager
def everything_target(transport):
    """server-everything, as a plan's target."""
    command = node_command("server-everything")
    if transport == "stdio":
        yield {"command": [*command, "stdio"]}
        return
    mode, path = {"http": ("streamableHttp", "/mcp"), "sse": ("sse", "/sse")}[transport]
    with url_server([*command, mode], env={"PRINT_URL_PATH": path}, stderr=subprocess.DEVNULL) as (_, url):
        yield {"url": url}
