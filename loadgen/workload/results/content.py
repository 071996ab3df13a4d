"""Reading a result of any method: its text, its size and the value at a path. Its form is never trusted."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from loadgen.protocol.request import Json
from loadgen.workload.values import MISSING, Path, as_text, follow, listing, mapping

_NOT_JSON = (KeyError, TypeError, ValueError, msgspec.DecodeError, RecursionError)


def documents_in(result: Json) -> Iterator[Any]:
    """The JSON that its text blocks hold."""
    for block in _blocks(result):
        with suppress(*_NOT_JSON):
            yield msgspec.json.decode(block["text"])


def value_at(result: Json, path: Path) -> Any:
    """Looks in the structured content, then in JSON held as text, then in the result as sent; `text` is its text."""
    if "structuredContent" in result and (value := follow(result["structuredContent"], path)) is not MISSING:
        return value
    for block in _blocks(result):
        try:
            if (value := follow(msgspec.json.decode(block["text"]), path)) is not MISSING:
                return value
        except _NOT_JSON:
            continue
    return text_of(result) if path in ((), ("text",)) else follow(result, path)


def text_of(result: Json) -> str:
    """Its text blocks, a line apart; or, where it has none, its JSON."""
    try:
        (block,) = result["content"]
        if type(text := block["text"]) is str:
            return text
    except KeyError, TypeError, ValueError:
        pass
    texts = [block["text"] for block in _blocks(result) if type(block.get("text")) is str]
    return "\n".join(texts) if texts else as_text(result.get("structuredContent", result))


def size_of(result: Json) -> int:
    """The bytes of its text and decoded binary content; or, where it has no place for content, of its JSON."""
    size = 0
    for block in _blocks(result):
        if type(text := block.get("text")) is str:
            size += len(text) if text.isascii() else len(text.encode(errors="replace"))
        elif type(encoded := block.get("data") or block.get("blob")) is str:
            size += len(encoded) * 3 // 4 - encoded.count("=", -2)
    if not size and ("structuredContent" in result or result.keys().isdisjoint(("content", "contents", "messages"))):
        return len(msgspec.json.encode(result.get("structuredContent", result)))
    return size


def _blocks(result: Json) -> Iterator[Json]:
    blocks = listing(result.get("content") or result.get("contents"))
    for block in blocks or [mapping(message).get("content") for message in listing(result.get("messages"))]:
        if type(block) is dict:
            yield mapping(block.get("resource")) or block
