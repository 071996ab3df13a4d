"""What to call: the entries of a workload, and the data that fills them."""

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from loadgen.plan.objectives import Slo
from loadgen.plan.section import Mistake, Section, listed
from loadgen.plan.values import (
    ANY_CASE,
    Count,
    FilePath,
    JsonObject,
    Name,
    Names,
    Pause,
    Positive,
    Size,
    Switch,
    seconds,
)
from loadgen.secrets.variables import TEMPLATE

Method = Literal["ping", "server/discover", "tools/list", "prompts/list", "resources/list", "resources/templates/list"]

_CALLS = ("tool", "resource", "prompt", "complete", "method")
_KINDS = (*_CALLS, "flow", "parallel", "think")
_FITS = {
    **dict.fromkeys(("steps", "finally"), ("flow",)),
    "args": ("tool", "resource", "prompt", "complete"),
    **dict.fromkeys(("task", "idempotency_key"), ("tool",)),
    **dict.fromkeys(("expect", "save", "progress", "retry"), _CALLS),
    "slo": (*_CALLS, "flow"),
}


def _compiling(pattern: str) -> str:
    try:
        re.compile(TEMPLATE.sub("x", pattern))
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"This is not a regular expression: {error}.") from None
    return pattern


class Think(Section):
    """A pause: `2s` is fixed, `1s..3s` is uniform, and a mapping gives any distribution."""

    short_form = {"type": ["number", "string"], "minimum": 0, "pattern": r"^\s*\.?\d", "examples": ["2s", "1s..3s"]}

    distribution: Annotated[Literal["fixed", "uniform", "exponential", "lognormal"], ANY_CASE] = "fixed"
    """How pauses vary; uniform if only min and max are given."""
    mean: Pause = 0.0
    """The mean pause."""
    min: Pause = 0.0
    """The shortest pause."""
    max: Pause | None = None
    """The longest pause."""
    sigma: Annotated[float, Field(ge=0, le=10, allow_inf_nan=False)] = 0.5
    """The spread of a lognormal distribution."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        if isinstance(written, str | int | float):
            low, is_range, high = (part.strip() for part in str(written).partition(".."))
            # In `100..300ms` the unit is that of both ends.
            if low[-1:].isdigit() and (upper := re.fullmatch(r"[\d.]+(\D*)", high)):
                low += upper[1]
            written = {"min": seconds(low), "max": seconds(high)} if is_range else {"mean": seconds(low)}
        if not isinstance(written, dict):
            return written
        if "max" in written and "mean" not in written:
            written = {"distribution": "uniform"} | written
        if str(written.get("distribution")).lower() == "uniform":
            with suppress(ValueError):  # The field reports it.
                low_s = seconds(written.get("min", 0))
                if "max" in written:
                    return {"mean": (low_s + seconds(written["max"])) / 2} | written
                return {"max": max(2 * seconds(written.get("mean")) - low_s, 0)} | written
        return written

    def value_mistakes(self) -> Iterator[Mistake]:
        if self.max is not None and self.max < self.min:
            yield (), "The longest pause is below the shortest. Swap them."
        elif self.distribution == "uniform":
            if self.max is None or abs(self.min + self.max - 2 * self.mean) > 1e-6:
                yield (), "A uniform pause takes min and max, and its mean lies halfway."
        elif self.distribution != "fixed" and not self.mean:
            yield (), "This distribution needs a mean above 0."
        elif self.mean < self.min or (self.max is not None and self.mean > self.max):
            yield (), "Give a mean that lies between min and max."


class Expect(Section):
    """What a result must be like to count as ok. With it, text that begins as an error is no failure in itself."""

    contains: Names = []
    """Text that the result must hold: one piece, or a list of them."""
    regex: Annotated[Name, AfterValidator(_compiling)] | None = None
    """A regular expression that must match somewhere in the result."""
    equals: JsonObject = {}
    """Path to value."""
    min_size: Size | None = None
    """The smallest result."""
    max_size: Size | None = None
    """The largest result."""
    output_schema: Switch | None = None
    """False turns off the check against the tool's output schema. True refuses a tool that has none."""

    def value_mistakes(self) -> Iterator[Mistake]:
        if self.min_size is not None and self.max_size is not None and self.max_size < self.min_size:
            yield ("max_size",), "This is below min_size, so no result could pass."


