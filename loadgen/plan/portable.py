"""The target for a starter plan: with variables for its credentials and relative paths, so that it can be committed."""

import os
import re
from pathlib import Path
from typing import Any

from loadgen.plan.credentials import in_target
from loadgen.plan.model import Target
from loadgen.secrets.masking import AUTH_SCHEME, Secret, secrets_in
from loadgen.secrets.recognition import looks_random
from loadgen.secrets.variables import REFERENCE, TEMPLATE, literal_part

_NO_CREDENTIAL = re.compile(r"true|false|[01]|none|off|\S+\.(pem|key|json)", re.IGNORECASE)


def portable_target(target: Target, plan_folder: Path) -> tuple[dict[str, Any], dict[str, str]]:
    """The target as JSON, and the variables that the user must set, each with the key that it stands for."""
    variables: dict[str, str] = {}

    def reference(name: str, place: str) -> str:
        name = "MCP_" + (re.sub(r"[^A-Z0-9]+", "_", name.upper()).strip("_").removeprefix("MCP_") or "TOKEN")
        name += f"_{len(variables) + 1}" if name in variables else ""
        variables[name] = place
        return f"${{{name}}}"

    def as_variable(secret: Secret) -> str:
        if not (_is_literal_credential(secret) or looks_random(literal_part(secret.value))):
            return secret.value
        if secret.name == "userinfo" and ":" in secret.value:
            return f"{reference('user', secret.place)}:{reference('password', secret.place)}"
        if scheme := AUTH_SCHEME.match(secret.value) if " " in secret.value else None:
            return scheme[0] + reference("token", f"{secret.place}, after {scheme[0].strip()}")
        return reference(secret.name, secret.place)

    written = in_target(target, as_variable).model_dump(mode="json", exclude_defaults=True)
    for key in written.keys() & {"config", "ca_file"}:
        if Path(written[key]).is_relative_to(plan_folder):
            written[key] = os.path.relpath(written[key], plan_folder)
    # A plan's command runs in the plan's folder, and this one was tried from here.
    written.pop("cwd", None)
    if target.is_stdio and plan_folder != Path.cwd():
        written["cwd"] = os.path.relpath(Path.cwd(), plan_folder)
    return written, variables


def _is_literal_credential(secret: Secret) -> bool:
    if not secret.is_credential:
        return any(_is_literal_credential(inner) for inner in secrets_in(secret.value))
    value = secret.value
    if secret.name == "userinfo" and ":" in REFERENCE.sub("", value):
        value = re.sub(r"^(\$\{[^{}]*\}|[^:])*:", "", value)
    if secret.name.lower() == "cookie":
        value = re.sub(r"(^|;)\s*[\w.-]+=", "", value)
    literal = AUTH_SCHEME.sub("", TEMPLATE.sub("", literal_part(value))).strip(" :,;")
    return bool(literal) and not _NO_CREDENTIAL.fullmatch(literal)
