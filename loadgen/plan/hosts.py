"""The configuration files of Claude Desktop, Claude Code, Cursor and VS Code, read as those hosts read them."""

import io
import logging
import re
from pathlib import Path
from typing import Any

from loadgen.errors import CannotStart
from loadgen.plan.document import read_bytes
from loadgen.plan.section import listed
from loadgen.plan.target import OUR_HEADERS, words_of
from loadgen.plan.values import absolute, text
from loadgen.plan.variables import REFERENCE, escaped
from loadgen.text import did_you_mean, printable

# Claude Code keeps its history in the same file as its servers.
MAX_BYTES = 64 << 20

_SERVER_LISTS = (
    ("mcpServers",),
    ("servers",),
    ("mcp", "servers"),
    ("mcp.servers",),
    ("settings", "mcp", "servers"),
    ("customizations", "vscode", "mcp", "servers"),
)
_TRANSPORTS = {"": "auto", "http": "auto", "streamablehttp": "http", "sse": "sse"}
_HOST_VARIABLE = re.compile(r"\$\{([^{}]*)\}")


def is_host_file(content: bytes) -> bool:
    if not re.match(rb"(\xef\xbb\xbf)?\s*[{/]", content):
        return False
    try:
        config = _parsed(content, Path())
    except CannotStart:
        return bool(re.search(rb'"(mcpServers|servers)"\s*:', content))
    return "projects" in config or any(keys[0] in config for keys in _SERVER_LISTS)


def read_server(path: Path, name: str | None, base: Path) -> dict[str, Any]:
    """One server of the file, as the keys of a plan's target. `base` decides among Claude Code's projects."""
    config = _parsed(read_bytes(path, MAX_BYTES), path)
    servers = _servers(config, path, base)
    name = _chosen(servers, name, path)
    server, workspace = servers[name]
    try:
        return _target(server, _Variables(workspace, _inputs(config)))
    except ValueError as error:
        raise CannotStart(f'{printable(str(path))}, server "{printable(name)}": {error}') from None


def _parsed(content: bytes, path: Path) -> dict[str, Any]:
    import pyjson5

    try:
        source = content.decode("utf-8-sig")
        config = pyjson5.decode(source, maxdepth=200)
    except UnicodeDecodeError:
        raise CannotStart(f"{printable(str(path))} is not plain text. Save it as UTF-8.") from None
    except pyjson5.Json5DecoderException as error:
        # The library's message quotes the file, which holds credentials.
        near = re.search(r"near (\d+)", error.message or "")
        line = ":" + str(source.count("\n", 0, int(near[1])) + 1) if near else ""
        raise CannotStart(f"{printable(str(path))}{line} is not valid JSON. Check commas, quotes and braces.") from None
    return config if isinstance(config, dict) else {}


def _at(config: Any, *keys: str) -> dict[str, Any]:
    for key in keys:
        config = config.get(key) if isinstance(config, dict) else None
    return config if isinstance(config, dict) else {}


def _servers(config: dict[str, Any], path: Path, base: Path) -> dict[str, tuple[dict[str, Any], Path]]:
    """Each server by name, with the folder that its host would have open."""
    folder, here = path.absolute().parent, base.resolve()
    if folder.name in (".vscode", ".cursor", ".devcontainer"):
        folder = folder.parent
    if folder == Path.home() or folder.name == "User":
        # A file for all of a user's projects: the plan's folder stands for the one that is open.
        folder = here
    servers = {
        name: (server, folder)
        for keys in _SERVER_LISTS
        for name, server in _at(config, *keys).items()
        if isinstance(server, dict)
    }
    projects = {project: _at(config, "projects", project) for project in _at(config, "projects")}
    current = max((project for project in projects if here.is_relative_to(project)), key=len, default=None)
    elsewhere = [
        (name, server, project)
        for project in projects
        for name, server in _at(projects[project], "mcpServers").items()
        if isinstance(server, dict)
    ]
    names = [name for name, _, _ in elsewhere]
    for name, server, project in elsewhere:
        is_plain = project == current or (name not in servers and names.count(name) == 1)
        servers[name if is_plain else f"{name}@{project}"] = (server, Path(project))
    disabled = projects[current].get("disabledMcpServers") if current else None
    for name in disabled if isinstance(disabled, list) else ():
        if isinstance(name, str) and name in servers:
            servers[name][0]["disabled"] = True
    return servers


