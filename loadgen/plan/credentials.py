"""Where a target holds secrets. Sealing, refusing, redacting and showing all work from this one walk."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loadgen.plan.target import Target
from loadgen.plan.variables import REFERENCE
from loadgen.text import printable

# The second branch is a password that holds / ? or # unencoded, as database URLs often do.
USERINFO = re.compile(r"(?<=://)(?:[^/?#\s]*|[^/?#:@\s\[]*:(?!(?:\d+|\$\{[^{}]*\})[/?#])\S*)(?=@)")
QUERY_VALUE = re.compile(r"(?<=[?&])(?:(?P<name>[^=&#?\s]*)=)?(?P<value>(?:\$\{[^{}]*\}|[^&#\s])+)")
AUTH_SCHEME = re.compile(r"\b(?:bearer|basic|token|api-?key)(?:\s+|$)", re.IGNORECASE)
# A key need not be named like one: some services put theirs in the URL's path.
LOOKS_RANDOM = re.compile(r"(?<![\w+=-])(?=[\w+=-]*\d)(?=[\w+=-]*[A-Za-z0-9]{12})[\w+=-]{16,}", re.ASCII)

_PATH_WORD = re.compile(r"\$\{[^{}]*\}|^.*?://[^/]*|(?P<word>[\w+=-]+)", re.ASCII)
_CREDENTIAL_WORD = re.compile(
    r"\w*(token|secret|password|passwd|passphrase|apikey|accesskey|privatekey)"
    r"|key|pass|pwd|pat|auth|authorization|authentication|bearer|cookie|credentials?|jwt|sig|signature|dsn"
)
_ABOUT_A_CREDENTIAL = re.compile(
    r"(no|max|use|enable|disable|require|idempotency|public)_.*|pwd|.*idempotency_key"
    r"|.*_(file|path|dir|url|uri|endpoint|type|mode|method|name|header|env|ttl|limit|enabled|sock|id)"
)
_KNOWN_TOKEN = re.compile(r"\b(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AKIA|eyJ)[\w.-]{16,}")
_BEARER = re.compile(r"(?i)(?<=\bbearer )[^\s'\"]+")
_HEADER_ARGUMENT = re.compile(r"(?s)(?P<name>(?:--headers?=)?[\w-]+):(?!//)\s*(?P<value>.+)")
_WHOLE_ARGUMENT = re.compile(r"(?s)(?P<name>[\w.-]+)=(?P<value>.+)")
# Within a longer word: a script for `sh -c`, a connection string, or JSON.
_NAMED_VALUE = re.compile(
    r"""(?<![\w.-])(?P<name>--?[\w-]+(?= +[^-\s])|[\w.-]+(?==|"\s*:))(?:=|"\s*:\s*| +)"""
    r"""(?=(?P<value>"[^"]*"|'[^']*'|(?:\$\{[^{}]*\}|[^\s;&'",}])+))"""
)


@dataclass(frozen=True)
class Secret:
    place: str
    """Where it stands in the target, fit for a message."""
    name: str
    value: str
    is_credential: bool
    """False for a value that is kept secret only on principle, such as that of `LOG_LEVEL`."""


Replace = Callable[[Secret], str]


def is_credential_name(name: str) -> bool:
    words = re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())
    return any(map(_CREDENTIAL_WORD.fullmatch, words)) and not _ABOUT_A_CREDENTIAL.fullmatch("_".join(words))


def origin(url: str) -> str:
    """Scheme, host and port, with no credential."""
    scheme, _, rest = USERINFO.sub("", REFERENCE.sub(r"${\g<name>}", url.strip())).partition("://")
    host = re.split("[/?#]", rest.removeprefix("@"))[0].lower()
    default_port = ":443" if scheme.lower() == "https" else ":80"
    return printable(f"{scheme.lower()}://{host.removesuffix(default_port)}" if rest else scheme)


def secrets_of(target: Target) -> list[Secret]:
    found: list[Secret] = []

    def note(secret: Secret) -> str:
        found.append(secret)
        return secret.value

    with_secrets_replaced(target, note)
    return found


def secrets_in(text: str) -> list[Secret]:
    """The credentials within a longer text, such as the password of a database URL."""
    return [secret for secret in secrets_of(Target.model_construct(command=[text])) if secret.is_credential]


def with_secrets_replaced(target: Target, replace: Replace) -> Target:
    changes: dict[str, Any] = {}
    for key in ("url", "proxy", "metrics_url"):
        if url := getattr(target, key):
            changes[key] = _in_url(url, key, replace)
    for key in ("headers", "env"):
        changes[key] = {
            name: replace(Secret(f"{key}.{name}", name, value, is_credential_name(name)))
            for name, value in getattr(target, key).items()
        }
    changes["tokens"] = [replace(Secret("tokens", "tokens", token, True)) for token in target.tokens]
    if target.oauth:
        oauth = {}
        for key in ("client_secret", "private_key", "token_url", "issuer"):
            if value := getattr(target.oauth, key):
                secret = Secret(f"oauth.{key}", key, value, True)
                oauth[key] = (
                    _in_url(value, secret.place, replace) if key in ("token_url", "issuer") else replace(secret)
                )
        changes["oauth"] = target.oauth.model_copy(update=oauth)
    if target.command:
        changes["command"] = [
            _in_argument(word, before, f"command[{index}]", replace)
            for index, (before, word) in enumerate(zip(["", *target.command], target.command, strict=False))
        ]
    return target.model_copy(update=changes)


def _with_value(match: re.Match[str], value: str) -> str:
    return match.string[match.start() : match.start("value")] + value


def _in_url(url: str, place: str, replace: Replace) -> str:
    def in_default(match: re.Match[str]) -> str:
        """References do not nest, so one whose default holds a secret is replaced whole."""
        inner = secrets_of(Target.model_construct(url=match["default"]))
        if not inner:
            return match[0]
        return replace(Secret(f"{place} (a default)", match["name"], match[0], any(s.is_credential for s in inner)))

    def in_query(match: re.Match[str]) -> str:
        name = match["name"] or ""
        secret = Secret(f"{place} (query {name})".replace(" )", ")"), name, match["value"], is_credential_name(name))
        return _with_value(match, replace(secret))

    def in_path(match: re.Match[str]) -> str:
        is_key = match["word"] and LOOKS_RANDOM.match(match[0])
        return replace(Secret(f"{place} (path)", "url_key", match[0], True)) if is_key else match[0]

    url = REFERENCE.sub(in_default, url)
    url = USERINFO.sub(lambda match: replace(Secret(f"{place} (user and password)", "userinfo", match[0], True)), url)
    start, mark, query = url.partition("?")
    return _PATH_WORD.sub(in_path, start) + QUERY_VALUE.sub(in_query, mark + query)


def _in_argument(word: str, before: str, place: str, replace: Replace) -> str:
    def hidden(name: str, value: str) -> str:
        return replace(Secret(place, name.lstrip("-"), value, True))

    if re.fullmatch(r"--?[\w-]+", before) and is_credential_name(before) and not word.startswith("--"):
        return hidden(before, word)
    if (match := _WHOLE_ARGUMENT.fullmatch(word)) and is_credential_name(match["name"]):
        return _with_value(match, hidden(match["name"], match["value"]))
    if (match := _HEADER_ARGUMENT.fullmatch(word)) and (
        is_credential_name(match["name"]) or before in ("-H", "--header")
    ):
        secret = Secret(place, match["name"], match["value"], is_credential_name(match["name"]))
        return _with_value(match, replace(secret))
    if "=" not in word.rstrip("=") and not word.startswith("-") and LOOKS_RANDOM.fullmatch(word):
        return hidden("key", word)
    word = _BEARER.sub(lambda match: hidden("token", match[0]), word)
    pieces, position = [], 0
    for match in _NAMED_VALUE.finditer(word):
        if match.start() >= position and is_credential_name(match["name"]):
            quote = int(match["value"][0] in "'\"")
            start, end = match.start("value") + quote, match.end("value") - quote
            pieces += [word[position:start], hidden(match["name"], word[start:end])]
            position = end
    word = "".join(pieces) + word[position:]
    word = _in_url(word, place, replace) if "://" in word else word
    return _KNOWN_TOKEN.sub(lambda match: hidden("token", match[0]), word)
