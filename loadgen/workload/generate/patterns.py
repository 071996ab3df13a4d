"""Texts that are likely to match a schema's regular expression. The caller checks whether they do."""

import re
import warnings
from collections.abc import Sequence
from random import Random
from typing import Any

lazy from rstr.xeger import Xeger

_MAX_PATTERN = 1000
_WIDEST_RANGE = 64

_TOKEN = re.compile(r"\\[pP]\{[^{}]*\}|\\u[0-9a-fA-F]{4}|\\u\{[0-9a-fA-F]{1,5}\}|\\k<\w+>|\\.|\(\?<(?=\w)|.", re.DOTALL)
_PROPERTIES = {"Lu": "A-Z", "Upp": "A-Z", "N": "0-9", "Z": " ", "P": "_", "S": "+"}
_LOOKAHEAD = re.compile(r"\(\?=(?:\\.|\[(?:\\.|[^\]\\])*+\]|[^()\\\[])*+\)")


class _BoundedRandom(Random):
    """Keeps the repeats of a pattern short, and gives up on one that asks for too many."""

    extra_repeats = 0
    choices_left = 5000

    def randint(self, a: int, b: int) -> int:
        count = super().randint(a, min(b, a + 4 + self.extra_repeats))
        self.choices_left -= count + 1
        if self.choices_left < 0:
            raise ValueError("the pattern asks for too much")
        return count

    def choice(self, seq: Sequence[Any]) -> Any:  # type: ignore[override]
        self.choices_left -= 1
        if all(isinstance(item, str) for item in seq):
            # Sorted, since the library takes some from a set, whose order differs from one process to the next.
            seq = sorted(item for item in seq if item.isalnum()) or sorted(seq)
        return super().choice(seq)


def text_matching(pattern: str, rng: Random, least: int) -> str | None:
    if len(pattern) > _MAX_PATTERN:
        return None
    bounded = _BoundedRandom(rng.random())
    bounded.extra_repeats = min(2 * least, 100)
    try:
        pattern = _for_python(pattern)
        # The library writes out what a lookahead asks for, which meets it but may make the text too long.
        if rng.random() < 0.5:
            pattern = _LOOKAHEAD.sub("", pattern)
        with warnings.catch_warnings(action="ignore"):
            return Xeger(bounded).xeger(pattern)
    except re.error, LookupError, ValueError, OverflowError, RecursionError, TypeError:
        return None


def _for_python(pattern: str) -> str:
    """JSON Schema's dialect is JavaScript's. Wide ranges are narrowed, since the library lists their characters."""
    parts: list[str] = []
    in_class = False
    for token in _TOKEN.findall(pattern):
        if token == "(?<":
            token = "(?P<"
        elif token.startswith("\\k<"):
            token = f"(?P={token[3:-1]})"
        elif token.startswith(("\\p{", "\\P{")):
            members = next((each for name, each in _PROPERTIES.items() if token[3:].startswith(name)), "a-z")
            token = members if in_class else f"[{'^' * (token[1] == 'P')}{members}]"
        elif token.startswith("\\u") and len(token) > 2:
            token = re.escape(chr(int(token[2:].strip("{}"), 16)))
        elif token in "[]":
            in_class = token == "["
        if in_class and parts[-1:] == ["-"] and ord(token[-1]) > 0xFF:
            token = chr(min(ord(token[-1]), max(ord(parts[-2][-1]) + _WIDEST_RANGE, 0xFF)))
        parts.append(token)
    return "".join(parts)
