"""The plan. Once validated, durations are in seconds, shares are fractions, sizes are bytes and paths are absolute."""

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from loadgen.plan.entries import DataFile, Entry, Expect, RetryPolicy, Think, misplaced
from loadgen.plan.objectives import Slo
from loadgen.plan.section import Mistake, Section, listed
from loadgen.plan.target import Answers, OAuth, Revision, Target
from loadgen.plan.values import (
    ANY_CASE,
    Count,
    CountOrZero,
    Duration,
    Name,
    Names,
    Pause,
    Rate,
    RateOrZero,
    RunTime,
    Share,
    Switch,
    Text,
    Whole,
    choice,
    count_or,
    is_written_as_rate,
)
from loadgen.secrets.masking import masked, masked_labels

__all__ = [
    "Answers",
    "DataFile",
    "Entries",
    "Entry",
    "Expect",
    "Labels",
    "Load",
    "OAuth",
    "Plan",
    "RetryPolicy",
    "Revision",
    "Section",
    "Slo",
    "Stage",
    "Target",
    "Think",
]

STEADY_KINDS = ("rate", "concurrency", "agents")
LOAD_KINDS = ("knee", *STEADY_KINDS, "stages")


class Stage(Section):
    """One part of a ramp, spike or soak: one of rate, concurrency and agents, for a time."""

    rate: RateOrZero | None = None
    """Calls a second."""
    concurrency: CountOrZero | None = None
    """Sessions that each call again as soon as they have a reply."""
    agents: CountOrZero | None = None
    """Sessions that think between calls."""
    duration: Duration
    """How long the stage lasts."""
    ramp: Switch = False
    """Move there in a straight line from the stage before, or from nothing."""
    name: Name | None = None
    """The stage's label in reports."""

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        if sum(kind in given for kind in STEADY_KINDS) != 1:
            yield (), "A stage needs exactly one of rate, concurrency and agents."


