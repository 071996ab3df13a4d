"""Making generated arguments differ on every call, so that a server's cache cannot answer them.

A serial number of nine digits goes into each free value. Where it may go is settled once, against the schema, so a
call needs no validation.
"""

import re
from collections.abc import Iterator
from itertools import chain, repeat
from random import Random
from typing import Any, NamedTuple

from loadgen.protocol.request import Json
from loadgen.workload.generate.guesses import QUERY_NAMES, WORDS
from loadgen.workload.validation import Validator
from loadgen.workload.values import as_text, name_words

_FIRST, _END = 10**8, 10**9
_EXAMPLES = ("100000000", "123456789", "999999999")
_MAX_SLOTS = 8

_MADE_UP_TEXT = re.compile(rf"(?:(?:{'|'.join(WORDS)}) )?(?:{'|'.join(WORDS)})(.)?\1*")
_MADE_UP_ADDRESS = re.compile(r"(https?://example\.invalid/[a-z]+|[a-z]+(?=@example\.invalid$|\.invalid$))(.*)")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_NOT_FREE = {"id", "cursor", "token", "count", "limit", "size", "offset", "page", "depth", "index", "results", "year"}


class SerialField(NamedTuple):
    """A value that takes the serial number between two texts."""

    path: list[str | int]
    before: str
    after: str = ""
    is_number: bool = False
    is_made_up: bool = False
    """The value meant nothing to the server in the first place, so it needs no trial of its own."""


def serial_numbers(seed: int, run_id: str, worker: int, workers: int) -> Iterator[str]:
    """No two workers share one. Each run starts elsewhere, or it would hit what the last one left in the cache."""
    start = Random(f"{seed} {run_id}").randrange(_FIRST, _END // 2)
    return map(str, chain.from_iterable(repeat(range(start + worker, _END, workers))))


def filled(arguments: Json, slots: list[SerialField], serial: str) -> Json:
    for path, before, after, is_number, _ in slots:
        text = f"{before}{serial}{after}"
        arguments = _replaced(arguments, path, float(text) if is_number else text)
    return arguments


def slots_in(schema: Json, sets: list[Json]) -> list[list[SerialField]]:
    """For each set of arguments, its free texts; or, if it has none, its numbers that may have a fraction."""
    validator, written = Validator(schema, formats=True), as_text(schema)

    def slots_of(arguments: Json) -> list[SerialField]:
        slots: list[SerialField] = []
        for path, value in sorted(_leaves(arguments, []), key=lambda leaf: not isinstance(leaf[1], str)):
            if len(slots) == _MAX_SLOTS or (slots and not isinstance(value, str) and not slots[0].is_number):
                break
            for slot in _candidates(path, value, written):
                if not any(validator.first_error(filled(arguments, [*slots, slot], each)) for each in _EXAMPLES):
                    slots.append(slot)
                    break
        return slots

    return [[] if validator.unusable else slots_of(arguments) for arguments in sets]


def _candidates(path: list[str | int], value: Any, schema_text: str) -> list[SerialField]:
    name = "".join(name_words(next((step for step in reversed(path) if isinstance(step, str)), ""))[-1:])
    if type(value) is int:
        # The fraction is tiny, since the number may be a size or a time to wait.
        return [] if name in _NOT_FREE else [SerialField(path, f"{value}.000", is_number=True)]
    if not isinstance(value, str):
        return []
    # A value that the schema itself offers may be one of a few that the server knows.
    is_ours = value not in schema_text
    if is_ours and _UUID.fullmatch(value):
        return [SerialField(path, value[:-9], is_made_up=True)]
    if address := _MADE_UP_ADDRESS.fullmatch(value):
        return [SerialField(path, address[1], address[2], is_made_up=True)]
    is_made_up = is_ours and name not in _NOT_FREE and _MADE_UP_TEXT.fullmatch(value) is not None
    if not (is_made_up or name in QUERY_NAMES):
        return []
    spellings = [f"{value} "] * (name in QUERY_NAMES) + [value, value[:-9]] * is_made_up
    return [SerialField(path, before, is_made_up=is_made_up) for before in spellings]


def _leaves(value: Any, path: list[str | int]) -> Iterator[tuple[list[str | int], Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, [*path, key])
    else:
        yield path, value


def _replaced(holder: Any, path: list[str | int], value: Any) -> Any:
    copy = holder.copy()
    copy[path[0]] = _replaced(holder[path[0]], path[1:], value) if len(path) > 1 else value
    return copy