class RetryPolicy(Section):
    """When to send a failed call again. A bare number is the attempts."""

    short_form = {"type": "integer", "minimum": 1, "maximum": 100}

    attempts: Annotated[Count, Field(le=100)] = 3
    """The most times that a call is sent, the first included."""
    backoff: Pause = 0.1
    """The wait before the second attempt."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        return {"attempts": written} if isinstance(written, str | int | float) else written


class Entry(Section):
    """One call, or in `flow` a sequence of them. A bare name is a tool."""

    short_form = {"type": "string", "minLength": 1}
    advice = dict.fromkeys(("arguments", "params", "input"), 'Did you mean "args"?') | {
        "uri": 'Did you mean "resource"?'
    }

    tool: Name | None = None
    """The tool to call."""
    resource: Name | None = None
    """The URI to read."""
    prompt: Name | None = None
    """The prompt to get."""
    complete: Name | None = None
    """A prompt's name or a resource template, with the one argument to complete in `args`."""
    method: Annotated[Method, ANY_CASE] | None = None
    """A request that takes no arguments."""
    flow: Name | None = None
    """The name of a sequence of `steps`, run in one session."""
    steps: list[Entry] = []
    """A flow's calls and pauses, in order."""
    finally_: list[Entry] = Field(default=[], alias="finally")
    """Steps that end a flow, whether or not the others failed."""
    parallel: list[Entry] = []
    """Within a flow: calls that are made at once."""
    think: Think | None = None
    """Within a flow: a pause."""
    name: Name | None = None
    """The entry's label in reports. Entries that share one are counted together."""
    args: JsonObject | None = None
    """The arguments, which may hold templates; generated from the tool's schema if absent."""
    weight: Positive = 1.0
    """How often this entry is chosen, relative to the others."""
    expect: Expect | None = None
    save: dict[str, Name] = {}
    """Variable to path, for later steps of the flow."""
    progress: Switch = False
    """Ask for progress notifications."""
    task: Switch = False
    """Run the tool as a task, timed to its final result."""
    retry: RetryPolicy | None = None
    idempotency_key: Name | None = None
    """The argument that gets a fresh key for each call, kept over its retries."""
    slo: Slo | None = None

    @property
    def label(self) -> str:
        return self.name or self.tool or self.resource or self.prompt or self.complete or self.flow or self.method or ""

    @property
    def inner(self) -> list[Entry]:
        """The entries directly within this one, in order."""
        return [*self.steps, *self.finally_, *self.parallel]

    def with_calls_updated(self, changes: Callable[[Entry], dict[str, Any]]) -> Entry:
        """A copy in which each call, in order, has the fields that `changes` gives for it."""
        if not self.inner:
            return self if self.think else self.model_copy(update=changes(self))
        lists = {name: inner for name in ("steps", "finally_", "parallel") if (inner := getattr(self, name))}
        return self.model_copy(
            update={name: [each.with_calls_updated(changes) for each in lists[name]] for name in lists}
        )

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        return {"tool": written} if isinstance(written, str) else written

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        kinds = [kind for kind in _KINDS if kind in given]
        if not kinds:
            yield (), f"Say what this entry does, with one of {listed(_KINDS[:6], 'or')}."
        elif len(kinds) > 1:
            yield (), f"An entry does one thing, but this has {listed(kinds)}. Make each an entry of its own."
        else:
            for key, fitting in _FITS.items():
                if key in given and kinds[0] not in fitting:
                    yield (key,), f"This fits {listed(fitting, 'or')}, not {kinds[0]}."
        if "flow" in given and "steps" not in given:
            yield (), "A flow needs steps: a list of calls."
        in_flow = {"flow": "Flows do not nest. Put its steps here.", "weight": "Only a whole flow has a weight."}
        yield from misplaced("steps", given, in_flow)
        yield from misplaced("finally", given, in_flow)
        only_calls = dict.fromkeys(("think", "parallel"), "Only calls run in parallel. Make this a step of the flow.")
        yield from misplaced("parallel", given, in_flow | only_calls)

    def value_mistakes(self) -> Iterator[Mistake]:
        if self.steps and all(step.think for step in self.steps):
            yield ("steps",), "A flow needs at least one call."
        if self.slo and self.slo.memory_growth is not None:
            yield ("slo", "memory_growth"), "Memory belongs to the whole server. Move this to the plan's own slo."


def misplaced(key: str, given: dict[str, Any], reasons: dict[str, str]) -> Iterator[Mistake]:
    """A mistake for each key of `reasons` that is used by an entry of the list `given[key]`."""
    entries = given.get(key)
    for index, entry in enumerate(entries if isinstance(entries, list) else ()):
        fields = Entry.normalize_keys(dict(entry)) if isinstance(entry, dict | Entry) else {}
        for name, reason in reasons.items():
            if name in fields and fields[name] != Entry.model_fields[name].default:
                yield (key, index, name), reason


class DataFile(Section):
    """Rows for templates, from a CSV, JSON or JSON Lines file. A bare path reads them in order."""

    short_form = {"type": "string", "minLength": 1}
    advice = {"path": 'Did you mean "file"?'}

    file: FilePath
    """The file, relative to the plan."""
    order: Annotated[Literal["sequential", "random", "once"], ANY_CASE] = "sequential"
    """Rows in turn, at random, or each once across the whole fleet."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        return {"file": written} if isinstance(written, str) else written
