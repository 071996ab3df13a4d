"""Where one worker's changing values come from: counters, ids, random values, payloads and rows."""

import math
import re
import string
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from itertools import count
from random import Random
from typing import Any, NamedTuple
from uuid import uuid4

from pydantic import TypeAdapter

from loadgen.plan.values import Size
from loadgen.workload.data.table import Cursor, DataTable
from loadgen.workload.generate.serials import serial_numbers
from loadgen.workload.template.syntax import Expression, is_quoted
from loadgen.workload.values import WorkloadError

MAX_TEXT_BYTES = 64 << 20

USAGE = {
    "counter": "counter",
    "uuid": "uuid",
    "idempotency_key": "idempotency_key",
    "worker": "worker",
    "run_id": "run_id",
    "random_int": "random_int(1, 100)",
    "random_float": "random_float(0, 1)",
    "random_choice": 'random_choice("red", "green")',
    "random_text": "random_text(12)",
    "payload": "payload(4KiB)",
}

_TO_LETTERS = (string.ascii_lowercase * 10)[:256].encode()


class Constant(NamedTuple):
    value: Any


class Dynamic(NamedTuple):
    draw: Callable[[], Any]
    example: Any
    """A value, or a tuple of them, that converts to a type only if every drawn value would."""
    once_per_call: bool = False


class ValueSources:
    def __init__(
        self,
        tables: dict[str, DataTable],
        *,
        seed: int = 0,
        worker: int = 0,
        workers: int = 1,
        run_id: str = "",
        counter: range | None = None,
    ) -> None:
        self.seed = seed
        self.rng = Random(f"{seed} {worker}")
        self.cursors = {name: Cursor(table, self.rng) for name, table in tables.items()}
        self.serials = serial_numbers(seed, run_id, worker, workers)
        self._worker = worker
        self._run_id = run_id
        self._count = iter(count(1) if counter is None else counter).__next__
        self._unique_id = _unique_ids()
        self._payloads: dict[int, str] = {}

    def built_in(self, expression: Expression) -> Constant | Dynamic:
        try:
            if not expression.path:
                return self._source(expression.name, expression.arguments)
        except ValueError:
            pass
        raise WorkloadError(f"{expression} should be written like {Expression(USAGE[expression.name], '')}")

    def _source(self, name: str, arguments: tuple[str, ...]) -> Constant | Dynamic:
        random = self.rng.random
        match name, arguments:
            case "counter", ():
                return Dynamic(self._count, 2, once_per_call=True)
            case "uuid" | "idempotency_key", ():
                return Dynamic(self._unique_id, "a UUID", once_per_call=True)
            case "worker", ():
                return Constant(self._worker)
            case "run_id", ():
                return Constant(self._run_id)
            case "random_int", (least, most) if int(least) <= int(most):
                low, span = int(least), int(most) - int(least) + 1
                if span > 1 << 32:
                    return Dynamic(partial(self.rng.randrange, low, low + span), low + span - 1)
                return Dynamic(lambda: low + int(random() * span), low if low < 0 else low + span - 1)
            case "random_float", ():
                return Dynamic(random, 0.5)
            case "random_float", (least, most) if 0 <= float(most) - float(least) < math.inf:
                start, width = float(least), float(most) - float(least)
                return Dynamic(lambda: start + random() * width, 0.5)
            case "random_choice", (_, *_):
                choices = [_literal(argument) for argument in arguments]
                return Dynamic(lambda: choices[int(random() * len(choices))], tuple(choices))
            case "random_text", (size,):
                length, randbytes = _size(size), self.rng.randbytes
                return Dynamic(lambda: randbytes(length).translate(_TO_LETTERS).decode(), "random text")
            case "payload", (size,):
                return Constant(self._payload(_size(size)))
        raise ValueError(name)

    def _payload(self, size: int) -> str:
        """Random, so that compression on the way cannot make it small."""
        if size not in self._payloads:
            self._payloads[size] = b64encode(Random(self.seed).randbytes(size * 3 // 4 + 3), b"-_")[:size].decode()
        return self._payloads[size]


def _unique_ids() -> Callable[[], str]:
    """UUIDs at a tenth of uuid4's cost. They do not depend on the seed, and scatter over an index as random ones do."""
    base = uuid4()
    middle, numbers = str(base)[8:24], count(base.node >> 1)

    def unique_id() -> str:
        number = next(numbers)
        return f"{(number * 0x9E3779B1 & 0xFFFFFFFF).to_bytes(4).hex()}{middle}{number.to_bytes(6).hex()}"

    return unique_id


def _literal(written: str) -> Any:
    if is_quoted(written):
        return written[1:-1]
    if re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", written):
        return float(written) if "." in written else int(written)
    return {"true": True, "false": False, "null": None}.get(written, written)


def _size(written: str) -> int:
    size: int = TypeAdapter(Size).validate_python(written.strip("\"'"))
    if size > MAX_TEXT_BYTES:
        raise WorkloadError(f"{written} is over the limit of {MAX_TEXT_BYTES >> 20} MiB for generated text")
    return size
