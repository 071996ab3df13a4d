"""Secrets stay on the worker: a target travels with references, is filled in there, and is shown without them."""

import base64
import hashlib
import re
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from loadgen.errors import CannotStart
from loadgen.plan.credentials import in_sections, in_target, secrets_in, secrets_of
from loadgen.plan.masking import (
    AUTH_SCHEME,
    MASK,
    QUERY_VALUE,
    USERINFO,
    Secret,
    holds_credential,
    masked,
    masked_labels,
)
from loadgen.plan.model import Plan, Target
from loadgen.plan.redaction import Redactor
from loadgen.plan.target import CONTROL_CHARACTER, checked_url
from loadgen.plan.variables import REFERENCE, SEALED, TEMPLATE, expanded, literal_part, unsealed
from loadgen.text import printable

__all__ = [
    "Redactor",
    "address",
    "holds_credential",
    "masked",
    "masked_labels",
    "refuse_literal_credentials",
    "resolve",
    "seal",
    "shown",
    "without_secrets",
]

_NO_CREDENTIAL = re.compile(r"true|false|[01]|none|off|\S+\.(pem|key|json)", re.IGNORECASE)


def seal(target: Target) -> tuple[Target, dict[str, str]]:
    """The target with a reference in place of each literal secret, and the variables that restore them."""
    vault: dict[str, str] = {}
    if not any(map(_is_sealable, secrets_of(target))):
        return target, vault
    # Every process must arrive at the same names, and targets that differ only in a secret at different ones.
    # A slow hash of the whole target, cut short, does that without telling what any value is.
    stamp = hashlib.pbkdf2_hmac("sha256", target.model_dump_json().encode(), SEALED.encode(), 10_000, 5).hex().upper()

    def sealed(secret: Secret) -> str:
        if not _is_sealable(secret):
            return secret.value
        name = f"{SEALED}{stamp}_{len(vault)}"
        vault[name] = secret.value
        return f"${{{name}}}"

    return in_target(target, sealed), vault


def _is_sealable(secret: Secret) -> bool:
    return bool(literal_part(secret.value)) and not (
        secret.place.startswith("headers.") and TEMPLATE.search(secret.value)
    )


def refuse_literal_credentials(target: Target) -> None:
    """For a remote fleet, whose workers get the target over the network as it is written."""
    lines = []
    for secret in secrets_of(target):
        if is_literal_credential(secret):
            scheme = AUTH_SCHEME.match(secret.value) if " " in secret.value else None
            name = "TOKEN" if scheme else re.sub(r"[^A-Z0-9]", "_", secret.name.upper()) or "TOKEN"
            form = "${USER_NAME}:${PASSWORD}" if secret.name == "userinfo" else f"${{{name}}}"
            lines.append(printable(f'target.{secret.place}: write "{scheme[0] if scheme else ""}{form}"'))
    if lines:
        heading = (
            "A credential in the plan, or what looks like one, would reach remote workers unencrypted. "
            "Set a variable on each worker, and at"
        )
        raise CannotStart("\n  ".join([heading, *dict.fromkeys(lines)]))


def is_literal_credential(secret: Secret) -> bool:
    if not secret.is_credential:
        return any(is_literal_credential(inner) for inner in secrets_in(secret.value))
    value = secret.value
    if secret.name == "userinfo" and ":" in REFERENCE.sub("", value):
        value = re.sub(r"^(\$\{[^{}]*\}|[^:])*:", "", value)
    if secret.name.lower() == "cookie":
        value = re.sub(r"(^|;)\s*[\w.-]+=", "", value)
    literal = AUTH_SCHEME.sub("", TEMPLATE.sub("", literal_part(value))).strip(" :,;")
    return bool(literal) and not _NO_CREDENTIAL.fullmatch(literal)


def resolve(target: Target, variables: Mapping[str, str]) -> Target:
    """The target with every reference filled in. It holds secrets, so it must not leave this process."""
    filler = _Filler(variables)
    changes: dict[str, Any] = {
        "headers": {name: filler.header(name, value) for name, value in target.headers.items()},
        "env": {name: filler.text(value, f"env.{name}") for name, value in target.env.items()},
        "tokens": [token for value in target.tokens for token in filler.tokens(value)],
    }
    for key in ("cwd", "ca_file", "cert_file", "key_file", "url", "proxy", "metrics_url"):
        if value := getattr(target, key):
            changes[key] = filler.url(value, key) if key in ("url", "proxy", "metrics_url") else filler.text(value, key)
    if target.command:
        changes["command"] = [filler.text(word, "command") for word in target.command]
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

        return expanded(unsealed(text, self._variables), value_of)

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
        text = unsealed(text, self._variables)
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
            if name.startswith(SEALED):
                lines.append(f"target.{place}: This worker lacks the value. Write it as ${{NAME}} and set it there.")
            else:
                asked = " It stands for the host's ${input:...} prompt." if name.startswith("INPUT_") else ""
                lines.append(f"target.{place}: The variable {name} is not set.{asked}")
        lines += [f"target.{place}: {fault}" for place, fault in self.faults.items() if place not in self._incomplete]
        if lines:
            raise CannotStart("\n  ".join(map(printable, lines)))


def _masked(target: Target) -> Target:
    def mask(secret: Secret) -> str:
        return f"${{{secret.name}}}" if secret.place.endswith("(a default)") else MASK

    def without_seals(text: str) -> str:
        return re.sub(rf"\$\{{{SEALED}\w+\}}", MASK, text)

    def still_a_url(url: str) -> str:
        return re.sub(rf"^{re.escape(MASK)}", "${URL}", without_seals(url))

    target = in_target(target, mask)
    changes: dict[str, Any] = {"command": target.command and list(map(without_seals, target.command))}
    changes |= {key: still_a_url(url) for key in ("url", "proxy", "metrics_url") if (url := getattr(target, key))}
    return target.model_copy(update=changes)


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
