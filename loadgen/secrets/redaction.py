"""Taking secrets out of text that we did not write, such as a server's error that echoes a token."""

import base64
import html
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from loadgen.plan.model import Plan, Target
from loadgen.plan.variables import TEMPLATE, escaped, expanded, names_in
from loadgen.secrets.credentials import in_sections, secrets_in, secrets_of
from loadgen.secrets.masking import AUTH_SCHEME, MASK, found_by, in_json
from loadgen.secrets.recognition import KNOWN_TOKEN, is_credential_argument, is_credential_name
from loadgen.text import printable

MAX_ADDED = 20_000

_MOST_ARGUMENTS = 100
_LONGEST_ARGUMENT = 4000
# Not ours, but a server may quote its own: a token of a well-known form, or the password in a URL.
_EVIDENT = re.compile(rf"{KNOWN_TOKEN.pattern}|(?P<user>://[^/?#:@\s]{{0,200}}:)[^/@\s${{]{{1,200}}(?=@)", re.ASCII)
# As JSON, Python or a query writes it. Prose such as "token: expired" is left alone.
_NAMED = re.compile(
    r"""(?<![\w-])(?P<name>[\w-]{3,60})(?:(?P<quoted>(?:=|\\?["']: ?)\\?["'])|=)"""
    r"""(?P<value>[^\s"'\\&;,?${}\[]{4,500}+)(?(quoted)(?=\\?["']))"""
)
_SHORTEST = 4
_SHORTEST_WITHIN_A_WORD = 8
_NEVER_SECRET = re.compile(r"true|false|null|none|bearer|basic", re.IGNORECASE)
_HARMLESS = re.compile(
    r".{0,5}|[\d.]{0,7}|warning|verbose|production|development|staging|default|enabled|disabled|localhost"
    r"|127\.0\.0\.1|(application|text)/[\w.+-]+",
    re.IGNORECASE,
)


