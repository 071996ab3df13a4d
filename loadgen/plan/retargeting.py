"""What may happen when an option names another server than the plan does.

Only the command line replaces a plan's target, and credentials stay with the server that they were written for.
"""

import os
from collections.abc import Collection, Mapping
from typing import Any

from loadgen.plan.credentials import is_credential_name, origin, secrets_in
from loadgen.plan.section import listed
from loadgen.plan.target import Target
from loadgen.plan.variables import expanded, names_in
from loadgen.text import printable

type Fields = Mapping[str, Any]
"""A target as it was written, before validation."""


def filled_in(text: Any) -> str:
    """With the variables that are set here. Any other stays as it is, and so equals no address."""
    return expanded(str(text).strip(), lambda name, default: os.environ.get(name) or default or f"${{{name}}}")


def same_origin(one: Any, other: Any) -> bool:
    return origin(filled_in(one)) == origin(filled_in(other))


def same_url(one: Any, other: Any) -> bool:
    return filled_in(one).rstrip("/") == filled_in(other).rstrip("/")


def described(target: Fields) -> str:
    """Enough to tell which server is meant, with no secret."""
    if "url" in target:
        return origin(str(target["url"]))
    return "a command" if "command" in target else "a server of a host's file"


def is_credential(name: str, value: Any) -> bool:
    """A value that comes from a variable counts, since that is how credentials are meant to be written."""
    return is_credential_name(name) or bool(names_in(str(value)) or secrets_in(str(value)))


def stranded_by_url(target: Fields, url: str, new_headers: Collection[str]) -> str | None:
    """Why the target's credentials forbid this URL. Those that `new_headers`, by name, replace do not."""
    if "command" in target or not {"url", "config"} & target.keys():
        return None
    if "://" not in url or ("url" in target and same_origin(target["url"], url)):
        return None
    if not (kept := _http_credentials(target, new_headers)):
        return None
    return (
        f"The plan's {listed(kept)}, written for {described(target)}, cannot go to {origin(url)}. "
        f"{_how_to_replace(target, kept)}"
    )


def stranded_by_server(target: Fields, server: str, new_headers: Collection[str]) -> str | None:
    """The same for another server of the plan's host file."""
    if str(target.get("server", server)).lower() == server.lower():
        return None
    if not (kept := [*_http_credentials(target, new_headers), *_credential_names(target.get("env"))]):
        return None
    return (
        f'The plan\'s {listed(kept)}, written for the server "{printable(str(target["server"]))}", cannot go to '
        f'"{printable(server)}". Give it its own in a copy of the plan.'
    )


def stranded_by_command(target: Fields, command: str) -> str | None:
    """The same for a command. One that only adds arguments to the plan's, or drops some, is the same program."""
    if not {"command", "config"} & target.keys():
        return None
    new_words, new_env = _words_and_env(command)
    words = _words_and_env(target.get("command"))[0]
    shorter, longer = sorted((words, new_words), key=len)
    # Without its arguments, `npx` or `python` is no particular program.
    if words == new_words or (len(shorter) > 1 and longer[: len(shorter)] == shorter):
        return None
    if not (kept := [name for name in _credential_names(target.get("env")) if name not in new_env]):
        return None
    return (
        f"The plan's {listed(kept)}, written for its own command, cannot go to another. "
        f"Give the new one its own, as in --mcp-stdio '{kept[0]}=${{OTHER}} COMMAND', or in a copy of the plan."
    )


def _words_and_env(command: Any) -> tuple[list[str], dict[str, str]]:
    """Validation reports a command that cannot be read."""
    target = Target.spelled_out({"command": command}, [])
    words = target["command"] if isinstance(target["command"], list) else []
    return [str(word) for word in words], target.get("env", {})


def _credential_names(pairs: Any) -> list[str]:
    items = pairs.items() if isinstance(pairs, dict) else ()
    return [printable(str(name), 60) for name, value in items if is_credential(str(name), value)]


def _http_credentials(target: Fields, new_headers: Collection[str]) -> list[str]:
    replaced = {name.lower() for name in new_headers} | {"host"}
    keys = ("cert_file",) if "authorization" in replaced else ("tokens", "oauth", "cert_file")
    headers = [name for name in _credential_names(target.get("headers")) if name.lower() not in replaced]
    return [*(f"{name} header" for name in headers), *(key for key in keys if target.get(key))]


def _how_to_replace(target: Fields, kept: list[str]) -> str:
    if target.get("cert_file"):
        return "Give it its own in a copy of the plan."
    name = kept[0].removesuffix(" header") if kept[0].endswith(" header") else "Authorization"
    value = "Bearer ${OTHER}" if name.lower() == "authorization" else "${OTHER}"
    return f"Give it its own, as in --mcp-header '{name}: {value}', or in a copy of the plan."
