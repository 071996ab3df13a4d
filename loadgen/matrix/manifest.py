"""A matrix's manifest. Each setting is one value or a list, and every combination is run."""

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field

from loadgen.plan.document import read_document
from loadgen.plan.model import Entries, Labels, Load, Slo, Target
from loadgen.plan.section import Mistake, Section
from loadgen.plan.target import Revision
from loadgen.plan.values import ANY_CASE, Count, CountOrZero, Positive, Size, Switch, Whole

Value = TypeVar("Value")
Choices = Annotated[
    list[Value],
    Field(min_length=1, max_length=100),
    BeforeValidator(lambda written: written if isinstance(written, list) else [written]),
    AfterValidator(lambda values: list(dict.fromkeys(values))),
]
Tool = Annotated[
    Literal["echo_bytes", "cpu_work", "delayed_result"],
    BeforeValidator(lambda name: str(name).strip().lower().replace("-", "_")),
]


class SseSettings(Section):
    tls: Choices[Switch] = [True]
    connection_reuse: Choices[Switch] = [True]


class HttpSettings(SseSettings):
    session_mode: Choices[Annotated[Literal["stateful", "stateless"], ANY_CASE]] = ["stateful"]
    replies: Choices[Annotated[Literal["json", "sse"], ANY_CASE]] = ["sse"]


class StdioSettings(Section):
    process_reuse: Choices[Switch] = [True]


class Manifest(Section):
    protocol: Choices[Annotated[Revision, ANY_CASE]] = ["auto"]
    client: Choices[Annotated[Literal["fast", "sdk"], ANY_CASE]] = ["fast"]
    tool: Choices[Tool] = ["echo_bytes"]
    payload_bytes: Choices[Size] = [1024]
    iterations: Choices[Count] = [1000]
    delay_ms: Choices[CountOrZero] = [10]
    concurrency: Choices[Count] = [1]
    calls_per_case: Choices[Count] = [1000]
    warmup_calls: Choices[CountOrZero] = [100]
    deadline_ms: Choices[Positive] = [10_000]
    rounds: Annotated[Count, Field(le=100)] = 5
    cold_trials: Annotated[CountOrZero, Field(le=100)] = 5
    probes: Switch = True
    seed: Whole = 0
    stdio: StdioSettings | None = None
    http: HttpSettings | None = None
    sse: SseSettings | None = None
    targets: dict[str, Target] = {}
    """The user's own servers, by name, in place of the reference server."""
    workload: Entries = []
    """Each entry is measured on its own, in place of the reference tools."""
    search: Load | None = None
    """A capacity search on each setup, with the whole workload. It takes the keys of a plan's `load`."""
    slo: Slo = Slo()
    """The objectives of those searches."""
    labels: Labels = {}

    @classmethod
    def normalize_keys(cls, written: Any) -> dict[str, Any]:
        # `sse:` with nothing after it, or `sse: true`, adds that section with its defaults.
        named: dict[str, Any] = {
            key: {} for key, value in written.items() if key.lower() in _OPTIONAL and value in (None, True)
        }
        return {
            key: value
            for key, value in super().normalize_keys(written | named).items()
            if key not in _OPTIONAL or value is not False
        }

    def value_mistakes(self) -> Iterator[Mistake]:
        for name, target in self.targets.items():
            if not (target.url or target.command):
                yield ("targets", name), "Give a url or a command."
        for index, entry in enumerate(self.workload):
            if entry.flow:
                yield ("workload", index), "A matrix measures single calls. Run a flow with `loadgen run`."
        if self.targets:
            for section, key in (("http", "tls"), ("http", "session_mode"), ("http", "replies"), ("sse", "tls")):
                if (given := getattr(self, section)) and key in given.model_fields_set:
                    yield (section, key), "This sets up the reference server, and `targets` names your own."
        if self.search and self.search.model_fields_set & {"rate", "concurrency", "agents", "stages"}:
            yield ("search",), "A search chooses its own loads. Name what it varies with `knee`, and cap it with `max`."
        if "slo" in self.model_fields_set and not self.search:
            yield ("slo",), "Only a search is judged by objectives. Add `search: true`, or remove this."
        if min(self.calls_per_case) < self.rounds:
            yield ("calls_per_case",), f"There must be at least one call for each of the {self.rounds} rounds."


_OPTIONAL = ("stdio", "http", "sse", "search")


def read_manifest(path: Path) -> Manifest:
    return read_document(path).validated(Manifest, path.parent)
