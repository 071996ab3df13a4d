"""Rows out of CSV, TSV, JSON and JSON Lines, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from operator import itemgetter
from typing import Any, NamedTuple, TextIO

import msgspec

from loadgen.protocol.request import Json
from loadgen.workload.data.footers import Line, without_footers
from loadgen.workload.data.table import column_key
from loadgen.workload.values import MISSING, WorkloadError, follow, parse_path

type Rows = Iterator[tuple[int, Sequence[Any]]]
"""Each row's number in the file, and its cells."""

_HEAD_LINES = 100
"""How far down the header, or the first use of a JSON key, may be."""
_ONE_COLUMN = "\x1f"
_SEPARATORS = [_ONE_COLUMN, ",", ";", "\t", "|"]
_COMMENT = re.compile(r"#(\s|$)|```\w*\s*$")


class Contents(NamedTuple):
    header: list[str]
    found: list[str]
    """The wanted columns that the file has. Rows hold these alone."""
    rows: Rows


def read_rows(file: TextIO, suffix: str, wanted: list[str], warnings: list[str]) -> Contents:
    """`warnings` fills as the rows are read."""
    if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
        raise WorkloadError("a workbook cannot be read; save the sheet as CSV")
    if suffix == ".json":
        return _from_records(_json_records(file), wanted)
    if suffix in (".jsonl", ".ndjson"):
        is_list = file.read(64).lstrip().startswith("[")
        file.seek(0)
        return _from_records(_json_records(file) if is_list else _json_lines(file), wanted)
    return _from_csv(file, wanted, warnings)


def _from_csv(file: TextIO, wanted: list[str], warnings: list[str]) -> Contents:
    csv.field_size_limit(64 << 20)
    head = list(islice(file, _HEAD_LINES))
    start, separator, header = _find_header(head, {column_key(column) for column in wanted})
    names = [column_key(name) for name in header]
    found = [column for column in wanted if column_key(column) in names and column_key(column)]
    if repeated := [column for column in found if names.count(column_key(column)) > 1]:
        raise WorkloadError(f"line {start + 1} has more than one column called {repeated[0]!r}")
    indexes = [names.index(column_key(column)) for column in found]
    lines = _csv_lines(chain(head[start:], file), start, separator, header)
    width = sum(bool(name.strip()) for name in header)
    rows = _csv_rows(without_footers(lines, width, warnings), separator, header, indexes)
    return Contents([name.strip() for name in header if name.strip()], found, rows)


def _find_header(head: list[str], wanted: set[str]) -> tuple[int, str, list[str]]:
    """The first line that names most of the wanted columns, split by the separator that best explains it."""
    declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', head[0], re.IGNORECASE) if head else None
    candidates = []
    for start, line in enumerate(head):
        if (declared and not start) or not line.strip() or line.startswith("```"):
            continue
        for separator in [declared[1]] if declared else _SEPARATORS:
            cells = next(csv.reader(head[start : start + 5], delimiter=separator, skipinitialspace=True))
            matches = len(
                wanted & {column_key(cell) for cell in cells if separator != _ONE_COLUMN or _has_no_separator(cell)}
            )
            is_comment = line.startswith("#") and len(cells) == 1
            fits = _fits_next(head[start + 1 :], separator, len(cells))
            rank = (matches, not is_comment, fits, -start if matches else len(cells), len(cells))
            candidates.append((rank, start, separator, cells))
    if not candidates:
        raise WorkloadError("it is empty")
    return max(candidates, key=itemgetter(0))[1:]


def _has_no_separator(cell: str) -> bool:
    return not any(separator in cell for separator in _SEPARATORS)


def _fits_next(lines: list[str], separator: str, width: int) -> bool:
    """Whether the next row is as wide. A title that happens to be a column's name has a wider header below it."""
    lines = [line for line in lines if line.strip(",; \t\r\n") and not line.startswith("#")][:5]
    return width > 1 and len(next(csv.reader(lines, delimiter=separator), [])) <= width


