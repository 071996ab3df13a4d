"""Leaving out the totals and notes that a spreadsheet's author put among its rows, and saying which."""

import re
from collections.abc import Iterable, Iterator

from loadgen.secrets.masking import masked
from loadgen.workload.values import short_line

type Line = tuple[int, list[str]]
"""A row's line in the file, and its cells: none if it is blank."""

_WORDS = "totals?|totale|totaal|sub-? ?totals?|grand total|sum|summe|zwischensumme|gesamt|gesamtsumme|average|count"
_LABEL = re.compile(
    rf"\s*(?:(?:{_WORDS})(?: \(?\w+\)?){{0,2}}|\w+(?: \w+)? total)[\s:;,]*(?P<figure>(?<=[:;,\s])[\d.,]+)?\s*"
    r"|\s*\(?(?P<rows>\d+) (?:rows?|records?)(?: affected| selected)?\)?\.?\s*",
    re.IGNORECASE,
)
_MAY_BE_LABEL = re.compile("tota|sum|gesamt|average|count| row| record").search
"""A quicker test, since every row gets one."""
_ONLY_A_LABEL = re.compile(r"\s*(?:sub-? ?total|grand total|zwischensumme|gesamtsumme)|.*:", re.IGNORECASE)
_BARE_LABEL = re.compile(rf"(?:{_WORDS})(?:[\s:;,]+[\d.,]+)?", re.IGNORECASE)
_FIGURE = re.compile(r"\W{0,3}\d[\d.,'\s]*\W{0,3}|=\w+\(.*|-")
_NOTE = re.compile(r"\s*(?:(?:sources?|notes?):|(?:generated|exported|printed) (?:on|at|by|from)\b|\* )", re.IGNORECASE)
_KEPT = "is sent as data. If it is a total, delete it"
_MAX_FOOTER_ROWS = 20
_MAX_WARNINGS = 5


def without_footers(lines: Iterable[Line], width: int, warnings: list[str]) -> Iterator[Line]:
    """The rows that are data. Warnings about the others, and about doubtful ones, go to `warnings`.

    A row that may be part of a footer is held back until what follows it shows whether it is.
    """
    held: list[tuple[Line, bool]] = []  # Each with whether it is a total, not a note.
    # In a file that is spaced out, with a blank line before every row, a gap marks no footer.
    after_gap = follows_data = is_spaced_out = False
    skipped = 0

    def warn(line: Line, what: str) -> None:
        if len(warnings) < _MAX_WARNINGS:
            warnings.append(f'line {line[0]}, "{short_line(masked(_first(line)), 40)}", {what}')

    def skip(line: Line) -> None:
        nonlocal skipped
        skipped += len(warnings) >= _MAX_WARNINGS
        warn(line, "is skipped as a total or a note. If it is data, move it up among the other rows")

    def release() -> Iterator[Line]:
        for line, is_total in held:
            if is_total and _is_bare(line):
                warn(line, _KEPT)
            yield line
        held.clear()

    for line in lines:
        cells = line[1]
        if not cells:
            if held and held[-1][1] and not is_spaced_out and not after_gap:
                skip(held.pop()[0])
            after_gap = True
            continue
        is_set_off = after_gap and follows_data and not is_spaced_out
        first = cells[0] or _first(line)
        label = _LABEL.fullmatch(first) if len(first) < 60 and _MAY_BE_LABEL(first.lower()) else None
        if label and follows_data and _is_total(label, cells, is_set_off):
            if is_set_off or label["rows"] or _ONLY_A_LABEL.match(label[0]):
                skip(line)
            else:
                held.append((line, True))
        elif (is_set_off or held or (after_gap and follows_data and len(cells) < width)) and _is_note(cells, width):
            held.append((line, False))
        else:
            if held:
                yield from release()
            yield line
            is_spaced_out, after_gap, follows_data = after_gap and (is_spaced_out or not follows_data), False, True
        if len(held) > _MAX_FOOTER_ROWS:
            yield from release()
    for line, is_total in held:
        if is_total and not _is_bare(line):
            # "Total sales", but also "Total Recall".
            warn(line, _KEPT)
            yield line
        else:
            skip(line)
    if skipped:
        warnings.append(f"{skipped:,} more such rows are skipped")


def _first(line: Line) -> str:
    return next(filter(None, map(str.strip, line[1])))


def _is_bare(line: Line) -> bool:
    return _BARE_LABEL.fullmatch(_first(line)) is not None


def _is_total(label: re.Match[str], cells: list[str], is_set_off: bool) -> bool:
    """A label with only figures beside it. With none, it may be a word in a list of words."""
    others = [cell.strip() for cell in cells if cell.strip()][1:]
    return all(map(_FIGURE.fullmatch, others)) and bool(others or label["figure"] or label["rows"] or is_set_off)


def _is_note(cells: list[str], width: int) -> bool:
    filled = [cell for cell in cells if cell.strip()]
    return bool(_NOTE.match(filled[0])) or (width > 1 and len(filled) == 1 and " " in filled[0].strip())
