"""Filling in a target's `${NAME}` references, which each worker does from its own environment."""

import base64
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from loadgen.errors import CannotStart
from loadgen.plan.credentials import URL_KEYS
from loadgen.plan.target import CONTROL_CHARACTER, Target, checked_url
from loadgen.secrets.masking import QUERY_VALUE, USERINFO
from loadgen.secrets.variables import REFERENCE, expanded
from loadgen.text import printable


def resolve(target: Target, variables: Mapping[str, str]) -> Target:
    """The target with every reference filled in. It holds secrets, so it must not leave this process."""
    expander = _Expander(variables)
    changes: dict[str, Any] = {
        "headers": {
            name: filled
            for name, value in target.headers.items()
            # `${NAME:-}` makes a header optional.
            if (filled := expander.header(name, value)) or not value.endswith(":-}")
        },
        "env": {name: expander.text(value, f"env.{name}") for name, value in target.env.items()},
        "tokens": [token for value in target.tokens for token in expander.tokens(value)],
    }
    for key in ("cwd", "ca_file", "cert_file", "key_file", *URL_KEYS):
        if value := getattr(target, key):
            changes[key] = expander.url(value, key) if key in URL_KEYS else expander.text(value, key)
    # The command may also use a name from the server's own `env`.
    expander.variables = {**changes["env"], **variables}
    changes["command"] = target.command and [expander.text(word, "command") for word in target.command]
    if target.oauth:
        oauth = {
            key: (expander.url if key in ("token_url", "issuer") else expander.text)(value, f"oauth.{key}").strip()
            for key, value in target.oauth
            if value
        }
        changes["oauth"] = target.oauth.model_copy(update=oauth)
    if target.url and (userinfo := re.match(r"\w+://(([^/?#]*)@)", changes["url"])):
        if target.tokens or target.oauth or "authorization" in map(str.lower, target.headers):
            expander.mistakes["url"] = "It holds a user name, but the target has other credentials too. Keep one."
        user, _, password = userinfo[2].partition(":")
        basic = base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
        changes["headers"]["Authorization"] = f"Basic {basic}"
        changes["url"] = changes["url"].replace(userinfo[1], "", 1)
    expander.check()
    return target.model_copy(update=changes)


class _Expander:
    """Expands references and gathers what is wrong, so that one message can name it all."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables
        self._unset: dict[str, str] = {}
        self._incomplete: set[str] = set()
        self.mistakes: dict[str, str] = {}

    def text(self, text: str, place: str, safe_in_url: str | None = None) -> str:
        def value_of(name: str, default: str | None) -> str:
            value = self.variables.get(name)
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

    def header(self, name: str, text: str) -> str:
        value = self.text(text, f"headers.{name}").strip()
        if CONTROL_CHARACTER.search(value):
            self.mistakes[f"headers.{name}"] = "Its variable holds a line break or another control character."
        return value

    def tokens(self, text: str) -> list[str]:
        tokens = re.findall(r"[^,\s]+", re.sub(r"(?i)(?<![^,\s])bearer +", "", self.text(text, "tokens")))
        if not tokens or any(map(CONTROL_CHARACTER.search, tokens)):
            self.mistakes["tokens"] = "A variable holds no token, or one with a control character."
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
            self.mistakes[place] = str(error)
            return url

    def check(self) -> None:
        lines = [
            f"target.{place}: The variable {name} is not set."
            + (" It stands for the host's ${input:...} prompt." if name.startswith("INPUT_") else "")
            for name, place in self._unset.items()
        ]
        lines += [f"target.{place}: {text}" for place, text in self.mistakes.items() if place not in self._incomplete]
        if lines:
            raise CannotStart("\n  ".join(map(printable, lines)))
