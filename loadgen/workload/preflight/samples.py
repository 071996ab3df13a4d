"""What `--mcp-check` shows of a call: short, and without credentials."""

import re
from typing import Any

from msgspec import Struct

from loadgen.protocol.catalog import Catalog
from loadgen.protocol.request import Json, Request
from loadgen.secrets.masking import masked
from loadgen.secrets.recognition import is_credential_name
from loadgen.workload.results.content import text_of
from loadgen.workload.tools import may_return_secrets
from loadgen.workload.values import as_text, short_line

_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{1,60})(\\?"?\s?[:=]\s?)(\\?"[^"]*"?|[^\s,{\[]+)""")


class Sample(Struct):
    method: str
    name: str
    params: str
    result: str


def sample_of(request: Request, result: Json, catalog: Catalog) -> Sample:
    tool = catalog.tool(request.params["name"]) if request.method == "tools/call" else None
    shown = "(not shown: it may hold secrets)" if tool and may_return_secrets(tool) else _masked(text_of(result))
    arguments = as_text(masked(_shortened(request.params.get("arguments", request.params))))
    return Sample(request.method, request.name, short_line(arguments, 200), shown)


def _shortened(value: Any) -> Any:
    """Masking is slow on megabytes. What is kept is still far more than is shown, so no secret shows by half."""
    if isinstance(value, dict):
        return {key: _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value[:100]))
    return value[:1999] if isinstance(value, str) else value


def _masked(text: str) -> str:
    """A result may be any text, so this also hides `password = x` and JSON quoted in JSON, which `masked` does not."""

    def mask(found: re.Match[str]) -> str:
        return f"{found[1]}{found[2]}***" if is_credential_name(found[1]) else found[0]

    return short_line(masked(_ASSIGNMENT.sub(mask, " ".join(text[:4000].split()))), 200)
