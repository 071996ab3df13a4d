"""Failures grouped by call, class and message pattern. The counts always add up, and the groups are bounded."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from loadgen.metrics.worker_report import ErrorSample

OTHER_MESSAGES = "(other messages)"
"""The pattern of the failures for which there was no room for a group of their own."""
MAX_PATTERNS_A_CALL = 12
MAX_GROUPS = 100

_PATTERN_CHARS = 200
_VARYING = re.compile(
    r"""
    (?<![\w.@*+-]) (?: [^\W\d]*+ (?:[.+-]++ [^\W\d]*+)*+ [\d@*] [\w@*]*+ (?:[.+-]++ [\w@*]++)*+  # a digit, @ or mask
                     | [^\W\d_]{20,}+ )  # an id of letters alone
    | (?<!\w) (?<!["']:) (?<!["']:\ ) (["'`]) [^\s"'`]++ \1 (?!:)   # a quoted word, but no key or value of an object
    """,
    re.VERBOSE,
)

type Key = tuple[str, str, str]
"""The call's name, the class and the pattern."""


def pattern_of(message: str) -> str:
    """The start of a message, with # for each part that differs from call to call."""
    return _folded(message[: 2 * _PATTERN_CHARS])


@lru_cache(maxsize=256)
def _folded(start: str) -> str:
    return _VARYING.sub("#", start)[:_PATTERN_CHARS]


@dataclass(slots=True)
class _Group:
    example: str
    pattern: str
    count: int = 0


class ErrorGroups:
    """A group lasts while its failures keep coming, so its example is redacted once however many there are."""

    def __init__(self) -> None:
        self._groups: dict[Key, _Group] = {}
        self._patterns: Counter[tuple[str, str]] = Counter()

    def count(self, name: str, kind: str, message: str) -> Key | None:
        """Count a failure. If it is the first of its group, return the key to give to `start_group` instead."""
        key = name, kind, pattern_of(message)
        group = self._groups.get(key)
        if group is None and (self._patterns[name, kind] >= MAX_PATTERNS_A_CALL or len(self._groups) >= MAX_GROUPS):
            key = name, kind, OTHER_MESSAGES
            group = self._groups.get(key)
        if group is None:
            return key
        group.count += 1
        return None

    def start_group(self, key: Key, redacted_message: str) -> None:
        name, kind, pattern = key
        # The key's own pattern was made from text that may hold a secret, so it never leaves here.
        shown = OTHER_MESSAGES if pattern == OTHER_MESSAGES else pattern_of(redacted_message)
        self._groups[key] = _Group(redacted_message, shown, 1)
        self._patterns[name, kind] += 1

    def take(self) -> list[ErrorSample]:
        """The failures since the last time. A group that had none makes room for another."""
        self._groups = {key: group for key, group in self._groups.items() if group.count}
        self._patterns = Counter(key[:2] for key in self._groups)
        samples = []
        for (name, kind, _), group in self._groups.items():
            samples.append(ErrorSample(kind, name, group.example, group.count, group.pattern))
            group.count = 0
        return samples
