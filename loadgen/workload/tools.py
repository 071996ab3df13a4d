"""What a tool's listing says about whether it is safe to call by default."""

import re

from loadgen.protocol.request import Json
from loadgen.text import printable
from loadgen.workload.values import listing, mapping, name_words

_SECRET_WORDS = {"env", "environ", "printenv", "getenv", "secret", "credential", "password"}
_SAYS_ENVIRONMENT = re.compile(r"\b(?:return|print|list|get|show|dump|read)s?\b[^.]{0,40}environment variable", re.I)
_SAYS_IT_WAITS = re.compile(r"long.?running|sleep|wait|delay|pause|simulat", re.I)
_MILLISECONDS = {"ms", "millis", "milliseconds"}
_WAITS = {"duration", "delay", "sleep", "wait", "seconds", "secs"} | _MILLISECONDS


def task_support(tool: Json | None) -> object:
    return mapping(mapping(tool).get("execution")).get("taskSupport")


def needs_task(tool: Json | None) -> bool:
    return task_support(tool) == "required"


def may_return_secrets(tool: Json) -> bool:
    words = {word.removesuffix("s") for word in name_words(tool.get("name", ""))}
    return bool(words & _SECRET_WORDS or _SAYS_ENVIRONMENT.search(_description(tool)))


def reason_to_avoid(tool: Json) -> str | None:
    """Why a read-only tool should be called only if the user names it."""
    if may_return_secrets(tool):
        return "it may return secrets, such as the server's environment"
    if _SAYS_IT_WAITS.search(f"{tool['name']} {_description(tool)}"):
        schema = mapping(tool.get("inputSchema"))
        for name, node in mapping(schema.get("properties")).items():
            if _wait_s(name, mapping(node), name in listing(schema.get("required"))) >= 1:
                return f'its "{printable(name, 40)}" makes each call wait for seconds, which would swamp the others'
    return None


def _wait_s(name: str, node: Json, required: bool) -> float:
    words = set(name_words(name))
    if node.get("type") not in ("number", "integer") or not words & _WAITS or words & {"max", "timeout"}:
        return 0
    amount = node.get("default", 10 if required else 0)
    in_ms = (words | set(name_words(_description(node)))) & _MILLISECONDS
    return min(amount, 1e9) / (1000 if in_ms else 1) if isinstance(amount, int | float) and amount > 0 else 0


def _description(described: Json) -> str:
    return str(described.get("description", ""))[:1000]
