"""Plausible values, from a property's name, format, pattern and description."""

import re
from collections.abc import Callable, Sequence
from random import Random
from typing import Any
from uuid import UUID

from loadgen.protocol.request import Json

_WORDS = "account alpha budget cloud design export guide invoice market network order plan report search test".split()  # noqa: SIM905


def _word(rng: Random) -> str:
    return rng.choice(_WORDS)


def _date(rng: Random) -> str:
    return f"2025-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def _time(rng: Random) -> str:
    return f"{rng.randrange(24):02}:{rng.randrange(60):02}:00Z"


def _one_of(*choices: str) -> Callable[[Random], str]:
    return lambda rng: rng.choice(choices)


# Hosts and addresses are reserved ones that lead nowhere, so that a tool which fetches them loads nobody else.
_FORMATS: dict[str, Callable[[Random], str]] = {
    "date": _date,
    "time": _time,
    "date-time": lambda rng: f"{_date(rng)}T{_time(rng)}",
    "duration": lambda rng: f"PT{rng.randint(1, 59)}S",
    "email": lambda rng: f"{_word(rng)}@example.invalid",
    "hostname": lambda rng: f"{_word(rng)}.invalid",
    "ipv4": lambda rng: f"192.0.2.{rng.randint(1, 254)}",
    "ipv6": lambda rng: f"2001:db8::{rng.randint(1, 0xFFFF):x}",
    "uri": lambda rng: f"https://example.invalid/{_word(rng)}",
    "uuid": lambda rng: str(UUID(int=rng.getrandbits(128), version=4)),
    "json-pointer": lambda rng: f"/{_word(rng)}",
    "byte": _one_of("dGVzdA==", "bG9hZA=="),
}
_FORMATS |= dict.fromkeys(["url", "iri", "uri-reference", "iri-reference"], _FORMATS["uri"])

_BY_NAME: dict[str, Callable[[Random], str]] = {
    **_FORMATS,
    **dict.fromkeys(["path", "dir", "directory", "folder", "cwd", "root"], _one_of(".")),
    **dict.fromkeys(["query", "q", "text", "message", "prompt"], lambda rng: " ".join(rng.sample(_WORDS, 2))),
    **dict.fromkeys(["timezone", "tz", "zone"], _one_of("UTC", "Europe/London", "America/New_York", "Asia/Tokyo")),
    **dict.fromkeys(["city", "location"], _one_of("London", "New York", "Tokyo", "Paris")),
    **dict.fromkeys(["language", "lang", "locale"], _one_of("en", "de", "fr")),
    **dict.fromkeys(["host", "domain"], _FORMATS["hostname"]),
    "id": lambda rng: str(rng.randint(1, 10)),
    "ip": _FORMATS["ipv4"],
    "timestamp": _FORMATS["date-time"],
    "glob": _one_of("*.md", "*.txt", "*.json"),
    "country": _one_of("US", "GB", "DE", "JP"),
    "currency": _one_of("USD", "EUR", "GBP"),
    "sql": _one_of("SELECT 1"),
}

_RANGES = {"offset": (0, 0), "skip": (0, 0), "page": (1, 1), "year": (2020, 2025), "depth": (1, 2)}


def words_of(name: str) -> list[str]:
    """`maxResults`, `max_results` and `max-results` are the same two words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])", name)]


def guess_number_range(name: str, node: Json) -> tuple[float, float]:
    """Small, whatever the schema allows: the number may be a size, a count or a time to wait."""
    default = node.get("default")
    if isinstance(default, int | float) and 0 < default < 1e9:
        return default / 2, default
    return _RANGES.get("".join(words_of(name)[-1:]), (1, 10))


def guess_text(name: str, node: Json, rng: Random, least: int, most: int) -> str:
    guess = _FORMATS.get(str(node.get("format"))) or _named_in(str(node.get("description"))[:2000])
    text = (guess or _BY_NAME.get("".join(words_of(name)[-1:]), _word))(rng)
    pattern = node.get("pattern")
    if not isinstance(pattern, str) or str(node.get("format")) in _FORMATS:
        return text
    for _ in range(8):
        if least <= len(text := _matching(pattern, rng, least) or text) <= most:
            break
    return text


def _named_in(description: str) -> Callable[[Random], str] | None:
    """Values that a description quotes after "e.g." or "one of"."""
    after = re.search(r"(?:e\.g\.|for example|such as|one of)(.*)", description, re.IGNORECASE)
    quoted = re.findall(r"""(?<!\w)["'`]([^"'`]{1,60})["'`]""", after[1]) if after else []
    values = [value for value in quoted if not re.search(r"://|\w\.\w|localhost", value)]
    return _one_of(*values) if values else None


class _Frugal(Random):
    """Keeps the repeats of a pattern short, and gives up on one that asks for too many."""

    spare = 0
    choices_left = 5000

    def randint(self, a: int, b: int) -> int:
        self.choices_left -= a + 1
        if self.choices_left < 0:
            raise ValueError("the pattern asks for too much")
        return super().randint(a, min(b, a + 4 + self.spare))

    def choice(self, seq: Sequence[Any]) -> Any:  # type: ignore[override]
        return super().choice([item for item in seq if not isinstance(item, str) or item.isalnum()] or seq)


def _matching(pattern: str, rng: Random, least: int) -> str | None:
    from rstr.xeger import Xeger

    # The library lists every character of a range, and quietly shortens a long repeat.
    if len(pattern) > 500 or re.search(r"[^\x00-\xff]|\\[uU]", pattern):
        return None
    frugal = _Frugal(rng.random())
    frugal.spare = min(2 * least, 100)
    try:
        return Xeger(frugal).xeger(pattern)
    except re.error, LookupError, ValueError, OverflowError, RecursionError, TypeError:
        return None
