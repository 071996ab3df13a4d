"""The plan's tables: read on the master, and shared out between preflight and the workers."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec

from loadgen.errors import CannotStart
from loadgen.plan.model import DataFile, Plan
from loadgen.workload.data.convert import shape
from loadgen.workload.data.datafile import Rows, read_rows
from loadgen.workload.data.dates import ISO_DATE, ISO_TIME
from loadgen.workload.data.table import Column, DataTable, column_key
from loadgen.workload.mix import PREFLIGHT_TRIES
from loadgen.workload.preflight.caching import PAIRS
from loadgen.workload.requests import templates_in
from loadgen.workload.template.syntax import expressions, names_in
from loadgen.workload.values import WorkloadError

type Tables = dict[str, DataTable]

MAX_FILE_BYTES = 512 << 20

_ALL_OF_SHAPE = {
    known: re.compile(rf"{cell}(?:\n{cell})*+", re.ASCII)
    for known, cell in {
        "integer": r"-?\d{1,30}",
        "point, fraction": r"-?\d{1,30}(?:\.\d{1,30})?",
        "comma, fraction": r"-?\d{1,30}(?:,\d{1,30})?",
        shape("2000-01-01"): ISO_DATE,
        shape("2000-01-01 12:00"): f"{ISO_DATE}[T ]{ISO_TIME}Z?",
    }.items()
}
"""For common shapes, a pattern for many such cells, a line each. One match is faster than a look at each cell."""


def read_tables(plan: Plan) -> Tables:
    """Keeps only the columns that the plan uses. One that a file lacks is left for `check_templates` to name."""
    used = list(expressions([plan.target.headers, *map(templates_in, plan.workload)]))
    tables, problems = {}, []
    for name, source in plan.data.items():
        wanted = {column_key(expression.path): expression.path for expression in used if expression.name == name}
        try:
            tables[name] = _read_table(name, source, list(wanted.values()))
        except OSError as error:
            problems.append(f"data.{name}: cannot read {source.file}: {error.strerror}.")
        except UnicodeError:
            problems.append(f"data.{name}: {source.file} is not UTF-8. Save it again as UTF-8 (in Excel, CSV UTF-8).")
        except (WorkloadError, csv.Error, RecursionError, OverflowError) as error:
            problems.append(f"data.{name}: {source.file}: {error}.")
    if problems:
        raise CannotStart("\n".join(problems))
    return tables


def reserve_for_preflight(plan: Plan, tables: Tables) -> tuple[Tables, Tables]:
    """Tables for preflight and for the run. Of a `once` table, preflight takes one row for each entry that uses it."""
    for_preflight, for_run = {}, {}
    for name, table in tables.items():
        users = sum(name in names_in([plan.target.headers, templates_in(entry)]) for entry in plan.workload)
        rows = users if table.order == "once" else max(users, 1) * (PREFLIGHT_TRIES + PAIRS)
        if table.order == "once" and len(table) <= rows:
            raise CannotStart(
                f"data.{name}: {table.file} has too few rows for the order `once`: "
                f"preflight takes {rows}, which leaves none for the run."
            )
        for_preflight[name] = table.with_rows_at(range(min(rows, len(table))))
        for_run[name] = table.with_rows_at(range(rows, len(table))) if rows and table.order == "once" else table
    return for_preflight, for_run


def _read_table(name: str, source: DataFile, wanted: list[str]) -> DataTable:
    path = Path(source.file)
    if path.stat().st_size > MAX_FILE_BYTES:
        raise WorkloadError(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB")
    with path.open(encoding="utf-8-sig", newline="") as file:
        warnings: list[str] = []
        header, found, rows = read_rows(file, path.suffix.lower(), wanted, warnings)
        table = DataTable(
            name, source.order, path.name, header, [Column(column_key(column)) for column in found], warnings
        )
        table = table.with_rows(_packed(rows if found else islice(rows, 1), table.columns))
    table.rows_in_file = len(table)
    if not table.rows_in_file:
        raise WorkloadError("it has no rows")
    return table


def _packed(rows: Rows, columns: list[Column]) -> Iterator[bytes]:
    encode = msgspec.msgpack.Encoder().encode
    while batch := list(islice(rows, 256)):
        lines, cells = zip(*batch, strict=True)
        for column, values in zip(columns, zip(*cells, strict=True), strict=True):
            _note_shapes(column, lines, values)
        yield from map(encode, cells)


def _note_shapes(column: Column, lines: tuple[int, ...], values: tuple[Any, ...]) -> None:
    # A column with free text can only be sent as strings, so its other cells no longer matter.
    if "text" in column.examples:
        return
    cells: Iterable[tuple[Any, int]] = zip(values, lines, strict=True)
    if set(map(type, values)) == {str}:
        joined = "\n".join(values)
        if joined.count("\n") < len(values) and any(
            known in column.examples and alike.fullmatch(joined) for known, alike in _ALL_OF_SHAPE.items()
        ):
            return
        cells = sorted(dict(reversed(list(cells))).items(), key=itemgetter(1))
    for value, line in cells:
        if (found := shape(value)) not in column.examples:
            column.examples[found] = (line, value[:200] if found == "text" else value)
