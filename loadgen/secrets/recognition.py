"""Knowing a credential by its name or by its looks."""

import re
from functools import lru_cache
from urllib.parse import unquote

KNOWN_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|AIza|eyJ)"
    r"(?=[\w.-]{0,200}[A-Z\d])[\w.-]{15,}[\w-]",
    re.ASCII,
)

_CREDENTIAL_WORD = re.compile(
    r"\w*(token|secrets?|passwords?|passwd|passphrase|passcode|apikeys?|accesskey|privatekey|secretkey)"
    r"|pwd|authorization|authentication|bearer|cookies?|credentials?|jwt|dsn|t?otp|cv[vc]"
)
# As a setting, these name a credential. As a tool's argument they are as often a cache key or a function's signature.
_DOUBTFUL_WORD = re.compile(r"key|pass|pat|auth|sig|signature")
_KIND_OF_KEY = re.compile(
    r"(^|_)(api|access|private|licen[cs]e|auth|app|client|master|admin|service|account|subscription|consumer|shared"
    r"|signing|encryption|session|ssh)_keys?(_|$)|(^|_)auth$"
)
_ABOUT_A_CREDENTIAL = re.compile(
    r"(no|max|use|enable|disable|require|idempotency|public)_.*|pwd|.*idempotency_key"
    r"|.*_(file|path|dir|url|uri|endpoint|type|mode|method|name|header|env|ttl|limit|count|enabled|sock|id)"
)
_IDENTIFIER = re.compile(
    r"(?!.*(secret|session|token|key))(.*_)?"
    r"(ids?|[ug]uids?|sha\d*|hash|digest|checksum|etag|commit|ref|rev|revision|version|cursor|name|path|file)"
)

_HARMLESS = re.compile(
    r".{0,5}|[\d.]{0,7}|warning|verbose|production|development|staging|default|enabled|disabled|localhost"
    r"|127\.0\.0\.1|(application|text)/[\w.+-]+",
    re.IGNORECASE,
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_HEX = re.compile(r"(?=\d*[a-f]|\d{24})[0-9a-f]{16,}", re.IGNORECASE)
_KEY_CHARACTERS = re.compile(r"[\w+/=-]{16,}", re.ASCII)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[+/]")
_PRONOUNCEABLE = re.compile(r"(?i)(?=.*[aeiouy])(?!.*([^aeiouy]{5}|q[^ul]|[jz][^aeiouyz]|[^aeiouynbd][jxz]))[a-z]{3,}")
_ABBREVIATIONS = {"http", "https", "json", "html", "api", "url", "mcp", "sql", "xml", "id", "by", "to", "of"}
_MOST_JUDGED = 256


def _snake_case(name: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name[-200:]).lower()))


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    """For a setting: a header, a variable, an option or a URL's parameter."""
    name = _snake_case(name)
    is_doubtful = any(map(_DOUBTFUL_WORD.fullmatch, name.split("_")))
    return is_credential_argument(name) or (is_doubtful and not _ABOUT_A_CREDENTIAL.fullmatch(name))


@lru_cache(maxsize=4096)
def is_credential_argument(name: str) -> bool:
    """For a field of a tool's arguments or result, where `key` and `sort_key` are ordinary."""
    name = _snake_case(name)
    is_named_so = any(map(_CREDENTIAL_WORD.fullmatch, name.split("_"))) or _KIND_OF_KEY.search(name)
    return bool(is_named_so) and not _ABOUT_A_CREDENTIAL.fullmatch(name)


@lru_cache(maxsize=4096)
def is_identifier_name(name: str) -> bool:
    """Such as `order_id` or `commit`, whose value looks random and is no secret."""
    return bool(_IDENTIFIER.fullmatch(_snake_case(name)))


def is_harmless(value: str) -> bool:
    """A plain setting, which would be masked in many a message that has nothing to do with it."""
    return bool(_HARMLESS.fullmatch(value))


def is_hex_or_uuid(word: str) -> bool:
    return bool(_HEX.fullmatch(word) or _UUID.fullmatch(word))


def looks_random(text: str) -> bool:
    """Whether the text holds a generated key: hex, a UUID, or a run of 16 characters that does not read as words."""
    words = _KEY_CHARACTERS.findall(unquote(text[:_MOST_JUDGED]))
    return any(_UUID.search(word) or _HEX.search(word) or _is_gibberish(word.rstrip("=")) for word in words)


def _is_gibberish(word: str) -> bool:
    """Split at changes of case and at digits, a name falls into words, and a key into short fragments.

    The weights were fitted on package names and identifiers against keys from `secrets.token_urlsafe`.
    """
    is_mixed_case = word not in (word.lower(), word.upper())
    if not is_mixed_case and not re.search(r"\d|[A-Za-z]{32}", word):
        return False
    score = 0.0
    for part in re.split(r"[-_=]", word):
        pieces = _PIECE.findall(part)
        # Short parts such as v2 and k8s are usual in a name that is all in lower case.
        if (len(part) > 4 and not part.isdigit()) or (len(pieces) > 1 and word != word.lower()):
            score += sum(_fragment_score(piece, is_mixed_case) for piece in pieces)
    return score >= (1.0 if is_mixed_case else 1.5) + len(word) / 10


def _fragment_score(piece: str, is_mixed_case: bool) -> float:
    if piece.isdigit():
        return 0.7 if len(piece) < 4 else 0.25
    if piece.lower() in _ABBREVIATIONS:
        return 0.2
    if not _PRONOUNCEABLE.fullmatch(piece) or (is_mixed_case and piece.isupper()):
        return max(1.0, 0.4 * len(piece))
    return 0.4 if len(piece) == 3 else 0.0
