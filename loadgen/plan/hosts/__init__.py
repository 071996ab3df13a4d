"""The configuration files of MCP hosts, such as Claude Desktop, VS Code and Codex, read as those hosts read them."""

from pathlib import Path
from typing import Any

from loadgen.errors import CannotStart
from loadgen.plan.document import read_bytes
from loadgen.plan.hosts.files import MAX_BYTES, is_host_file, parsed
from loadgen.plan.hosts.servers import chosen, servers_in
from loadgen.plan.hosts.targets import target_of
from loadgen.plan.hosts.variables import Variables
from loadgen.text import printable

__all__ = ["MAX_BYTES", "is_host_file", "read_server"]


def read_server(path: Path, name: str | None, base: Path) -> dict[str, Any]:
    """One server of the file, as the keys of a plan's target. `base` stands for the project that the host has open."""
    config = parsed(read_bytes(path, MAX_BYTES), printable(str(path)))
    servers = servers_in(config, path, base)
    name = chosen(servers, name, printable(str(path)))
    try:
        return target_of(servers[name], Variables(servers[name], config, path))
    except ValueError as error:
        raise CannotStart(f'{printable(str(path))}, server "{printable(name)}": {error}') from None
