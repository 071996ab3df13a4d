"""Noticing that the server answers repeated arguments from a cache, which would make it seem faster than it is."""

from collections.abc import Callable, Iterable
from statistics import median

from loadgen.plan.model import Entry
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Request
from loadgen.text import printable
from loadgen.workload.data.table import DataTable
from loadgen.workload.requests import templates_in
from loadgen.workload.template.syntax import expressions

PAIRS = 5
"""Of a first use and its repeat."""
FEWEST_PAIRS = 3
_MAX_TIME_S = 10.0
_SPEED_UP = 2
LEAST_GAIN_S = 0.005
_RARELY_REPEATED = 100_000
_UNIQUE = {"counter", "uuid", "idempotency_key", "random_text", "random_float"}


def may_repeat(entry: Entry, tables: dict[str, DataTable]) -> bool:
    """Whether a run is likely to send the same arguments many times."""
    choices = 1
    for name, arguments in {(each.name, each.arguments) for each in expressions(templates_in(entry))}:
        if name in _UNIQUE:
            return False
        if name in tables:
            choices *= tables[name].rows_in_file
        elif name == "random_int":
            choices *= int(arguments[1]) - int(arguments[0]) + 1
    return choices < _RARELY_REPEATED and not entry.idempotency_key


def cache_warning(used: Request, first_s: float, unused: Iterable[Request], timed: Callable[[Request], float]) -> str:
    """`used` took `first_s` on its first use, which alone could be the server warming up.

    So each of `unused` is sent twice. A server that has warmed up is as quick with new arguments as with old ones.
    """
    firsts_s: list[float] = []
    try:
        repeats_s = [timed(used)]
        for request in unused if _is_faster(repeats_s, [first_s]) else ():
            firsts_s.append(timed(request))
            repeats_s.append(timed(request))
            if not _is_faster(repeats_s, firsts_s):
                return ""
            if len(firsts_s) == PAIRS or (len(firsts_s) >= FEWEST_PAIRS and sum(firsts_s) > _MAX_TIME_S):
                break
    except Failure:
        return ""
    if len(firsts_s) < FEWEST_PAIRS:
        return ""
    first_ms, repeat_ms = median(firsts_s) * 1000, median(repeats_s) * 1000
    return (
        f"{printable(used.name, 80)} seems to be cached: in preflight, new arguments took {first_ms:,.1f} ms and "
        f"repeated ones {repeat_ms:,.1f} ms. The run repeats its arguments, so it will mostly measure the cache. "
        "Give it as many different ones as real traffic has."
    )


def _is_faster(repeats_s: list[float], firsts_s: list[float]) -> bool:
    return min(firsts_s) >= max(_SPEED_UP * max(repeats_s), max(repeats_s) + LEAST_GAIN_S)
