"""Taking secrets out of text that we did not write, such as a server's error that echoes a token."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus

from loadgen.secrets.masking import AUTH_SCHEME, MASK, found_by, in_json
from loadgen.secrets.recognition import KNOWN_TOKEN, is_credential_argument, is_harmless
from loadgen.secrets.variables import TEMPLATE
from loadgen.text import printable

MAX_ADDED = 20_000

_MOST_ARGUMENTS = 100
_LONGEST_ARGUMENT = 4000
# A server may quote a secret of its own: a token of a well-known form, or the password in a URL.
_EVIDENT = re.compile(rf"{KNOWN_TOKEN.pattern}|(?P<user>://[^/?#:@\s]{{0,200}}:)[^/@\s${{]{{1,200}}(?=@)", re.ASCII)
# As JSON, Python or a query writes it. Prose such as "token: expired" is left alone.
_NAMED = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{3,60})(?:(?P<quoted>(?:=|\\?["']: ?)\\?["'])|=)"""
    r"""(?P<value>[^\s"'\\&;,?${}\[]{4,500}+)(?(quoted)(?=\\?["']))"""
)
_SHORTEST = 4
_SHORTEST_WITHIN_A_WORD = 8
_NEVER_SECRET = re.compile(r"true|false|null|none|bearer|basic", re.IGNORECASE)


class _SecretIndex:
    """Secrets in each of their encodings, by how they start, so that a search does not slow with a pool of tokens."""

    def __init__(self) -> None:
        self.secrets: set[str] = set()
        self._encodings: set[str] = set()
        self._lengths: dict[str, set[int]] = {}

    def add(self, secret: str) -> None:
        for encoding in () if secret in self.secrets else _encodings(secret):
            self._encodings.add(encoding)
            self._lengths.setdefault(encoding[:_SHORTEST], set()).add(len(encoding))
        self.secrets.add(secret)

    def spans_in(self, text: str) -> Iterator[tuple[int, int]]:
        for start in range(len(text) if self._lengths else 0):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                if text[start : start + length] in self._encodings and _stands_out(text, start, start + length):
                    yield start, start + length


class Redactor:
    """Call it on a text before cutting the text short: half a secret is not recognised."""

    def __init__(self) -> None:
        self._kept, self._older, self._newer = _SecretIndex(), _SecretIndex(), _SecretIndex()
        self._filled_with_secrets: dict[str, set[str]] = {}
        """Arguments that a template such as `{{ users.password }}` goes into, with the literal text around it."""

    def keep(self, secrets: Iterable[str]) -> None:
        """Remember a plan's secrets for the whole run."""
        for secret in secrets:
            self._kept.add(secret)

    def add(self, secret: str) -> None:
        """Remember a token or cookie that turned up at run time, until at least MAX_ADDED others have."""
        self._newer.add(secret)
        if len(self._newer.secrets) >= MAX_ADDED:
            self._older, self._newer = self._newer, _SecretIndex()

    def note_templates(self, workload: Any) -> None:
        """Tell `add_arguments` which arguments of a workload, given as JSON, are filled with credentials."""
        for key, text in _leaves(workload, ""):
            if any(map(is_credential_argument, TEMPLATE.findall(text))):
                literals = self._filled_with_secrets.setdefault("uri" if key == "resource" else key, set())
                literals.update(filter(None, TEMPLATE.split(text)))

    def add_arguments(self, params: Any) -> None:
        """Remember the credentials in one request, which may come from a data file, a saved value or Python code."""
        for name, value in islice(_leaves(params, ""), _MOST_ARGUMENTS):
            text = value[:_LONGEST_ARGUMENT]
            for secret in found_by(in_json, text, name):
                self.add(secret.value)
            if (literals := self._filled_with_secrets.get(name)) is not None:
                between = "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))
                for piece in re.split(between, text)[:20] if between else [text]:
                    self.add(piece)

    def __call__(self, text: str) -> str:
        pieces, shown_from = [], 0
        spans = (span for index in (self._kept, self._older, self._newer) for span in index.spans_in(text))
        for start, end in sorted(spans):
            if start >= shown_from:
                pieces += [text[shown_from:start], MASK]
            shown_from = max(shown_from, end)
        text = _EVIDENT.sub(lambda match: (match["user"] or "") + MASK, "".join(pieces) + text[shown_from:])
        return _NAMED.sub(_without_value, text)

    def safe(self, text: str, limit: int = 700) -> str:
        """One printable line of at most `limit` characters, without secrets."""
        return printable(self(text[:65536]), limit)


def _without_value(match: re.Match[str]) -> str:
    is_secret = is_credential_argument(match["name"]) and not _NEVER_SECRET.fullmatch(match["value"])
    return match[0].removesuffix(match["value"]) + MASK if is_secret else match[0]


def _leaves(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each text with its key. Within `credentials: {...}`, all has that name."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, name if is_credential_argument(name) else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, name)
    elif isinstance(value, str | int) and not isinstance(value, bool):
        yield name, str(value)


def _stands_out(text: str, start: int, end: int) -> bool:
    """A short secret counts only as a whole word, or `test` would eat into `latest`."""
    is_within_a_word = text[start - 1 : start].isalpha() or text[end : end + 1].isalpha()
    return end - start >= _SHORTEST_WITHIN_A_WORD or not is_within_a_word


def _parts(secret: str) -> Iterator[str]:
    """The secret, and each piece of it that a server might echo alone."""
    yield secret
    if scheme := AUTH_SCHEME.match(secret):
        yield (token := secret[scheme.end() :])
        if scheme[0].strip().lower() == "basic":
            with suppress(ValueError):
                secret = base64.b64decode(token).decode()
                yield secret
    pieces = [secret.partition(":")[2]] if re.fullmatch(r"[^:\s]*:(?!//)\S+", secret) else []
    pieces += re.findall(r'(?:^|;\s*)[\w.-]+="?([^;"]+)', secret)
    yield from (piece for piece in pieces if not is_harmless(piece))
    yield from (line for line in secret.splitlines() if len(line) >= 16 and not line.startswith("-----"))


def _encodings(secret: str) -> set[str]:
    encodings = set()
    for part in set(_parts(secret.strip())):
        if len(part) < _SHORTEST or _NEVER_SECRET.fullmatch(part):
            continue
        data = part.encode(errors="replace")
        in_json, in_base64 = json.dumps(part)[1:-1], base64.b64encode(data).decode()
        encodings |= {part, in_json, in_json.replace("/", "\\/"), json.dumps(part, ensure_ascii=False)[1:-1]}
        encodings |= {repr(part)[1:-1], html.escape(part), quote(data), quote(data, safe=""), quote_plus(data)}
        encodings |= {in_base64, in_base64.rstrip("="), base64.urlsafe_b64encode(data).decode().rstrip("=")}
    return encodings
