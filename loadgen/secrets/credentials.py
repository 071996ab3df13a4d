"""Where a plan holds secrets. Redacting, showing and writing a starter plan all work from these walks."""

import re
from typing import Any

from loadgen.plan.target import Target
from loadgen.plan.variables import REFERENCE, TEMPLATE
from loadgen.secrets.masking import (
    AUTH_SCHEME,
    USERINFO,
    Replace,
    Secret,
    found_by,
    in_command,
    in_json,
    in_text,
    in_url,
)
from loadgen.secrets.recognition import is_credential_name
from loadgen.text import printable

__all__ = ["AUTH_SCHEME", "in_sections", "in_target", "is_credential_name", "origin", "secrets_in", "secrets_of"]

# The keys, at any depth of a plan or a manifest, whose values are sent to the server or expected from it.
_FREE_FORM = {"args", "expect", "resource", "complete", "subscribe", "answers"}


def origin(url: str) -> str:
    """Scheme, host and port, with no credential."""
    scheme, _, rest = USERINFO.sub("", REFERENCE.sub(r"${\g<name>}", url.strip())).partition("://")
    host = re.split("[/?#]", rest.removeprefix("@"))[0].lower()
    default_port = ":443" if scheme.lower() == "https" else ":80"
    return printable(f"{scheme.lower()}://{host.removesuffix(default_port)}" if rest else scheme)


def secrets_of(target: Target) -> list[Secret]:
    return found_by(lambda note: in_target(target, note))


def secrets_in(text: str) -> list[Secret]:
    """The credentials within a longer text, such as the password of a database URL."""
    found = found_by(lambda note: in_text(text, "", note, is_credential_name))
    return [secret for secret in found if secret.is_credential]


def in_target(target: Target, replace: Replace) -> Target:
    changes: dict[str, Any] = {}
    for key in ("url", "proxy", "metrics_url"):
        if url := getattr(target, key):
            changes[key] = in_url(url, key, replace)
    for key in ("headers", "env"):
        changes[key] = {
            name: replace(Secret(f"{key}.{name}", name, value, is_credential_name(name)))
            for name, value in getattr(target, key).items()
        }
    changes["tokens"] = [replace(Secret("tokens", "tokens", token, True)) for token in target.tokens]
    if target.oauth:
        oauth = {}
        for key, value in target.oauth:
            if value and key in ("client_secret", "private_key"):
                oauth[key] = replace(Secret(f"oauth.{key}", key, value, True))
            elif value and key in ("token_url", "issuer", "resource") and not value.startswith("api://"):
                oauth[key] = in_url(value, f"oauth.{key}", replace)
        changes["oauth"] = target.oauth.model_copy(update=oauth)
    if target.command:
        changes["command"] = in_command(target.command, "command", replace)
    return target.model_copy(update=changes)


def in_sections(written: Any, replace: Replace) -> Any:
    """In a plan or manifest as JSON: arguments, URIs, expectations and answers. `in_target` does the rest."""
    if isinstance(written, list):
        return [in_sections(item, replace) for item in written]
    if not isinstance(written, dict):
        return written

    def in_item(key: str, item: Any) -> Any:
        # Preflight stores the arguments that it generated under a template for a key. None is a secret.
        if key == "args" and item and all(map(TEMPLATE.fullmatch, item)):
            return item
        return in_json(item, "", replace) if key in _FREE_FORM else in_sections(item, replace)

    return {key: in_item(key, item) for key, item in written.items()}
