"""Finding the secrets in a URL, a command, a text or a JSON value.

Each `in_...` function returns its input with `replace(secret)` in place of each secret.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from loadgen.secrets import recognition
from loadgen.secrets.recognition import KNOWN_TOKEN, is_credential_name, is_identifier_name, looks_random
from loadgen.secrets.variables import REFERENCE

MASK = "***"

# The second branch is a password that holds / ? or # unencoded, as database URLs often do.
USERINFO = re.compile(r"(?<=://)(?:[^/?#\s]*|[^/?#:@\s\[]*:(?!(?:\d+|\$\{[^{}]*\})[/?#])\S*)(?=@)")
QUERY_VALUE = re.compile(r"(?<=[?&])(?:(?P<name>[^=&#?\s]*)=)?(?P<value>(?:\$\{[^{}]*\}|[^&#\s])+)")
AUTH_SCHEME = re.compile(r"\b(?:bearer|basic|token|api-?key)(?:\s+|$)", re.IGNORECASE)

_URL = re.compile(r"(?<![\w+.-])[\w+.-]+://(?:\$?\{\{?[^{}]*\}\}?|[^\s\"'<>])*")
_PATH_PART = re.compile(r"\$\{[^{}]*\}|^(?i:file://.*|https?://[^/]*|[^/]*://[^/]*[.:@][^/]*)|(?P<value>[^/${}#;]+)")
_BEARER = re.compile(r"(?i)(?<=\bbearer )(?:(?<=^bearer )[^\s'\"{]+$|(?=[a-z]*[^a-z\s])[\w+/=.~-]{8,})")
_HEADER_ARGUMENT = re.compile(r"(?s)(?P<name>(?:--headers?=)?[\w-]+):(?!//)\s*(?P<value>.+)")
_WHOLE_ARGUMENT = re.compile(r"(?s)(?P<name>[\w.-]+)=(?P<value>.+)")
# Within a longer text: a script for `sh -c`, a connection string, or JSON.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>--?[\w-]+(?= +[^-\s])|[\w.-]+(?==|["']\s*:))(?:=|["']\s*:\s*| +)"""
    r"""(?=(?P<value>"[^"]*"|'[^']*'|(?:\$\{[^{}]*\}|\{\{[^{}]*\}\}|[^\s;&'",}])+))"""
)
# A word that stands alone. Within a path or a file's name, one that looks random is an ordinary identifier.
_LONE_WORD = re.compile(
    r"(?<![\w./+${-])(?:(?P<name>[\w.-]{1,60})(?:=|[\"']?:\s*)[\"']?)?(?P<value>[\w+-]{16,}+={0,2})(?![/}]|\.?\w)",
    re.ASCII,
)
_BASE64 = re.compile(r"(?!.*(?:^|/)[a-z]{3,}(?:/|$))(?=.*[A-Z])[A-Za-z0-9+/]{22,}={0,2}")
_PLACEHOLDER = re.compile(r"\{\{[^{}\"']*\}\}|\{[^{}\"':]*\}|\*\*\*")
# Some of the patterns take quadratic time, so a long text is searched in parts.
_PART = re.compile(r"(?s).{1,2000}(?:\s|\Z)|.{2000}")


@dataclass(frozen=True)
class Secret:
    place: str
    """Where it stands, such as `headers.Cookie`, for messages."""
    name: str
    value: str
    is_credential: bool = True
    """False for a value that is masked only because of where it stands, such as `LOG_LEVEL` in `env`."""


type Replace = Callable[[Secret], str]


def found_by(walk: Callable[..., object], *arguments: Any) -> list[Secret]:
    """The secrets that `walk(*arguments, replace)` would replace. `walk` is one of the `in_...` functions."""
    found: list[Secret] = []

    def note(secret: Secret) -> str:
        found.append(secret)
        return MASK

    walk(*arguments, note)
    return found


def _with_value(match: re.Match[str], value: str) -> str:
    return match.string[match.start() : match.start("value")] + value


def in_url(url: str, place: str, replace: Replace) -> str:
    """A key need not be named like one: some services put theirs in the path."""

    def in_default(match: re.Match[str]) -> str:
        """References do not nest, so one whose default holds a secret is replaced whole."""
        inner = found_by(in_url, match["default"] or "", place)
        if not inner:
            return match[0]
        return replace(Secret(f"{place} (a default)", match["name"], match[0], any(s.is_credential for s in inner)))

    def in_query(match: re.Match[str]) -> str:
        name, value = match["name"] or "", match["value"]
        is_key = is_credential_name(name) or (looks_random(value) and not is_identifier_name(name))
        return _with_value(match, replace(Secret(f"{place} (query {name})".replace(" )", ")"), name, value, is_key)))

    def in_path(match: re.Match[str]) -> str:
        name, equals, _ = match[0].partition("=")
        is_key = match["value"] and (
            looks_random(match[0]) or KNOWN_TOKEN.search(match[0]) or (equals and is_credential_name(name))
        )
        return replace(Secret(f"{place} (path)", "url_key", match[0])) if is_key else match[0]

    url = REFERENCE.sub(in_default, url)
    url = USERINFO.sub(lambda match: replace(Secret(f"{place} (user and password)", "userinfo", match[0])), url)
    start, mark, query = url.partition("?")
    query, hash_mark, fragment = query.partition("#")
    path, fragment = (_PATH_PART.sub(in_path, part) for part in (start, fragment))
    return path + QUERY_VALUE.sub(in_query, mark + query) + hash_mark + fragment


