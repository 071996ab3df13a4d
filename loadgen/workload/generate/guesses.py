"""Plausible values, from a property's name, format, pattern and description."""

import re
from collections.abc import Callable, Iterator
from random import Random
from uuid import UUID

from loadgen.protocol.request import Json
from loadgen.workload.generate.patterns import text_matching
from loadgen.workload.schema import patterns_of
from loadgen.workload.values import name_words

WORDS = "account alpha budget cloud design export guide invoice market network order plan report search test".split()  # noqa: SIM905
QUERY_NAMES = ("query", "q", "text", "message", "prompt")


def _word(rng: Random) -> str:
    return rng.choice(WORDS)


def _date(rng: Random) -> str:
    return f"2025-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"


def _time(rng: Random) -> str:
    return f"{rng.randrange(24):02}:{rng.randrange(60):02}:00Z"


def _one_of(*choices: str) -> Callable[[Random], str]:
    return lambda rng: rng.choice(choices)


# Hosts and addresses are reserved ones that lead nowhere, so that a tool which fetches them troubles no real host.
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

_ADDRESSES = {"email", "hostname", "ipv4", "ipv6", "uri", "url", "iri", "uri-reference", "iri-reference"}
_TRIES_FOR_PATTERNS = 12

_BY_NAME: dict[str, Callable[[Random], str]] = {
    **_FORMATS,
    **dict.fromkeys(["path", "dir", "directory", "folder", "cwd", "root"], _one_of(".")),
    **dict.fromkeys(QUERY_NAMES, lambda rng: " ".join(rng.sample(WORDS, 2))),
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


def guess_number_range(name: str, node: Json) -> tuple[float, float]:
    """Small, whatever the schema allows: the number may be a size, a count or a time to wait."""
    default = node.get("default")
    if isinstance(default, int | float) and 0 < default < 1e9:
        return default / 2, default
    return _RANGES.get("".join(name_words(name)[-1:]), (1, 10))


def guess_texts(name: str, node: Json, rng: Random, least: int) -> Iterator[str]:
    """The likeliest first. There are several only where a pattern may rule some out."""
    text_format, patterns = str(node.get("format")), patterns_of(node)
    guess = _FORMATS.get(text_format) or _named_in(str(node.get("description"))[:2000])
    text = (guess or _BY_NAME.get("".join(name_words(name)[-1:]), _word))(rng)
    yield text
    if not patterns:
        return
    yield from _other_spellings(text, text_format)
    for _ in range(_TRIES_FOR_PATTERNS):
        parts = [part for pattern in patterns if (part := text_matching(pattern, rng, least)) is not None]
        if not parts:
            return
        # An address made from a pattern could be a real one, which the server might then contact.
        if text_format not in _ADDRESSES:
            yield from dict.fromkeys(
                [*parts, *(between.join(way) for between in (text, "") for way in (parts, parts[::-1]))]
            )
        if "://" in text or text_format not in _ADDRESSES:
            yield text + parts[-1]


def _other_spellings(text: str, text_format: str) -> list[str]:
    """Other ways to write a value of the format, one of which a pattern may insist on."""
    if text_format in ("time", "date-time"):
        return [text[:-1] + fraction + zone for zone in ("Z", "+00:00", "") for fraction in ("", ".000", ".000000")]
    if text_format == "uuid":
        return [text.upper(), *(text[:14] + version + text[15:] for version in "715")]
    return [text.replace("https:", "http:")]


def _named_in(description: str) -> Callable[[Random], str] | None:
    """Values that a description quotes after "e.g." or "one of"."""
    after = re.search(r"(?:e\.g\.|for example|such as|one of)(.*)", description, re.IGNORECASE)
    quoted = re.findall(r"""(?<!\w)["'`]([^"'`]{1,60})["'`]""", after[1]) if after else []
    values = [value for value in quoted if not re.search(r"://|\w\.\w|localhost", value)]
    return _one_of(*values) if values else None