class Load(Section):
    """How much load: at most one of knee, rate, concurrency, agents and stages. With none, a search over rate."""

    advice = {
        "users": "Write concurrency for a closed loop, or agents for sessions that think.",
        "timeout": 'Did you mean "deadline"?',
        "runtime": 'Did you mean "duration"?',
        "rps": 'Did you mean "rate"?',
        "spawnrate": 'Did you mean "open_rate"?',
    }

    knee: Annotated[Literal["rate", "concurrency", "agents"], ANY_CASE] | None = None
    """Search for the most of this that the server sustains."""
    max: Rate | None = None
    """A search never goes higher: calls a second, or its sessions or agents."""
    max_rate: Rate | None = None
    """A search of any kind never sends more calls a second. If absent: no limit on stdio and loopback, else 1000."""
    hold: Duration = 60.0
    """How long a search holds the knee, and then the safe load. A shorter hold can miss a quota or a slow decline."""
    budget: Duration | None = None
    """The most time that a search may take."""
    rate: Rate | None = None
    """An open loop: calls a second, across the whole fleet."""
    concurrency: Count | None = None
    """A closed loop: sessions that each call again as soon as they have a reply."""
    agents: Count | None = None
    """Sessions that think between calls."""
    stages: list[Stage] = []
    """Loads of one kind, one after another."""
    duration: RunTime | None = None
    """The scored time of a steady run, or `forever`."""
    warmup: Pause | None = None
    """Time under load before scoring starts."""
    sessions: Count = 16
    """The sessions that carry an open loop, each with many calls at once."""
    max_in_flight: Count = 2000
    """The most calls that each worker has outstanding."""
    deadline: Duration = 10.0
    """The time limit of a whole call."""
    arrivals: Annotated[Literal["even", "poisson"], ANY_CASE] = "even"
    """How an open loop spaces its calls."""
    seed: Whole = 0
    """The seed of every random choice."""
    think: Think = Think.model_construct(distribution="exponential", mean=1.0)
    """An agent's pause between iterations."""
    session_life: Annotated[Literal["kept", "per-flow"] | int, count_or("kept", "per-flow")] = "kept"
    """A number renews each session after that many calls."""
    abandon: Share = 0.0
    """The share of sessions that are left without being closed."""
    open_rate: Rate | None = None
    """Sessions opened a second; all at once if absent."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        counts_sessions = isinstance(written, dict) and choice(written.get("knee")) in ("concurrency", "agents")
        if not counts_sessions or not is_written_as_rate(written.get("max")):
            return written
        if "max_rate" in written:
            mistakes.append((("max",), "This is a rate, and so is max_rate. Keep one."))
        return {"max_rate" if key == "max" else key: value for key, value in written.items()}

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        kinds = [kind for kind in LOAD_KINDS if kind in given]
        if len(kinds) > 1:
            yield (kinds[-1],), f"A run has one kind of load, but this has {listed(kinds)}. Keep one."
        elif kinds in ([], ["knee"]):
            if "duration" in given:
                steady = "add rate, concurrency or agents (--mcp-rate N or -u N)"
                yield ("duration",), f"A knee search takes the time that it needs. Remove the duration, or {steady}."
        else:
            for key in given.keys() & {"max", "max_rate", "hold", "budget"}:
                yield (key,), f"This limits a knee search, but the load is set by {kinds[0]}. Remove one of them."
            if "duration" in given and "stages" in given:
                yield ("duration",), "Each stage has its own duration. Remove this one."

    def value_mistakes(self) -> Iterator[Mistake]:
        kinds = [kind for kind in STEADY_KINDS if any(getattr(stage, kind) is not None for stage in self.stages)]
        if len(kinds) > 1:
            yield ("stages",), f"All stages must be of one kind, but these have {listed(kinds)}."
        elif kinds and not any(getattr(stage, kinds[0]) for stage in self.stages):
            yield ("stages",), "No stage has any load."
        if self.knee in ("concurrency", "agents") and self.max is not None and self.max % 1:
            yield ("max",), f"A search over {self.knee} needs a whole number here."


def _with_safe_labels(workload: list[Entry]) -> list[Entry]:
    """A label reaches every output, so an entry whose URI holds a secret is named for the URI without it."""
    names: dict[str, str] = {}
    uses: Counter[str] = Counter()

    def named(entry: Entry) -> Entry:
        changes: dict[str, Any] = {
            key: [named(step) for step in value] for key, value in entry if value and isinstance(value, list)
        }
        if not entry.name and (uri := entry.resource or entry.complete) and (name := masked(uri)) != uri:
            if uri not in names:
                # Numbered, not hashed: the label then says nothing of the secret, and outlasts its rotation.
                uses[name] += 1
                names[uri] = name if uses[name] == 1 else f"{name} ({uses[name]})"
            changes["name"] = names[uri]
        return entry.model_copy(update=changes) if changes else entry

    return [named(entry) for entry in workload]


Entries = Annotated[list[Entry], AfterValidator(_with_safe_labels)]
Labels = Annotated[dict[str, Text], AfterValidator(masked_labels)]


class Plan(Section):
    """A load test of an MCP server. Every section is optional."""

    advice = (
        {key.replace("_", ""): "It belongs under target." for key in Target.model_fields}
        | {key.replace("_", ""): "It belongs under load." for key in Load.model_fields}
        | dict.fromkeys(("tool", "tools"), "Tools are listed under workload.")
        | dict.fromkeys(("mcpservers", "servers"), "Name a host's own file in target.config.")
    )

    target: Target = Target.model_construct()
    workload: Entries = []
    """What to call. If absent: every tool that is marked read-only, with generated arguments."""
    subscribe: Names = []
    """Resources that every session subscribes to."""
    data: dict[str, DataFile] = {}
    """Files of rows, by the name that templates use for them."""
    load: Load = Load.model_construct()
    slo: Slo = Slo.model_construct()
    labels: Labels = {}
    """Notes of your own that are stored with the results."""
    raw: Switch = False
    """Write a row for each call."""

    @classmethod
    def expand_short_form(cls, written: Any, mistakes: list[Mistake]) -> Any:
        if not isinstance(written, dict):
            return written
        if isinstance(written.get("workload"), str | dict):
            written = written | {"workload": [written["workload"]] if written["workload"] else []}
        if written.get("subscribe") and not written.get("workload") and isinstance(written.get("load", {}), dict):
            # Sessions that only listen have no knee to search for.
            load = Load.normalize_keys(written.get("load", {}))
            if not load.keys() & set(LOAD_KINDS):
                written = written | {
                    "load": load | {"agents": load.get("sessions", Load.model_fields["sessions"].default)}
                }
        return {key: value for key, value in written.items() if key != "$schema"}

    @classmethod
    def key_mistakes(cls, given: dict[str, Any]) -> Iterator[Mistake]:
        reasons = dict.fromkeys(("think", "parallel", "save"), "This stands only within the steps of a flow.")
        reasons["think"] += " An agent's pause between iterations is load.think."
        yield from misplaced("workload", given, reasons)
