"""Dates and times as people and spreadsheets write them, turned into what a schema's `format` asks for."""

import re
from collections.abc import Callable, Collection
from datetime import date, time
from functools import lru_cache
from typing import Any, NamedTuple

DATE_FORMATS = ("date", "date-time", "time")

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:end]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for end in (3, 4, None)}
_DATE = (
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>\. |[-./ ])"
    r"(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[.,] |[-./ ])(?P<third>\d{1,4})"
)
_TIME = (
    r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?(?:\s?(?P<half>[ap])\.?m\.?)?"
    r" ?(?:z|utc|gmt)?(?:(?P<zone_hours>[-+](?:[01]\d|2[0-3]))(?::?(?P<zone_minutes>[0-5]\d))?)?"
)
_WRITTEN = re.compile(rf"(?:{_DATE}(?:t|,? +|$))?(?:{_TIME})?", re.IGNORECASE)

ISO_DATE = r"[12]\d{3}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
"""Matches only real dates. It leaves out the 29th of February, which depends on the year."""
ISO_TIME = r"(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d{1,9})?"
_FINISHED = {"date": ISO_DATE, "time": f"{ISO_TIME}Z", "date-time": f"{ISO_DATE}T{ISO_TIME}Z"}

_DAY_FIRST, _MONTH_FIRST, _EITHER = "day first", "month first", "either first"


class _ParsedDate(NamedTuple):
    dates: dict[str, date]
    """By the order of day and month that gives each; under "" where the order plays no part."""
    clock: str
    """As RFC 3339 writes it, or ""."""
    is_dotted: bool

    @property
    def order(self) -> str:
        return _EITHER if len(self.dates) > 1 else next(iter(self.dates), "")

    @property
    def is_midnight(self) -> bool:
        return re.match(r"00:00:00(\.0+)?[-+Z]", self.clock) is not None


def date_shape(text: str) -> str | None:
    """Texts of one shape convert to the same formats."""
    if not (parsed := _read(text)):
        return None
    clock = "midnight" if parsed.is_midnight else "time" if parsed.clock else ""
    return f"{'date' if parsed.dates else ''}/{clock}/{'dotted' if parsed.is_dotted else ''}/{parsed.order}"


def date_converter(wanted: str, shapes: Collection[str]) -> Callable[[Any], str]:
    """`shapes` are those of the whole column. The function raises ValueError with the reason."""
    orders = {shape.rpartition("/")[2] for shape in shapes} & {_DAY_FIRST, _MONTH_FIRST}
    is_finished = re.compile(_FINISHED[wanted], re.ASCII).fullmatch

    def convert(value: Any) -> str:
        if type(value) is str and is_finished(value):
            return value
        parsed = _read(value) if type(value) is str else None
        if not parsed or not (parsed.clock if wanted == "time" else parsed.dates):
            example = {"date": "2026-12-31", "time": "14:30:00"}.get(wanted, "2026-12-31 14:30:00")
            raise ValueError(f"is not a {wanted} that can be read; write it like {example}")
        if wanted == "time":
            if parsed.dates:
                raise ValueError("has a date, which a time would lose")
            return parsed.clock
        day = _date_in_column_order(parsed, orders).isoformat()
        if wanted == "date-time":
            return f"{day}T{parsed.clock or '00:00:00Z'}"
        if parsed.clock and not parsed.is_midnight:
            raise ValueError("has a time of day, which a date would lose")
        return day

    return convert


def _date_in_column_order(parsed: _ParsedDate, orders: set[str]) -> date:
    if parsed.order and len(orders) > 1:
        raise ValueError("is in a column that has the day first in some rows and the month in others; write 2026-12-31")
    if parsed.order != _EITHER:
        return parsed.dates[parsed.order]
    if orders or parsed.is_dotted:
        return parsed.dates[next(iter(orders), _DAY_FIRST)]
    either = " or ".join(map(date.isoformat, parsed.dates.values()))
    raise ValueError(f"could be {either}, and no other row settles it; write the column's dates in that form")


@lru_cache(4096)
def _read(text: str) -> _ParsedDate | None:
    found = _WRITTEN.fullmatch(text.strip()) if len(text) < 64 else None
    if not found or not found[0]:
        return None
    try:
        return _ParsedDate(_dates(found) if found["first"] else {}, _clock(found), "." in (found["mark"] or ""))
    except ValueError, KeyError:
        return None


def _dates(found: re.Match[str]) -> dict[str, date]:
    first, second, third = (part.lower() for part in found.group("first", "second", "third"))
    if first.isalpha():
        return {"": date(_year(third), _MONTHS[first], int(second))}
    if len(first) == 4:
        return {"": date(int(first), _MONTHS.get(second) or int(second), int(third))}
    if second.isalpha():
        return {"": date(_year(third), _MONTHS[second], int(first))}
    if len(third) == 2 and found["mark"] == "-":
        raise ValueError("the year could be at either end")
    year, one, other = _year(third), int(first), int(second)
    if one == other:
        return {"": date(year, one, one)}
    dates = {_DAY_FIRST: date(year, other, one)} if other <= 12 else {}
    return dates if dates and one > 12 else dates | {_MONTH_FIRST: date(year, one, other)}


def _year(written: str) -> int:
    """Two digits are read as POSIX reads them."""
    if len(written) not in (2, 4):
        raise ValueError(written)
    return int(written) if len(written) == 4 else int(written) + (1900 if written >= "69" else 2000)


def _clock(found: re.Match[str]) -> str:
    if not found["hour"]:
        return ""
    hour = int(found["hour"])
    if found["half"]:
        if hour > 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (found["half"] in "pP")
    whole = time(hour, int(found["minute"]), int(found["seconds"] or 0)).isoformat()
    fraction = f".{found['fraction']}" if found["fraction"] else ""
    zone = f"{found['zone_hours']}:{found['zone_minutes'] or '00'}" if found["zone_hours"] else "Z"
    return whole + fraction + zone
