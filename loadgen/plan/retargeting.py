"""What may happen when an option names another server than the plan does.

Only the command line replaces a plan's target, and credentials stay with the server that they were written for.
"""

import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any

from loadgen.plan.section import listed
from loadgen.plan.target import ADDRESSES, Target
from loadgen.plan.variables import expanded, names_in
from loadgen.secrets.credentials import in_sections, is_credential_name, origin, secrets_in
from loadgen.secrets.masking import found_by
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
    if _same_server(target, server):
        return None
    if not (kept := [*_http_credentials(target, new_headers), *_credential_names(target.get("env"))]):
        return None
    return (
        f'The plan\'s {listed(kept)}, written for the server "{printable(str(target["server"]))}", cannot go to '
        f'"{printable(server)}". Give it its own in a copy of the plan.'
    )


def stranded_by_command(target: Fields, command: str) -> str | None:
    """The same for a command."""
    if not {"command", "config"} & target.keys() or _same_program(target, command):
        return None
    new_env = _words_and_env(command)[1]
    if not (kept := [name for name in _credential_names(target.get("env")) if name not in new_env]):
        return None
    return (
        f"The plan's {listed(kept)}, written for its own command, cannot go to another. "
        f"Give the new one its own, as in --mcp-stdio '{kept[0]}=${{OTHER}} COMMAND', or in a copy of the plan."
    )


def is_another_server(target: Fields, url: str | None, command: str | None, server: str | None) -> bool:
    """Whether the plan names a server, and the options name another."""
    if not any(key in target for key in ADDRESSES):
        return False
    if url:
        return "://" in url and not ("url" in target and same_origin(target["url"], url))
    if command:
        return not _same_program(target, command)
    return server is not None and not _same_server(target, server)


def stranded_in_calls(plan: Fields) -> str | None:
    """Why the plan's arguments, URIs and answers forbid any other server."""
    written = json.dumps(plan)
    # A cell of a data file is as much the plan's own as a literal. A value that a flow saves is the server's.
    for table in plan["data"] if isinstance(plan.get("data"), dict) else ():
        written = re.sub(rf"\{{\{{\s*{re.escape(table)}\.[^{{}}\"]*\}}\}}", "cell", written)
    found = found_by(lambda note: in_sections(json.loads(written), note))
    # What only looks random is masked in reports, but is as likely a record's id, which a copy of the server knows.
    names = [secret.place or secret.name for secret in found if secret.name not in ("key", "url_key")]
    if not names:
        return None
    return (
        f"The plan's calls hold a credential ({printable(listed(list(dict.fromkeys(names))), 200)}), which cannot go "
        "to another server. Give it its own in a copy of the plan, or with --mcp-tool and --mcp-args."
    )


def _same_server(target: Fields, server: str) -> bool:
    return str(target.get("server", server)).lower() == server.lower()


def _same_program(target: Fields, command: str) -> bool:
    """A command that only adds arguments to the plan's, or drops some, is the same program."""
    shorter, longer = sorted((_words_and_env(each)[0] for each in (target.get("command"), command)), key=len)
    # Without its arguments, `npx` or `python` is no particular program.
    return shorter == longer or (len(shorter) > 1 and longer[: len(shorter)] == shorter)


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
