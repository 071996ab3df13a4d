"""A target as a plan that can be checked in would write it."""

import os
import re
from pathlib import Path
from typing import Any

from loadgen.plan.credentials import AUTH_SCHEME, Secret, with_secrets_replaced
from loadgen.plan.model import Target
from loadgen.plan.secrets import is_literal_credential


def portable_target(target: Target, plan_folder: Path) -> tuple[dict[str, Any], list[str]]:
    """With a variable in place of each literal credential, and the names of those variables."""
    variables: list[str] = []

    def as_variable(secret: Secret) -> str:
        if not is_literal_credential(secret):
            return secret.value
        scheme = AUTH_SCHEME.match(secret.value) if " " in secret.value else None
        name = "MCP_" + ("TOKEN" if scheme else re.sub(r"[^A-Z0-9]+", "_", secret.name.upper()).strip("_"))
        variables.append(name + (f"_{len(variables) + 1}" if name in variables else ""))
        return f"{scheme[0] if scheme else ''}${{{variables[-1]}}}"

    written = with_secrets_replaced(target, as_variable).model_dump(mode="json", exclude_defaults=True)
    # A plan's command runs in the plan's folder, and this one was tried from here.
    written.pop("cwd", None)
    if target.is_stdio and plan_folder != Path.cwd():
        written["cwd"] = os.path.relpath(Path.cwd(), plan_folder)
    return written, variables
