"""A host's file as plain values, be it JSON with comments, TOML or YAML, and telling one from a plan."""

import re
from pathlib import Path
from typing import Any
lazy import tomllib

lazy import pyjson5

from loadgen.errors import CannotStart
from loadgen.plan.document import parse_document, read_bytes
from loadgen.plan.hosts.servers import SERVER_LISTS, is_unwrapped
from loadgen.plan.model import Plan
from loadgen.plan.section import folded
from loadgen.text import printable

# Claude Code keeps its history in the same file as its servers.
MAX_BYTES = 64 << 20

_WRAPPERS = {"projects", *(keys[0] for keys in SERVER_LISTS)}
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[{/\[]")
# By its first line that is not a comment: a table's header, or an assignment.
_TOML = re.compile(rb"""(\xef\xbb\xbf)?(\s|#[^\n]*)*+(\[\[?\s*[\w"'][^\n,]*\]\s*(#|\n|\Z)|[\w."'-]+\s*=)""")
_NAMES_A_WRAPPER = re.compile(
    rb"""(?m)(^(\xef\xbb\xbf)?["']?|[{,/\n]\s*")(%b)["']?\s*:""" % "|".join(map(re.escape, _WRAPPERS)).encode()
)


def is_host_file(content: bytes) -> bool:
    if _TOML.match(content):
        return True
    if not _JSON.match(content) and not _NAMES_A_WRAPPER.search(content):
        return False
    try:
        config = parsed(content, "")
    except CannotStart:
        return bool(_NAMES_A_WRAPPER.search(content)) and not re.search(rb'\b(target|workload)"?\s*:', content)
    if {"target", "workload"} & set(map(folded, config)):
        return False
    return bool(_WRAPPERS & config.keys()) or (is_unwrapped(config) and not config.keys() <= Plan.model_fields.keys())


def parsed(content: bytes, file: str) -> dict[str, Any]:
    """No message quotes the file, as the libraries' own may: it holds credentials."""
    if _TOML.match(content):
        return _toml(_decoded(content, file), file)
    config = _json(_decoded(content, file), file) if _JSON.match(content) else _yaml(content, file)
    return config if isinstance(config, dict) else {}


def read_text(path: Path) -> str:
    return _decoded(read_bytes(path), printable(str(path)))


def _decoded(content: bytes, file: str) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise CannotStart(f"{file} is not plain text. Save it as UTF-8.") from None


def _json(source: str, file: str) -> Any:
    try:
        return pyjson5.decode(source, maxdepth=200)
    except pyjson5.Json5DecoderException as error:
        near = re.search(r"near (\d+)", error.message or "")
        line = ":" + str(source.count("\n", 0, int(near[1])) + 1) if near else ""
        raise CannotStart(f"{file}{line} is not valid JSON. Check commas, quotes and braces.") from None


def _toml(source: str, file: str) -> dict[str, Any]:
    try:
        return tomllib.loads(source)
    except (ValueError, RecursionError) as error:
        line = f":{error.lineno}" if isinstance(error, tomllib.TOMLDecodeError) else ""
        advice = "Check quotes and brackets, and that no key is given twice. A plan is written in YAML."
        raise CannotStart(f"{file}{line} is not valid TOML. {advice}") from None


def _yaml(content: bytes, file: str) -> Any:
    document = parse_document(content, file)
    if document.mistakes:
        raise document.report(document.mistakes)
    return document.data
