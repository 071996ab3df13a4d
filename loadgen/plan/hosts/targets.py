"""One server of a host's file, as the keys of a plan's target. Hosts have several names for most settings."""

import io
import logging
import re
from pathlib import Path
from typing import Any

lazy from dotenv import dotenv_values

from loadgen.plan.hosts.files import read_text
from loadgen.plan.hosts.servers import COMMAND_KEYS, URL_KEYS, Server, at
from loadgen.plan.hosts.variables import Variables
from loadgen.plan.section import listed
from loadgen.plan.target import OUR_HEADERS, Target, words_of
from loadgen.plan.values import absolute
from loadgen.secrets.variables import REFERENCE, escaped, names_in

_TRANSPORTS = {"": "auto", "http": "auto", "remote": "auto", "streamablehttp": "http", "sse": "sse"}
_LOGINS = ("headersHelper", "oauth", "auth", "authProviderType")


def target_of(server: Server, variables: Variables) -> dict[str, Any]:
    """Raises ValueError for a server that cannot be used."""
    fields = server.fields
    if nested := at(fields, "command"):
        # Zed's earlier form.
        fields = fields | nested | {"command": nested.get("path")}
    kind = re.sub("[-_ ]", "", str(fields.get("type") or fields.get("transportType") or "")).lower()
    command, url = (next(filter(None, map(fields.get, keys)), None) for keys in (COMMAND_KEYS, URL_KEYS))
    env = _env(fields, server.workspace, variables)
    if command and (kind in ("stdio", "local") or not url):
        target = _stdio_target(fields, command, env, server.workspace, variables)
    elif not url:
        raise ValueError('It has neither "command" nor "url". Only the host itself can start its own extensions.')
    elif kind not in _TRANSPORTS:
        raise ValueError('Its "type" must be stdio, http or sse.')
    else:
        transport = "http" if fields.get("httpUrl") else _TRANSPORTS[kind]
        target = {"url": variables(url), "transport": transport, "headers": _headers(fields, variables)}
        if unused := [key for key in _LOGINS if fields.get(key)]:
            message = "The host's %s is not used. Give credentials in the plan's target, or with --mcp-header."
            logging.getLogger(__name__).warning(message, listed(unused))
    start_s = fields.get("startup_timeout_sec")
    if isinstance(start_s, int | float) and start_s > Target.model_fields["open_timeout"].default:
        target["open_timeout"] = start_s
    return target


def _mapping(fields: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        if not isinstance(fields.get(key) or {}, dict):
            raise ValueError(f'"{key}" must be an object of names and values.')
    return {name: value for key in keys for name, value in at(fields, key).items() if value is not None}


def _list(fields: dict[str, Any], key: str) -> list[Any]:
    if not isinstance(value := fields.get(key) or [], list):
        raise ValueError(f'"{key}" must be a list.')
    return value


def _reference(name: Any, key: str, *, optional: bool = False) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f'"{key}" takes the name of a variable, not its value.')
    return f"${{{name}:-}}" if optional else f"${{{name}}}"


def _env(fields: dict[str, Any], workspace: Path, variables: Variables) -> dict[str, str]:
    env: dict[str, str] = {}
    if fields.get("envFile"):
        lines = io.StringIO(read_text(Path(absolute(variables(fields["envFile"]), workspace))), newline=None)
        found = dotenv_values(stream=lines, interpolate=False)
        env = {name: escaped(value) for name, value in found.items() if value is not None}
    # Codex passes these on if they are set. goose needs its own, and keeps them in the system's keyring.
    for key in ("env_vars", "env_keys"):
        for each in _list(fields, key):
            name = each.get("name") if isinstance(each, dict) else each
            env[str(name)] = _reference(name, key, optional=key == "env_vars")
    return env | {name: variables(value) for name, value in _mapping(fields, "env", "environment", "envs").items()}


def _headers(fields: dict[str, Any], variables: Variables) -> dict[str, str]:
    written = _mapping(fields, "headers", "http_headers") | _mapping(at(fields, "requestOptions"), "headers")
    own = {name: escaped(str(value)) for name, value in _mapping(fields, "envs").items()}
    # goose fills a header from the server's own variables.
    pairs = [
        (name, REFERENCE.sub(lambda match: own.get(match["name"], match[0]), variables(value)))
        for name, value in written.items()
    ]
    for name, variable in _mapping(fields, "env_http_headers").items():
        pairs.append((name, _reference(variable, "env_http_headers", optional=True)))
    if variable := fields.get("bearer_token_env_var"):
        pairs.append(("Authorization", f"Bearer {_reference(variable, 'bearer_token_env_var')}"))
    return dict({name.lower(): (name, value) for name, value in pairs if not OUR_HEADERS.fullmatch(name)}.values())


def _stdio_target(
    fields: dict[str, Any], command: Any, env: dict[str, str], workspace: Path, variables: Variables
) -> dict[str, Any]:
    first, *args = (command if isinstance(command, list) else [command]) + _list(fields, "args")
    program = variables(first)
    # A variable that is only passed on, as in "TOKEN": "${TOKEN}", is the worker's in the arguments too.
    childs_own = {name for name, value in env.items() if name not in names_in(value)}
    # Cursor takes a whole command line in "command".
    is_line = isinstance(command, str) and not args and " " in program and not (workspace / program[:255]).is_file()
    return {
        "command": words_of(program) if is_line else [program, *(variables(word, childs_own) for word in args)],
        "env": env,
        "cwd": absolute(variables(fields.get("cwd") or "."), workspace),
    }
