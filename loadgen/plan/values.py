"""Single values as people write them, each as a type that holds the plain number or text."""

import math
import re
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo, WithJsonSchema

from loadgen.plan.section import refusal

_NUMBER = r"[-+]?(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:e[-+]?\d{1,3})?"
_QUANTITY = re.compile(rf"({_NUMBER})\s*([^\d\s.,+-]*)\s*")
_SECONDS = {
    name: Decimal(seconds)
    for seconds, names in {
        "0.000001": "us µs μs usec microsecond microseconds",
        "0.001": "ms msec millisecond milliseconds",
        "1": "s sec secs second seconds",
        "60": "m min mins minute minutes",
        "3600": "h hr hrs hour hours",
        "86400": "d day days",
    }.items()
    for name in names.split()
}
_BYTES = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmg", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024))
}
YEAR_S = 365 * 86400
MAX_USERS = 1_000_000
MAX_RATE = 100_000_000


def _quantities(written: Any, advice: str) -> list[tuple[Decimal, str]]:
    """`1m30s` as [(1, "m"), (30, "s")]."""
    text = re.sub(r"(?<=\d)_(?=\d)", "", str(written).strip().lower()) if isinstance(written, str | int | float) else ""
    if re.search(r"\d,\d", text):
        raise ValueError(f"A comma in a number is ambiguous: write 1500 or 1.5. {advice}")
    found: list[tuple[Decimal, str]] = []
    position = 0
    while len(found) < 6 and (match := _QUANTITY.match(text, position)):
        found.append((Decimal(match[1]), match[2]))
        position = match.end()
    if not found or position < len(text):
        raise ValueError(advice)
    return found


def _scaled(written: Any, units: dict[str, Any], advice: str) -> Decimal:
    (number, unit), *more = _quantities(written, advice)
    if more or unit not in units:
        raise ValueError(advice)
    return number * Decimal(units[unit])


def seconds(written: Any) -> float:
    advice = "Write a duration, such as 250ms, 30s or 1m30s."
    parts = _quantities(written, advice)
    if len(parts) == 1 and not parts[0][1]:
        return float(parts[0][0])
    if any(unit not in _SECONDS for _, unit in parts) or any(number < 0 for number, _ in parts[1:]):
        raise ValueError(advice)
    return float(sum(number * _SECONDS[unit] for number, unit in parts))


def latency_s(written: Any) -> float:
    limit_s = seconds(written)
    if not str(written).strip()[-1].isalpha():
        raise ValueError(f"A bare number is ambiguous here. Write {limit_s:g}ms or {limit_s:g}s.")
    return limit_s


def _run_time_s(written: Any) -> float:
    if written == math.inf or str(written).strip().lower() == "forever":
        return math.inf
    if (run_time_s := seconds(written)) > YEAR_S:
        raise ValueError("This is over a year. Write forever for a run with no end.")
    return run_time_s


def _share(written: Any, info: ValidationInfo) -> float:
    share = float(_scaled(written, {"": 1, "%": "0.01"}, "Write a share, such as 1% or 0.01."))
    from_code = isinstance(written, float) and info.context is None
    if share >= 1 and "%" not in str(written) and not from_code:
        raise ValueError(f"A bare {share:g} is ambiguous. Write {share:g}%, or a fraction below 1.")
    if not 0 <= share <= 1:
        raise ValueError("A share lies between 0% and 100%.")
    return share


def _size(written: Any) -> int:
    return int(_scaled(written, _BYTES, "Write a size, such as 512, 64KiB or 1 MB."))


def _per_second(written: Any, units: dict[str, Any], advice: str) -> Decimal:
    """`600/min` as 10. With no period, it is a second."""
    amount, slash, period = str(written).partition("/")
    if (period_s := _SECONDS.get(period.strip().lower()) if slash else 1) is None:
        raise ValueError(advice)
    return _scaled(amount, units, advice) / period_s


def _rate(written: Any) -> float:
    return float(_per_second(written, {"": 1, "rps": 1, "k": 1000}, "Write a rate, such as 500, 500/s or 600/min."))


def _bytes_per_minute(written: Any, info: ValidationInfo) -> float:
    advice = "Write a size and a period, such as 5MiB/min or 100 MB/h."
    if "/" in str(written):
        return float(_per_second(written, _BYTES, advice) * 60)
    if type(written) in (int, float) and info.context is None:  # From code, not from a file.
        return float(written)
    raise ValueError(advice)


def is_written_as_rate(written: Any) -> bool:
    return isinstance(written, str) and ("/" in written or written.strip().lower().endswith("rps"))


def _number(written: Any) -> float:
    return float(_scaled(written, {"": 1}, "Write a number."))


def whole(written: Any, advice: str = "Write a whole number.") -> int:
    number = _scaled(written, {"": 1}, advice)
    if number != int(number):
        raise ValueError(advice)
    return int(number)