def in_command(words: list[str], place: str, replace: Replace) -> list[str]:
    def in_word(index: int, before: str, word: str) -> str:
        here, option = f"{place}[{index}]", before if re.fullmatch(r"--?[\w-]+", before) else ""
        if is_credential_name(option) and not word.startswith("--"):
            return replace(Secret(here, option.lstrip("-"), word))
        if option in ("-H", "--header") and (header := _HEADER_ARGUMENT.fullmatch(word)):
            name, value = header["name"], header["value"]
            return _with_value(header, replace(Secret(here, name, value, is_credential_name(name))))
        return in_text(word, here, replace, option)

    return [in_word(index, *pair) for index, pair in enumerate(zip(["", *words], words, strict=False))]


def in_text(text: str, place: str, replace: Replace, name: str = "", *, is_argument: bool = False) -> str:
    """`name` is the text's own key or option. In a tool's argument, a plain `key=...` is no credential."""
    is_secret = recognition.is_credential_argument if is_argument else is_credential_name

    def hidden(name: str, value: str) -> str:
        return replace(Secret(place, name.lstrip("-"), value))

    def if_random(match: re.Match[str]) -> str:
        word, own_name = match["value"], match["name"] or name
        is_key = looks_random(word) and not is_identifier_name(own_name)
        return _with_value(match, hidden("key", word)) if is_key else match[0]

    def outside_urls(part: str) -> str:
        part = _BEARER.sub(lambda match: hidden("token", match[0]), part)
        pieces, position = [], 0
        for match in _NAMED_VALUE.finditer(part):
            if match.start() >= position and is_secret(match["name"]):
                quote = int(match["value"][0] in "'\"")
                start, end = match.start("value") + quote, match.end("value") - quote
                pieces += [part[position:start], hidden(match["name"], part[start:end])]
                position = end
        part = KNOWN_TOKEN.sub(lambda match: hidden("token", match[0]), "".join(pieces) + part[position:])
        return _LONE_WORD.sub(if_random, part)

    def in_part(part: re.Match[str]) -> str:
        urls = (in_url(url, place, replace) for url in _URL.findall(part[0]))
        return "".join(outside_urls(between) + next(urls, "") for between in _URL.split(part[0]))

    for pattern in (_WHOLE_ARGUMENT, _HEADER_ARGUMENT):
        if (match := pattern.fullmatch(text)) and is_secret(match["name"]):
            return _with_value(match, hidden(match["name"], match["value"]))
    if _BASE64.fullmatch(text) and looks_random(text) and not is_identifier_name(name):
        return hidden("key", text)
    if "://" in text and REFERENCE.search(text) and not re.search(r"\s", text):
        return outside_urls(in_url(text, place, replace))
    return _PART.sub(in_part, text)


def in_json(value: Any, name: str, replace: Replace, *, is_hidden: bool = False) -> Any:
    """Only credentials are replaced, so that ordinary arguments stay readable. `name` is the value's key."""

    def if_credential(secret: Secret) -> str:
        is_literal = AUTH_SCHEME.sub("", _PLACEHOLDER.sub("", secret.value)).strip(" :")
        return replace(secret) if secret.is_credential and is_literal else secret.value

    is_hidden = is_hidden or recognition.is_credential_argument(name)
    if isinstance(value, dict):
        # As in a list of headers or variables: {"name": "Authorization", "value": "..."}.
        given_name = value.get("name") or value.get("key")
        names = {"value": given_name} if isinstance(given_name, str) else {}
        return {
            key: in_json(item, names.get(key, str(key)), replace, is_hidden=is_hidden) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [in_json(item, name, replace, is_hidden=is_hidden) for item in value]
    if is_hidden and (isinstance(value, str) or (type(value) is int and value > 999)):
        return if_credential(Secret(name, name, str(value)))
    return in_text(value, name, if_credential, name, is_argument=True) if isinstance(value, str) else value


def masked(value: Any, name: str = "") -> Any:
    """A text or any JSON value, with a mask for each credential in it. `name` is the value's key, or its column."""
    return (_masked_short_text if isinstance(value, str) and len(value) < 2000 else in_json)(value, name, _mask)


def _mask(secret: Secret) -> str:
    return MASK


# A Python task's resource URI is masked for its label on every call.
_masked_short_text = lru_cache(maxsize=4096)(in_json)


def masked_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Labels are there to be shown, and are often commits or build ids, so hex and UUIDs stay."""

    def mask(secret: Secret) -> str:
        return secret.value if secret.name == "key" and recognition.is_hex_or_uuid(secret.value) else MASK

    return {name: in_json(value, name, mask) for name, value in labels.items()}


def secrets_in(text: str) -> list[Secret]:
    """The credentials within a longer text, such as the password of a database URL."""
    return [secret for secret in found_by(in_text, text, "") if secret.is_credential]


def holds_credential(uri: str) -> bool:
    """One that is known by its name or its form. A part of the path that only looks random may be an id."""
    found = found_by(in_json, uri, "")
    is_named = any(secret.name not in ("key", "url_key") or "(query" in secret.place for secret in found)
    return is_named or bool(KNOWN_TOKEN.search(uri))