def _csv_lines(lines: Iterator[str], line: int, separator: str, header: list[str]) -> Iterator[Line]:
    between_rows = False

    def without_comments() -> Iterator[str]:
        nonlocal between_rows, line
        for text in lines:
            line += 1
            if not (between_rows and text[0] in "#`" and _COMMENT.match(text)):
                between_rows = False
                yield text

    # Spaces after a separator are layout only in a file whose header is laid out so.
    padded = any(name != name.strip() for name in header[:-1])
    first = next(lines)
    spaced = separator + " " in first
    lines = chain([first], lines)
    reader = csv.reader(without_comments(), delimiter=separator, skipinitialspace=spaced, strict=not padded)
    width = len(header)
    try:
        next(reader)
        between_rows = True
        for cells in reader:
            between_rows = True
            if not (cells and cells[0].strip()) and not "".join(cells).strip():
                yield line, []
            elif (cells != header or width == 1) if len(cells) == width else not cells[0].startswith("#"):
                yield line, [cell.strip() for cell in cells] if padded else cells
    except csv.Error as error:
        raise WorkloadError(f"line {line}: {error}; a quote within a quoted cell is written twice") from None


def _csv_rows(lines: Iterator[Line], separator: str, header: list[str], indexes: list[int]) -> Rows:
    width, needed = len(header), max(indexes, default=-1) + 1
    # With one index, itemgetter would return the cell and not a row.
    pick = itemgetter(*indexes) if len(indexes) > 1 else itemgetter(slice(min(indexes, default=0), needed))
    for line, cells in lines:
        if len(cells) != width and (len(cells) < needed or "".join(cells[width:]).strip()):
            raise WorkloadError(
                f"line {line} has {len(cells)} cells where the header has {width}; "
                f"give it every cell, and put quotes round any that holds {separator!r}"
            )
        yield line, pick(cells)


def _json_lines(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    decode = msgspec.json.Decoder().decode
    for number, line in enumerate(lines, 1):
        try:
            yield number, decode(line)
        except msgspec.DecodeError as error:
            if line.strip() and not line.lstrip().startswith(("#", "//", "```")):
                raise WorkloadError(f"line {number}: {error}") from None


def _json_records(file: TextIO) -> Iterator[tuple[int, Any]]:
    """A list, an object that holds one list, or JSON Lines in a file named .json."""
    if not (text := _json_text(file)).strip():
        raise WorkloadError("it is empty")
    try:
        # Raw leaves each row unparsed until it is read, so the whole file is never held as objects.
        document: Any = msgspec.json.decode(text, type=list[msgspec.Raw] | dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise WorkloadError(_with_line(str(error), text)) from None
        file.seek(0)
        yield from _json_lines(file)
        return
    if isinstance(document, dict):
        lists = [value for value in document.values() if memoryview(value)[0] == ord("[")]
        if len(lists) != 1:
            raise WorkloadError(f"it should hold one list of rows, and holds {len(lists)}")
        document = msgspec.json.decode(lists[0], type=list[msgspec.Raw])
    try:
        yield from enumerate(map(msgspec.json.Decoder().decode, document), 1)
    except msgspec.DecodeError as error:
        raise WorkloadError(str(error)) from None


def _with_line(message: str, text: bytes) -> str:
    return re.sub(r"\(byte (\d+)\)", lambda found: f"(line {text.count(b'\n', 0, int(found[1])) + 1})", message)


def _json_text(file: TextIO) -> bytes:
    """No JSON string holds a line break, so a line that begins like a comment or a Markdown fence is one."""
    return re.sub(rb"\n[ \t]*(?:#|//|```).*", b"\n", b"\n" + file.read().encode())[1:]


def _from_records(records: Iterator[tuple[int, Any]], wanted: list[str]) -> Contents:
    """A row that is no object has the one column `value`."""
    objects = ((number, record if type(record) is dict else {"value": record}) for number, record in records)
    head = list(islice(objects, _HEAD_LINES))
    header = list(dict.fromkeys(key for _, record in head for key in record))
    found = [column for column in wanted if any(_field(record, column, MISSING) is not MISSING for _, record in head)]

    rows = (
        (number, [record[column] if column in record else _field(record, column, None) for column in found])
        for number, record in chain(head, objects)
        if record
    )
    return Contents(header, found, rows)


def _field(record: Json, column: str, default: Any) -> Any:
    name = column_key(column)
    for key, value in record.items():
        if column_key(key) == name:
            return value
    value = follow(record, parse_path(column)) if column else MISSING
    return default if value is MISSING else value
