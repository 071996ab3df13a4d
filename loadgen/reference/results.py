"""What the reference server's three load tools answer, so that a client can check every reply."""

import hashlib
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

SERVER_NAME = "mcp-loadgen-reference"
FIRST_DIGEST = bytes(32)

# 61 is prime, so a block of any power-of-two size that is lost, doubled or moved shifts the pattern.
_PATTERN = "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"


class IntArgument(NamedTuple):
    """A whole-number argument and its bounds."""

    name: str
    default: int
    minimum: int
    maximum: int

    def read(self, arguments: Mapping[str, Any]) -> int:
        value = arguments.get(self.name, self.default)
        # JSON Schema counts 5.0 as an integer, and true as none.
        if type(value) not in (int, float) or not self.minimum <= value <= self.maximum or value % 1:
            raise ValueError(f"{self.name} must be a whole number from {self.minimum} to {self.maximum}")
        return int(value)

    @property
    def schema(self) -> dict[str, Any]:
        return {"type": "integer", "minimum": self.minimum, "maximum": self.maximum, "default": self.default}


SIZE = IntArgument("size", 1024, 0, 4 * 1024 * 1024)
ITERATIONS = IntArgument("iterations", 1000, 0, 1_000_000)
DELAY_MS = IntArgument("ms", 50, 0, 60_000)


def pattern_text(size: int) -> str:
    return (_PATTERN * (size // len(_PATTERN) + 1))[:size]


def rehash(digest: bytes, iterations: int) -> bytes:
    for _ in range(iterations):
        digest = hashlib.sha256(digest).digest()
    return digest


def delay_text(ms: int) -> str:
    return f"waited {ms} ms"


_TOOLS: dict[str, tuple[IntArgument, Callable[[int], str]]] = {
    "echo_bytes": (SIZE, lru_cache(maxsize=32)(pattern_text)),
    "cpu_work": (ITERATIONS, lru_cache(maxsize=4096)(lambda count: rehash(FIRST_DIGEST, count).hex())),
    "delayed_result": (DELAY_MS, delay_text),
}


def expected_text(tool: str, arguments: Mapping[str, Any]) -> str | None:
    """The text of a reply's first content block; None for another tool, or for arguments that the server refuses."""
    if tool not in _TOOLS:
        return None
    argument, text = _TOOLS[tool]
    try:
        return text(argument.read(arguments)) if arguments.keys() <= {argument.name} else None
    except ValueError:
        return None