def _chosen(servers: dict[str, tuple[dict[str, Any], Path]], name: str | None, path: Path) -> str:
    """A disabled server is used only when it is named."""
    file = printable(str(path))
    if not servers:
        raise CannotStart(f'{file} lists no servers under "mcpServers" or "servers".')
    choices = listed([printable(known, 100) for known in servers], "or")
    if name is not None:
        matches = [name] if name in servers else [known for known in servers if known.lower() == name.lower()]
        if len(matches) != 1:
            raise CannotStart(f"{file} has no such server. Choose {choices}.{did_you_mean(name, servers)}")
        return matches[0]
    enabled = [
        known for known, (server, _) in servers.items() if not server.get("disabled") and server.get("enabled", True)
    ]
    if len(enabled) != 1:
        example = f'target: {{config: "{file}", server: "{printable((enabled or list(servers))[0])}"}}'
        state = "several servers" if enabled else "only disabled servers"
        raise CannotStart(f"{file} lists {state}. Choose {choices} in a plan, as in {example}")
    return enabled[0]


def _inputs(config: dict[str, Any]) -> dict[str, str]:
    """The defaults of VS Code's prompts."""
    prompts = config.get("inputs") or _at(config, "mcp").get("inputs")
    return {
        str(prompt.get("id")): str(prompt["default"])
        for prompt in (prompts if isinstance(prompts, list) else ())
        if isinstance(prompt, dict) and prompt.get("default")
    }


class _Variables:
    """Turns a host's variables into their values, or into our `${NAME}` where a worker must supply them."""

    def __init__(self, workspace: Path, input_defaults: dict[str, str]) -> None:
        self.workspace = workspace
        self._input_defaults = input_defaults
        self._known = {
            **dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd", "CLAUDE_PROJECT_DIR"), str(workspace)),
            **dict.fromkeys(("pathSeparator", "/"), "/"),
            "workspaceFolderBasename": workspace.name,
            "userHome": str(Path.home()),
        }

    def __call__(self, value: Any) -> str:
        return _HOST_VARIABLE.sub(self._translated, text(value))

    def _translated(self, match: re.Match[str]) -> str:
        scope, _, rest = match[1].partition(":")
        if scope in self._known:
            return escaped(self._known[scope])
        if scope == "input":
            default = self._input_defaults.get(rest)
            name = "INPUT_" + re.sub(r"[^A-Z0-9]", "_", rest.upper())
            return f"${{{name}:-{default}}}" if default and not re.search("[{}]", default) else f"${{{name}}}"
        if scope in ("command", "config"):
            raise ValueError(f"Only the editor can fill in ${{{scope}:...}}. Write ${{env:NAME}} in its place.")
        if REFERENCE.fullmatch(match[0]):
            return f"${{{rest}}}" if scope == "env" and rest else match[0]
        return escaped(match[0])

    def mapping(self, server: dict[str, Any], key: str) -> dict[str, str]:
        if not isinstance(server.get(key) or {}, dict):
            raise ValueError(f'"{key}" must be an object of names and values.')
        return {name: self(value) for name, value in _at(server, key).items() if value is not None}


def _target(server: dict[str, Any], variables: _Variables) -> dict[str, Any]:
    kind = re.sub("[-_ ]", "", str(server.get("type") or "")).lower()
    url = server.get("url") or server.get("serverUrl")
    if server.get("command") and (kind in ("stdio", "local") or not url):
        return _stdio_target(server, variables)
    if not url:
        raise ValueError('It has neither "command" nor "url".')
    if kind not in _TRANSPORTS:
        raise ValueError('Its "type" must be stdio, http or sse.')
    if unused := [key for key in ("headersHelper", "oauth", "auth") if server.get(key)]:
        message = "The host's %s is not used. Give credentials in the plan's target, or with --mcp-header."
        logging.getLogger(__name__).warning(message, listed(unused))
    headers = {
        name: value for name, value in variables.mapping(server, "headers").items() if not OUR_HEADERS.fullmatch(name)
    }
    return {"url": variables(url), "transport": _TRANSPORTS[kind], "headers": headers}


def _stdio_target(server: dict[str, Any], variables: _Variables) -> dict[str, Any]:
    program, args = variables(server["command"]), server.get("args") or []
    if not isinstance(args, list):
        raise ValueError('"args" must be a list.')
    # Cursor takes a whole command line in "command".
    is_line = not args and " " in program and not (variables.workspace / program[:255]).is_file()
    env = variables.mapping(server, "env")
    if server.get("envFile"):
        env = _env_file(Path(absolute(variables(server["envFile"]), variables.workspace))) | env
    return {
        "command": words_of(program) if is_line else [program, *map(variables, args)],
        "env": env,
        "cwd": absolute(variables(server.get("cwd") or "."), variables.workspace),
    }


def _env_file(path: Path) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        lines = io.StringIO(read_bytes(path).decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError:
        raise ValueError('Its "envFile" is not plain text. Save it as UTF-8.') from None
    found = dotenv_values(stream=lines, interpolate=False)
    return {name: escaped(value) for name, value in found.items() if value is not None}
