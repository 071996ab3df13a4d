"""Credentials stay with the server that they were written for, when an option names another than the plan does."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

from loadgen.plan.credentials import in_sections, origin
from loadgen.plan.options import Options
from loadgen.plan.section import listed
from loadgen.plan.target import ADDRESSES, Target
from loadgen.secrets.masking import found_by, secrets_in
from loadgen.secrets.recognition import is_credential_name
from loadgen.secrets.variables import expanded, names_in
from loadgen.text import printable

type Fields = Mapping[str, Any]
"""A plan or its target as it was written, before validation."""


def _filled_in(text: Any) -> str:
    """With the variables that are set here. Any other stays as it is, and so equals no address."""
    return expanded(str(text).strip(), lambda name, default: os.environ.get(name) or default or f"${{{name}}}")


def same_origin(one: Any, other: Any) -> bool:
    return origin(_filled_in(one)) == origin(_filled_in(other))


def same_url(one: Any, other: Any) -> bool:
    return _filled_in(one).rstrip("/") == _filled_in(other).rstrip("/")


def described(target: Fields) -> str:
    """Enough to tell which server is meant, with no secret."""
    if "url" in target:
        return origin(str(target["url"]))
    if "server" in target:
        return f'the server "{printable(str(target["server"]))}"'
    return "a command" if "command" in target else "a server of a host's file"


def is_credential(name: str, value: Any) -> bool:
    """A value that comes from a variable counts, since that is how credentials are meant to be written."""
    return is_credential_name(name) or bool(names_in(str(value)) or secrets_in(str(value)))


def credentials_refusal(plan: Fields, target: Fields, options: Options) -> str | None:
    """Why the plan's credentials forbid the server that the options name. Those that options replace do not."""
    if not _names_another_server(target, options):
        return None
    # Each credential that would reach the new server, with the option that could replace it.
    kept: dict[str, str | None] = dict.fromkeys(_in_calls(plan, options))
    if not options.stdio:
        kept |= _in_requests(target, options)
    if not options.url:
        replaced = _words_and_env(options.stdio)[1]
        names = [name for name in _credential_names(target.get("env")) if name not in replaced]
        kept |= {name: options.stdio and f"--mcp-stdio '{name}=${{OTHER}} COMMAND'" for name in names}
    if not kept:
        return None
    new = origin(options.url) if options.url else "another command" if options.stdio else f'"{options.server}"'
    how = f", as in {next(iter(kept.values()))}, or" if all(kept.values()) else ""
    return (
        f"The plan's {listed(list(kept))}, written for {described(target)}, cannot go to {new}. "
        f"Give it its own{how} in a copy of the plan."
    )


def _names_another_server(target: Fields, options: Options) -> bool:
    if not any(key in target for key in ADDRESSES):
        return False
    if options.url:
        return "://" in options.url and not same_origin(target.get("url"), options.url)
    if options.stdio:
        shorter, longer = sorted((_words_and_env(each)[0] for each in (target.get("command"), options.stdio)), key=len)
        # With arguments added or dropped it is the same program, but `npx` or `python` alone is no particular one.
        return shorter != longer and (len(shorter) < 2 or longer[: len(shorter)] != shorter)
    return bool(options.server) and str(target.get("server", options.server)).lower() != str(options.server).lower()


def _words_and_env(command: Any) -> tuple[list[str], dict[str, str]]:
    """Validation reports a command that cannot be read."""
    target = Target.expand_short_form({"command": command}, [])
    words = target["command"] if isinstance(target["command"], list) else []
    return [str(word) for word in words], target.get("env", {})


def _credential_names(pairs: Any) -> list[str]:
    items = pairs.items() if isinstance(pairs, dict) else ()
    return [printable(str(name), 60) for name, value in items if is_credential(str(name), value)]


def _in_requests(target: Fields, options: Options) -> dict[str, str | None]:
    def option_for(header: str) -> str:
        return f"--mcp-header '{header}: {'Bearer ' if header.lower() == 'authorization' else ''}${{OTHER}}'"

    replaced = {header.partition(":")[0].strip().lower() for header in options.headers or ()} | {"host"}
    headers = [name for name in _credential_names(target.get("headers")) if name.lower() not in replaced]
    kept: dict[str, str | None] = {f"{name} header": option_for(name) for name in headers}
    if "authorization" not in replaced:
        kept |= {key: option_for("Authorization") for key in ("tokens", "oauth") if target.get(key)}
    return kept | ({"cert_file": None} if target.get("cert_file") else {})


def _in_calls(plan: Fields, options: Options) -> list[str]:
    """In arguments, URIs and answers."""
    written = json.dumps({**plan, "workload": []} if options.tool else plan)
    # A cell of a data file is as much the plan's own as a literal. A value that a flow saves is the server's.
    for table in plan["data"] if isinstance(plan.get("data"), dict) else ():
        written = re.sub(rf"\{{\{{\s*{re.escape(table)}\.[^{{}}\"]*\}}\}}", "cell", written)
    found = found_by(lambda note: in_sections(json.loads(written), note))
    # What only looks random is masked in reports, but is as likely a record's id, which a copy of the server knows.
    return [f"{each.place or each.name} in a call" for each in found if each.name not in ("key", "url_key")]
