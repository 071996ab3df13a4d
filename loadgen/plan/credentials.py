"""Where a plan holds secrets: finding them for the redactor, and showing the plan without them."""

import re
import shlex
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote_plus, unquote

from loadgen.plan.model import Plan, Target
from loadgen.secrets import masking
from loadgen.secrets.masking import MASK, Replace, Secret, found_by, in_command, in_url
from loadgen.secrets.recognition import is_credential_name, is_harmless
from loadgen.secrets.redaction import Redactor
from loadgen.secrets.variables import REFERENCE, TEMPLATE, escaped, expanded, names_in
from loadgen.text import printable

URL_KEYS = ("url", "proxy", "metrics_url")

# The keys, at any depth of a plan or a manifest, whose values are sent to the server or expected from it.
_FREE_FORM = {"args", "expect", "resource", "complete", "subscribe", "answers"}


def origin(url: str) -> str:
    """Scheme, host and port, with no credential."""
    scheme, _, rest = masking.USERINFO.sub("", REFERENCE.sub(r"${\g<name>}", url.strip())).partition("://")
    host = re.split("[/?#]", rest.removeprefix("@"))[0].lower()
    default_port = ":443" if scheme.lower() == "https" else ":80"
    return printable(f"{scheme.lower()}://{host.removesuffix(default_port)}" if rest else scheme)


def in_target(target: Target, replace: Replace) -> Target:
    """The target with `replace(secret)` in place of each secret."""
    changes: dict[str, Any] = {key: in_url(url, key, replace) for key in URL_KEYS if (url := getattr(target, key))}
    for key in ("headers", "env"):
        changes[key] = {
            name: replace(Secret(f"{key}.{name}", name, value, is_credential_name(name)))
            for name, value in getattr(target, key).items()
        }
    changes["tokens"] = [replace(Secret("tokens", "tokens", token)) for token in target.tokens]
    if target.oauth:
        oauth = {}
        for key, value in target.oauth:
            if value and key in ("client_secret", "private_key"):
                oauth[key] = replace(Secret(f"oauth.{key}", key, value))
            elif value and key in ("token_url", "issuer", "resource") and not value.startswith("api://"):
                oauth[key] = in_url(value, f"oauth.{key}", replace)
        changes["oauth"] = target.oauth.model_copy(update=oauth)
    changes["command"] = target.command and in_command(target.command, "command", replace)
    return target.model_copy(update=changes)


def in_sections(written: Any, replace: Replace, key: str = "") -> Any:
    """The same for the arguments, URIs, expectations and answers of a plan or a manifest, given as JSON."""
    # Preflight stores the arguments that it generated under a key that is a template. They hold no secret.
    if key == "args" and written and all(map(TEMPLATE.fullmatch, written)):
        return written
    if key in _FREE_FORM:
        return masking.in_json(written, "", replace)
    if isinstance(written, dict):
        return {name: in_sections(item, replace, name) for name, item in written.items()}
    return [in_sections(item, replace) for item in written] if isinstance(written, list) else written


def _mask(secret: Secret) -> str:
    """A reference whose default holds a secret keeps its name, so that the stored plan is still valid."""
    return f"${{{secret.name}}}" if secret.place.endswith("(a default)") else MASK


def shown(plan: Plan) -> dict[str, Any]:
    """The plan as it is stored with the results: every setting that is not a default, and no secret."""
    plan = plan.model_copy(update={"target": in_target(plan.target, _mask)})
    return without_secrets(plan.model_dump(mode="json", exclude_defaults=True))


def without_secrets(written: dict[str, Any]) -> dict[str, Any]:
    """A plan or a manifest as JSON, with masks in all but its targets. Masking it again changes nothing."""
    result: dict[str, Any] = in_sections(written, _mask)
    return result | ({"labels": masking.masked_labels(result["labels"])} if result.get("labels") else {})


def address(target: Target) -> str:
    """The URL or the command line, without secrets; empty if the target names neither."""
    target = in_target(target, _mask)
    words = (word if re.fullmatch(r"[^\s'\"]+", word) else shlex.quote(word) for word in target.command or ())
    return printable(target.url or " ".join(words), 1000)


def learn_secrets(redactor: Redactor, plan: Plan | Target, variables: Mapping[str, str]) -> None:
    """Teach the redactor every secret of a plan, or of a target alone, whose references `variables` will fill in."""
    plan = Plan.model_construct(target=plan) if isinstance(plan, Target) else plan
    written = plan.model_dump(mode="json", exclude_defaults=True, exclude={"data", "load", "slo"})
    literals = [secret.value for secret in found_by(in_sections, written)]
    pieces = [piece for value in literals for piece in TEMPLATE.split(value) if not is_harmless(piece)]
    redactor.keep({*literals, *pieces, *_secret_values(plan.target, variables)})
    redactor.note_templates(written.get("workload"))


def _secret_values(target: Target, variables: Mapping[str, str]) -> Iterator[str]:
    """Each secret of the target as it will be sent, and each part of one that a server may quote alone."""

    def filled(text: str) -> str:
        return expanded(text, lambda name, default: variables.get(name) or default or "")

    # A key that is known only by its looks does not show until it is filled in.
    command = [escaped(filled(word)) for word in target.command or ()]
    secrets = found_by(in_target, target) + found_by(in_command, command, "command")
    for text in filter(None, (*(getattr(target, key) for key in URL_KEYS), *(target.command or ()))):
        yield from (variables.get(name, "") for name in names_in(text) if is_credential_name(name))
        if names_in(text) and "://" in filled(text):
            # A variable may hold a whole URL, with secrets of its own.
            secrets += found_by(in_url, escaped(filled(text)), "url")
    for secret in secrets:
        value = filled(secret.value).strip()
        parts = [value, *TEMPLATE.split(value), *(variables.get(name, "") for name in names_in(secret.value))]
        if secret.name == "tokens":
            parts += re.split(r"[,\s]+", value)
        if secret.name == "userinfo":
            parts.append(value.partition(":")[2])
        if secret.name == "userinfo" or "(query" in secret.place:
            parts += list(map(unquote, parts))
        if secret.name == "client_secret" and target.oauth:
            client_id = filled(target.oauth.client_id)
            parts += [f"{client_id}:{value}", f"{quote_plus(client_id)}:{quote_plus(value)}"]
        yield from (part for part in parts if secret.is_credential or not is_harmless(part.strip()))
        yield from (inner.value for inner in masking.secrets_in(value))
