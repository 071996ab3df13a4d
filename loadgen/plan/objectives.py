"""What a run, a tool or a flow must achieve."""

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

import re
from typing import Annotated, Any

from pydantic import Field

from loadgen.plan.section import Mistake, Section
from loadgen.plan.values import Duration, GrowthRate, Rate, Share, latency_s

PERCENTILE_KEY = r"^[pP](\d+(?:[._]\d+)?)$"


class Slo(Section):
    """Objectives. Any percentile of latency is a key, such as `p99: 250ms` or `p99.9: 1s`."""

    advice = dict.fromkeys(
        ("latency", "mean", "avg", "average", "median", "max"), "Name a percentile of latency, such as p50 or p99."
    )

    percentiles: dict[Annotated[float, Field(gt=0, le=100)], Duration] = {}
    """Percentile to seconds: how `p99: 250ms` is held."""
    errors: Share | None = None
    """The largest share of calls that may be other than ok, timeouts and drops included."""
    goodput: Rate | None = None
    """The fewest ok calls a second."""
    memory_growth: GrowthRate | None = None
    """How fast the server's memory may still be growing after a constant load, such as 5MiB/min."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        if not isinstance(written, dict):
            return written
        rest, limits_s = {}, dict[float, float]()
        for key, value in written.items():
            if not (match := re.match(PERCENTILE_KEY, key)):
                rest[key] = value
                continue
            digits = match[1].replace("_", ".")
            try:
                if not 0 < float(digits) <= 100:
                    near = f' Did you mean "p{digits[:2]}.{digits[2:6]}"?' if digits.isdigit() and digits[2:] else ""
                    raise ValueError(f"A percentile lies above 0 and up to 100.{near}")
                if float(digits) in limits_s:
                    raise ValueError("This percentile is given twice. Keep one.")
                if (limit_s := latency_s(value)) <= 0:
                    raise ValueError("This must be more than 0.")
                limits_s[float(digits)] = limit_s
            except ValueError as error:
                mistakes.append(((key,), str(error)))
        held = rest.get("percentiles", {})
        return rest | {"percentiles": held | limits_s} if isinstance(held, dict) else rest