class Redactor:
    """Call it on a text before cutting the text short: half a secret is not recognised."""

    def __init__(self) -> None:
        self._forms: Counter[str] = Counter()
        # Indexed by how forms start, so that the cost of a text does not grow with a pool of tokens.
        self._lengths: dict[str, Counter[int]] = {}
        self._learned: set[str] = set()
        self._added: dict[str, None] = {}
        self._filled_with_secrets: dict[str, set[str]] = {}
        """Arguments that a template such as `{{ users.password }}` goes into, with the literal text around it."""

    def learn(self, plan: Plan | Target, variables: Mapping[str, str]) -> None:
        """Remember for good the secrets of a plan, or of a target alone. Its references are not yet filled in."""
        if isinstance(plan, Target):
            plan = Plan.model_construct(target=plan)
        written = plan.model_dump(mode="json", exclude_defaults=True, exclude={"data", "load", "slo"})
        found = [secret.value for secret in found_by(lambda note: in_sections(written, note))]
        found += [piece for value in found for piece in TEMPLATE.split(value) if not _HARMLESS.fullmatch(piece)]
        self._learn_templates(written.get("workload"), "")
        for value in {*found, *self._of_target(plan.target, variables)} - self._learned:
            self._learned.add(value)
            self._remember(value)

    def _learn_templates(self, written: Any, key: str) -> None:
        if isinstance(written, dict):
            for inner_key, item in written.items():
                self._learn_templates(item, "uri" if inner_key == "resource" else inner_key)
        elif isinstance(written, list):
            for item in written:
                self._learn_templates(item, key)
        elif isinstance(written, str) and any(map(is_credential_argument, TEMPLATE.findall(written))):
            self._filled_with_secrets.setdefault(key, set()).update(filter(None, TEMPLATE.split(written)))

    @staticmethod
    def _of_target(target: Target, variables: Mapping[str, str]) -> list[str]:

        def filled(text: str) -> str:
            return expanded(text, lambda name, default: variables.get(name) or default or "")

        found: list[str] = []
        # A key that is known only by its looks does not show until it is filled in.
        command = [escaped(filled(word)) for word in target.command or ()]
        secrets = secrets_of(target) + secrets_of(Target.model_construct(command=command))
        for text in filter(None, (target.url, target.proxy or None, target.metrics_url, *(target.command or ()))):
            found += [variables.get(name, "") for name in names_in(text) if is_credential_name(name)]
            if names_in(text) and "://" in filled(text):
                # A variable may hold a whole URL, with secrets of its own.
                secrets += secrets_of(Target.model_construct(url=escaped(filled(text))))
        for secret in secrets:
            value = filled(secret.value).strip()
            parts = [value, *(variables.get(name, "") for name in names_in(secret.value))]
            if TEMPLATE.search(value):
                parts += TEMPLATE.split(value)
            if secret.name == "tokens":
                parts += re.split(r"[,\s]+", value)
            if secret.name == "userinfo":
                parts += [unquote(value), value.partition(":")[2], unquote(value.partition(":")[2])]
            if secret.name == "client_secret" and target.oauth:
                client_id = filled(target.oauth.client_id)
                parts += [f"{client_id}:{value}", f"{quote_plus(client_id)}:{quote_plus(value)}"]
            if "(query" in secret.place:
                parts.append(unquote(value))
            found += [part for part in parts if secret.is_credential or not _HARMLESS.fullmatch(part.strip())]
            found += [inner.value for inner in secrets_in(value)]
        return found

    def add_arguments(self, params: Any) -> None:
        """Remember the credentials in one request, which may come from a data file, a saved value or Python code."""
        for name, value in islice(_leaves(params, ""), _MOST_ARGUMENTS):
            text = value[:_LONGEST_ARGUMENT]
            for secret in found_by(lambda note: in_json(text, name, note)):  # noqa: B023
                self.add(secret.value)
            if (literals := self._filled_with_secrets.get(name)) is not None:
                between = "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))
                for piece in re.split(between, text)[:20] if between else [text]:
                    self.add(piece)

    def add(self, secret: str) -> None:
        """Remember a token or cookie that turned up at run time. Past MAX_ADDED, the stalest is forgotten."""
        if secret in self._added:
            del self._added[secret]
        else:
            self._remember(secret)
        self._added[secret] = None
        if len(self._added) > MAX_ADDED:
            stalest = next(iter(self._added))
            del self._added[stalest]
            self._forget(stalest)

    def __call__(self, text: str) -> str:
        text = _EVIDENT.sub(lambda match: (match["user"] or "") + MASK, self._without_known(text))
        return _NAMED.sub(_without_value, text)

    def _without_known(self, text: str) -> str:
        if not self._forms:
            return text
        pieces, shown_from = [], 0
        for start in range(len(text)):
            for length in self._lengths.get(text[start : start + _SHORTEST], ()):
                end = start + length
                if end > shown_from and text[start:end] in self._forms and _stands_out(text, start, end):
                    if start >= shown_from:
                        pieces += [text[shown_from:start], MASK]
                    shown_from = end
        return "".join(pieces) + text[shown_from:]

    def safe(self, text: str, limit: int = 700) -> str:
        """One line that is fit to leave this process. Secrets go first, since half of one is not recognised."""
        return printable(self(text[:65536]), limit)

    def _remember(self, secret: str) -> None:
        for form in _forms(secret):
            self._forms[form] += 1
            self._lengths.setdefault(form[:_SHORTEST], Counter())[len(form)] += 1

    def _forget(self, secret: str) -> None:
        for form in _forms(secret):
            lengths = self._lengths[form[:_SHORTEST]]
            self._forms[form] -= 1
            lengths[len(form)] -= 1
            if not self._forms[form]:
                del self._forms[form]
            if not lengths[len(form)]:
                del lengths[len(form)]
            if not lengths:
                del self._lengths[form[:_SHORTEST]]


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
    if end - start >= _SHORTEST_WITHIN_A_WORD:
        return True
    return not (text[start - 1 : start].isalpha() or text[end : end + 1].isalpha())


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
    yield from (piece for piece in pieces if not _HARMLESS.fullmatch(piece))
    yield from (line for line in secret.splitlines() if len(line) >= 16 and not line.startswith("-----"))


def _forms(secret: str) -> set[str]:
    forms = set()
    for part in set(_parts(secret.strip())):
        if len(part) < _SHORTEST or _NEVER_SECRET.fullmatch(part):
            continue
        data = part.encode(errors="replace")
        in_json, in_base64 = json.dumps(part)[1:-1], base64.b64encode(data).decode()
        forms |= {part, in_json, in_json.replace("/", "\\/"), json.dumps(part, ensure_ascii=False)[1:-1]}
        forms |= {repr(part)[1:-1], html.escape(part), quote(data), quote(data, safe=""), quote_plus(data)}
        forms |= {in_base64, in_base64.rstrip("="), base64.urlsafe_b64encode(data).decode().rstrip("=")}
    return forms
