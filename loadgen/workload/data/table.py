"""A data file's rows, packed in one buffer: compact, quick to send, and no work for the garbage collector."""

import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from math import gcd
from random import Random
from typing import Any

from msgspec import Struct, msgpack, structs

type Row = Sequence[Any]

_SHARED_ROWS = 10_000
"""Up to this many, every worker may hold every row, so that each row is as frequent as any other."""

_decode = msgpack.Decoder().decode


class OutOfData(Exception):
    """A table whose rows are each used once has no more."""


class Column(Struct):
    name: str
    """As `column_key` gives it."""
    examples: dict[str, tuple[int, Any]] = {}
    """For each shape of cell, the first one's line and value: enough to know whether every cell converts to a type."""


class DataTable(Struct):
    name: str
    order: str
    file: str
    header: list[str]
    """Every column of the file, as written."""
    columns: list[Column]
    """Those that the plan uses, in the order of a row's cells."""
    warnings: list[str] = []
    """Warnings about rows that look like totals or notes."""
    rows_in_file: int = 0
    packed: bytes = b""
    ends: bytes = b""

    def __len__(self) -> int:
        return len(self.ends) // array("I").itemsize

    def with_rows(self, packed_rows: Iterable[bytes | memoryview]) -> DataTable:
        """The same table with other rows, each of them MessagePack."""
        rows, packed, ends = iter(packed_rows), bytearray(), array("I")
        while batch := list(islice(rows, 4096)):
            ends.extend(islice(accumulate(map(len, batch), initial=len(packed)), 1, None))
            packed += b"".join(batch)
        return structs.replace(self, packed=bytes(packed), ends=ends.tobytes())

    def for_worker(self, index: int, workers: int) -> DataTable:
        size = len(self)
        if workers == 1:
            return self
        if self.order == "once" or size > max(_SHARED_ROWS, workers):
            return self.with_rows_at(range(index, size, workers))
        if self.order == "random":
            return self
        return self.with_rows_at((index + n * workers) % size for n in range(size // gcd(size, workers)))

    def with_rows_at(self, indexes: Iterable[int]) -> DataTable:
        packed, ends = self.packed, memoryview(self.ends).cast("I")
        return self.with_rows(packed[ends[index - 1] if index else 0 : ends[index]] for index in indexes)


class Cursor:
    """One worker's position in a table."""

    def __init__(self, table: DataTable, rng: Random) -> None:
        self.table = table
        self._size = len(table)
        packed, ends = memoryview(table.packed), memoryview(table.ends).cast("I")
        self._read: Callable[[int], Row] = lambda index: _decode(packed[ends[index - 1] if index else 0 : ends[index]])
        if self._size <= _SHARED_ROWS:
            self._read = [tuple(self._read(index)) for index in range(self._size)].__getitem__
        self._random = rng.random
        self._drawn = self._peeked = 0
        self.draw = {"sequential": self._next_row, "random": self._any_row, "once": self._unused_row}[table.order]

    def peek_row(self) -> Row:
        """A row for a session's own requests, each in turn. It uses nothing up."""
        if not self._size:
            raise self._used_up()
        self._peeked += 1
        return self._read((self._peeked - 1) % self._size)

    def _next_row(self) -> Row:
        index = self._drawn
        self._drawn = index + 1
        return self._read(index % self._size)

    def _any_row(self) -> Row:
        return self._read(int(self._random() * self._size))

    def _unused_row(self) -> Row:
        if self._drawn >= self._size:
            raise self._used_up()
        return self._next_row()

    def _used_up(self) -> OutOfData:
        return OutOfData(
            f"The table {self.table.name!r} ({self.table.file}) is used up, and its order is `once`. "
            "Add rows or shorten the run."
        )


@lru_cache(1024)
def column_key(name: str) -> str:
    """`User ID`, `user-id` and `user_id` name the same column."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")
