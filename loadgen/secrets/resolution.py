"""A plan's `${NAME}` references are filled in on each worker, and the plan is shown without its secrets."""

import base64
import re
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from loadgen.errors import CannotStart
from loadgen.plan.model import Plan, Target
from loadgen.plan.target import CONTROL_CHARACTER, checked_url
from loadgen.plan.variables import REFERENCE, expanded
from loadgen.secrets.credentials import in_sections, in_target
from loadgen.secrets.masking import (
    MASK,
    QUERY_VALUE,
    USERINFO,
    Secret,
    holds_credential,
    masked,
    masked_labels,
)
from loadgen.secrets.redaction import Redactor
from loadgen.text import printable

__all__ = [
    "Redactor",
    "address",
    "holds_credential",
    "masked",
    "masked_labels",
    "resolve",
    "shown",
    "without_secrets",
]


def resolve(target: Target, variables: Mapping[str, str]) -> Target:
    """The target with every reference filled in. It holds secrets, so it must not leave this process."""
    filler = _Filler(variables)
    changes: dict[str, Any] = {
        "headers": {
            name: filled
            for name, value in target.headers.items()
            # `${NAME:-}` makes a header optional.
            if (filled := filler.header(name, value)) or not value.endswith(":-}")
        },
        "env": {name: filler.text(value, f"env.{name}") for name, value in target.env.items()},
        "tokens": [token for value in target.tokens for token in filler.tokens(value)],
    }
    for key in ("cwd", "ca_file", "cert_file", "key_file", "url", "proxy", "metrics_url"):
        if value := getattr(target, key):
            changes[key] = filler.url(value, key) if key in ("url", "proxy", "metrics_url") else filler.text(value, key)
    if target.command:
        changes["command"] = filler.command(target.command, changes["env"])
    if target.oauth:
        oauth = {
            key: (filler.url if key in ("token_url", "issuer") else filler.text)(value, f"oauth.{key}").strip()
            for key, value in target.oauth
            if value
        }
        changes["oauth"] = target.oauth.model_copy(update=oauth)
    if target.url and (userinfo := re.match(r"\w+://(([^/?#]*)@)", changes["url"])):
        if target.tokens or target.oauth or "authorization" in map(str.lower, target.headers):
            filler.faults["url"] = "It holds a user name, but the target has other credentials too. Keep one."
        user, _, password = userinfo[2].partition(":")
        basic = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        changes["headers"]["Authorization"] = f"Basic {basic}"
        changes["url"] = changes["url"].replace(userinfo[1], "", 1)
    filler.check()
    return target.model_copy(update=changes)


class _Filler:
    """Expands references and gathers what is wrong, so that one message can name it all."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._variables = variables
        self._unset: dict[str, str] = {}
        self._incomplete: set[str] = set()
        self.faults: dict[str, str] = {}

    def text(self, text: str, place: str, safe_in_url: str | None = None) -> str:
        def value_of(name: str, default: str | None) -> str:
            value = self._variables.get(name)
            if default is not None and not value:
                value = default
            if value is None:
                self._unset.setdefault(name, place)
                self._incomplete.add(place)
                return ""
            if place.startswith(("env.", "command")):
                return value
            value = value.rstrip("\r\n")
            return value if safe_in_url is None else quote(value, safe=safe_in_url, errors="surrogateescape")

        return expanded(text, value_of)

    def command(self, words: list[str], env: Mapping[str, str]) -> list[str]:
        """A name that this worker lacks may be set in the server's own `env`."""
        self._variables = {**env, **self._variables}
        return [self.text(word, "command") for word in words]

    def header(self, name: str, text: str) -> str:
        value = self.text(text, f"headers.{name}").strip()
        if CONTROL_CHARACTER.search(value):
            self.faults[f"headers.{name}"] = "Its variable holds a line break or another control character."
        return value

    def tokens(self, text: str) -> list[str]:
        tokens = re.findall(r"[^,\s]+", re.sub(r"(?i)(?<![^,\s])bearer +", "", self.text(text, "tokens")))
        if not tokens or any(map(CONTROL_CHARACTER.search, tokens)):
            self.faults["tokens"] = "A variable holds no token, or one with a control character."
        return tokens

    def url(self, text: str, place: str) -> str:
        """A variable that stands for a password or a query's value is percent-encoded, so it may hold anything."""
        outside = REFERENCE.sub(lambda match: "x" * len(match[0]), text)
        # Each span has the characters that keep their meaning in it.
        spans = [(*match.span(), "" if ":" in match[0] else ":") for match in USERINFO.finditer(outside)][:1]
        if "?" in outside:
            query = QUERY_VALUE.finditer(outside, max([outside.index("?"), *(end for _, end, _ in spans)]))
            spans += [(*match.span("value"), "%") for match in query if match["name"]]
        url, position = "", 0
        for start, end, safe in spans:
            url += self.text(text[position:start], place) + self.text(text[start:end], place, safe)
            position = end
        url += self.text(text[position:], place)
        try:
            return checked_url(url)
        except ValueError as error:
            self.faults[place] = str(error)
            return url

    def check(self) -> None:
        lines = []
        for name, place in self._unset.items():
            asked = " It stands for the host's ${input:...} prompt." if name.startswith("INPUT_") else ""
            lines.append(f"target.{place}: The variable {name} is not set.{asked}")
        lines += [f"target.{place}: {fault}" for place, fault in self.faults.items() if place not in self._incomplete]
        if lines:
            raise CannotStart("\n  ".join(map(printable, lines)))


def _masked(target: Target) -> Target:
    def mask(secret: Secret) -> str:
        return f"${{{secret.name}}}" if secret.place.endswith("(a default)") else MASK

    return in_target(target, mask)


def shown(plan: Plan) -> dict[str, Any]:
    """The plan as it is stored with the results: every setting that is not a default, and no secret."""
    plan = plan.model_copy(update={"target": _masked(plan.target)})
    return without_secrets(plan.model_dump(mode="json", exclude_defaults=True))


def without_secrets(written: dict[str, Any]) -> dict[str, Any]:
    """A plan or a manifest as JSON, with masks in all but its targets. Masking it again changes nothing."""
    result: dict[str, Any] = in_sections(written, lambda _: MASK)
    return result | ({"labels": masked_labels(result["labels"])} if result.get("labels") else {})


def address(target: Target) -> str:
    """The URL or the command line, fit to show; empty if the target names neither."""
    target = _masked(target)
    words = (word if re.fullmatch(r"[^\s'\"]+", word) else shlex.quote(word) for word in target.command or ())
    return printable(target.url or " ".join(words), 1000)
