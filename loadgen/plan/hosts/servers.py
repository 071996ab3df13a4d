"""The servers that a host's file lists, and the choice among them."""

from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any

from loadgen.errors import CannotStart
from loadgen.plan.section import listed
from loadgen.text import did_you_mean, printable, some


class Syntax(Enum):
    """How a host writes variables."""

    BRACES = auto()
    """`${NAME}`, `${env:NAME}` and their kin: Claude, Cursor, VS Code, Windsurf, Cline, Continue and most others."""
    SHELL = auto()
    """`$NAME` as well: Gemini CLI and goose."""
    OPENCODE = auto()
    """`{env:NAME}` and `{file:path}`."""
    NONE = auto()
    """Codex and Zed pass values on as they are."""


SERVER_LISTS = {
    ("mcpServers",): Syntax.BRACES,
    ("servers",): Syntax.BRACES,
    ("mcp", "servers"): Syntax.BRACES,
    ("mcp.servers",): Syntax.BRACES,
    ("settings", "mcp", "servers"): Syntax.BRACES,
    ("customizations", "vscode", "mcp", "servers"): Syntax.BRACES,
    ("amp.mcpServers",): Syntax.BRACES,
    ("context_servers",): Syntax.NONE,
    ("mcp_servers",): Syntax.NONE,
    ("mcp",): Syntax.OPENCODE,
    ("extensions",): Syntax.SHELL,
}
COMMAND_KEYS = ("command", "cmd")
URL_KEYS = ("httpUrl", "url", "serverUrl", "uri")

_GEMINI_KEYS = {"httpUrl", "trust", "includeTools", "excludeTools"}
_HOST_FOLDERS = {
    *(".vscode", ".cursor", ".devcontainer", ".gemini", ".qwen", ".zed", ".codex", ".opencode", ".windsurf"),
    *(".roo", ".amp", ".continue", ".kiro"),
}


@dataclass
class Server:
    fields: dict[str, Any]
    syntax: Syntax
    workspace: Path
    """The folder that the host would have open."""
    is_switched_off: bool = False
    """By a list elsewhere in the file."""

    @property
    def is_enabled(self) -> bool:
        return not (self.is_switched_off or self.fields.get("disabled")) and bool(self.fields.get("enabled", True))


def at(config: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else {}


def _has_address(fields: Any) -> bool:
    """False for what only the host can start, such as an extension of Zed's."""
    return isinstance(fields, dict) and any(fields.get(key) for key in (*COMMAND_KEYS, *URL_KEYS))


def is_unwrapped(config: dict[str, Any]) -> bool:
    """Whether the servers stand at the top of the file, as in the `.mcp.json` of a Claude Code plugin."""
    values = [value for key, value in config.items() if key != "$schema"]
    return bool(values) and all(map(_has_address, values))


def _listed_at(config: dict[str, Any], keys: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    found = at(config, *keys[:-1]).get(keys[-1])
    if isinstance(found, list):
        # Continue lists its servers, each with its name.
        found = {str(each.get("name", n)): each for n, each in enumerate(found, 1) if isinstance(each, dict)}
    servers = {name: fields for name, fields in at(found).items() if isinstance(fields, dict)}
    # Other hosts keep settings under the key that holds opencode's servers.
    return {name: fields for name, fields in servers.items() if keys != ("mcp",) or _has_address(fields)}


def _workspace(path: Path, base: Path) -> Path:
    folder = path.absolute().parent
    folder = next((each.parent for each in (folder, folder.parent) if each.name in _HOST_FOLDERS), folder)
    home = Path.home()
    is_user_wide = folder == home or folder.name == "User" or folder.parent in (home / ".config", home / ".codeium")
    return base.resolve() if is_user_wide else folder


def servers_in(config: dict[str, Any], path: Path, base: Path) -> dict[str, Server]:
    workspace = _workspace(path, base)
    servers = {
        name: Server(fields, syntax, workspace)
        for keys, syntax in SERVER_LISTS.items()
        for name, fields in _listed_at(config, keys).items()
    }
    if not any(_has_address(server.fields) for server in servers.values()) and is_unwrapped(config):
        return {name: Server(at(config, name), Syntax.BRACES, workspace) for name in config if name != "$schema"}
    if _is_geminis(config, path):
        allowed, excluded = (at(config, "mcp").get(key) for key in ("allowed", "excluded"))
        for name, server in servers.items():
            server.syntax = Syntax.SHELL
            is_allowed = not isinstance(allowed, list) or name in allowed
            server.is_switched_off = not is_allowed or (isinstance(excluded, list) and name in excluded)
    _add_projects(servers, at(config, "projects"), base.resolve())
    return servers


def _is_geminis(config: dict[str, Any], path: Path) -> bool:
    servers = at(config, "mcpServers")
    is_named_so = path.name == "settings.json" or "gemini" in path.name.lower() or path.parent.name == ".gemini"
    has_own_keys = any(_GEMINI_KEYS & at(servers, name).keys() for name in servers)
    return bool(servers) and (is_named_so or has_own_keys or bool(at(config, "mcp").keys() & {"allowed", "excluded"}))


def _add_projects(servers: dict[str, Server], projects: dict[str, Any], here: Path) -> None:
    """Claude Code keeps each project's servers in the user's file. The project that holds `here` comes first."""
    current = max((project for project in projects if here.is_relative_to(project)), key=len, default="")
    found = [
        (name, fields, project)
        for project in projects
        for name, fields in _listed_at(at(projects, project), ("mcpServers",)).items()
    ]
    names = [name for name, _, _ in found]
    for name, fields, project in found:
        is_plain = project == current or (name not in servers and names.count(name) == 1)
        servers[name if is_plain else f"{name}@{project}"] = Server(fields, Syntax.BRACES, Path(project))
    disabled = at(projects, current).get("disabledMcpServers")
    for name, server in servers.items():
        server.is_switched_off |= isinstance(disabled, list) and name in disabled


def chosen(servers: dict[str, Server], name: str | None, file: str) -> str:
    """A disabled server is used only when it is named."""
    if not servers:
        raise CannotStart(f'{file} lists no servers, under "mcpServers" or any key that another host uses.')
    usable = [known for known, server in servers.items() if _has_address(server.fields)] or list(servers)
    shown = [printable(known, 100) for known in usable]
    choices = listed(shown, "or") if len(shown) <= 40 else f"one of {some(shown, 40)}"
    if name is not None:
        matches = [name] if name in servers else [known for known in servers if known.lower() == name.lower()]
        if len(matches) != 1:
            raise CannotStart(f"{file} has no such server. Choose {choices}.{did_you_mean(name, servers)}")
        return matches[0]
    enabled = [known for known in usable if servers[known].is_enabled]
    if len(enabled) != 1:
        state = "several servers" if enabled else "only disabled servers"
        raise CannotStart(f"{file} lists {state}. Choose {choices} with --mcp-server NAME, or target.server in a plan.")
    return enabled[0]