def text(written: Any) -> str:
    if isinstance(written, bool):
        return str(written).lower()
    if not isinstance(written, str | int | float | date | Path):
        raise ValueError("Write text here, in quotes if it is empty or starts with a bracket.")
    return str(written)


def choice(written: Any) -> Any:
    return str(written).strip().lower().replace("_", "-") if isinstance(written, str | date) else written


def _one_or_many(written: Any) -> Any:
    return written if isinstance(written, list | tuple) else [written]


def absolute(path: str, base: Path) -> str:
    """A path that starts with a variable is left for the worker to complete."""
    if path.startswith("${"):
        return path
    try:
        return str(base.absolute() / Path(path).expanduser())
    except RuntimeError:
        raise ValueError("The home folder in this path is not known.") from None


def _path(path: str, info: ValidationInfo) -> str:
    if "\0" in path:
        raise ValueError("A path cannot hold a NUL character.")
    return absolute(path, info.context["base"]) if info.context else path


def _json(value: Any, place: tuple[str | int, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {text(key): _json(item, (*place, str(key))) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json(item, (*place, index)) for index, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        raise refusal([(place, "JSON has no such number. Put it in quotes to send it as text.")])
    return str(value) if isinstance(value, date) else value


def _written_as(*examples: str, kind: str = "number", pattern: str = r"^\s*\+?\.?\d") -> WithJsonSchema:
    return WithJsonSchema({"type": [kind, "string"], "minimum": 0, "pattern": pattern, "examples": list(examples)})


SCALAR = {"type": ["string", "number", "boolean"]}
ANY_CASE = BeforeValidator(choice)
JSON_ONLY = BeforeValidator(lambda value: _json(value))

Text = Annotated[str, BeforeValidator(text), WithJsonSchema(SCALAR)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(text), WithJsonSchema(SCALAR)]
Names = Annotated[
    list[Name], BeforeValidator(_one_or_many), WithJsonSchema({"anyOf": [SCALAR, {"type": "array", "items": SCALAR}]})
]
FilePath = Annotated[Name, AfterValidator(_path)]
JsonObject = Annotated[dict[str, Any], JSON_ONLY]
Switch = Annotated[bool, WithJsonSchema({"anyOf": [{"type": "boolean"}, {"enum": ["yes", "no", "on", "off"]}]})]

_DURATION = _written_as("250ms", "30s", "1m30s")
Pause = Annotated[float, Field(ge=0, le=YEAR_S), BeforeValidator(seconds), _DURATION]
Duration = Annotated[float, Field(gt=0, le=YEAR_S), BeforeValidator(seconds), _DURATION]
RunTime = Annotated[
    float,
    Field(gt=0),
    BeforeValidator(_run_time_s),
    PlainSerializer(lambda value: "forever" if value == math.inf else value, when_used="json"),
    _written_as("30s", "5m", "forever", pattern=r"^\s*\+?\.?\d|^forever$"),
]
Share = Annotated[
    float,
    BeforeValidator(_share),
    PlainSerializer(lambda value: "100%" if value == 1 else value, when_used="json"),
    WithJsonSchema(
        {"type": ["number", "string"], "minimum": 0, "exclusiveMaximum": 1, "pattern": r"%\s*$|^0?\.\d|^0$"}
    ),
]
Size = Annotated[int, Field(ge=0, le=1 << 32), BeforeValidator(_size), _written_as("64KiB", "1 MB")]
Rate = Annotated[float, Field(gt=0, le=MAX_RATE), BeforeValidator(_rate), _written_as("500/s")]
RateOrZero = Annotated[float, Field(ge=0, le=MAX_RATE), BeforeValidator(_rate), _written_as("500/s")]
GrowthRate = Annotated[
    float,
    Field(ge=0, le=1 << 50),
    BeforeValidator(_bytes_per_minute),
    PlainSerializer(lambda value: f"{value:.15g}B/min", when_used="json"),
    WithJsonSchema({"type": "string", "pattern": r"^\s*\.?\d.*/", "examples": ["5MiB/min"]}),
]
Positive = Annotated[float, Field(gt=0, le=1e9), BeforeValidator(_number), _written_as()]
_WHOLE = BeforeValidator(lambda written: whole(written))
Whole = Annotated[int, Field(ge=0, le=2**63 - 1), _WHOLE, _written_as(kind="integer")]
Count = Annotated[int, Field(ge=1, le=MAX_USERS), _WHOLE, _written_as(kind="integer")]
CountOrZero = Annotated[int, Field(ge=0, le=MAX_USERS), _WHOLE, _written_as(kind="integer")]


def count_or(*words: str) -> BeforeValidator:
    advice = f"Write a whole number from 1 up, or {' or '.join(words)}."

    def read(written: Any) -> int | str:
        if (word := str(choice(written)).replace(" ", "-")) in words:
            return word
        if not 1 <= (count := whole(written, advice)) <= MAX_RATE:
            raise ValueError(advice)
        return count

    return BeforeValidator(read)
