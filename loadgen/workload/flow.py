"""A sequence of calls in one session, in which later calls may use what earlier ones returned."""

from collections.abc import Callable
from typing import Any, Protocol

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure
from loadgen.protocol.request import Json, Request
from loadgen.workload.requests import RequestBuilder
from loadgen.workload.template.render import Scope
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.think import think_times


class FlowCaller(Protocol):
    def call(self, request: Request) -> Json:
        """Blocks until the call ends. Raises its Failure."""

    def gather(self, requests: list[Request]) -> list[Json]:
        """Calls in parallel. Raises the first Failure once all have ended."""

    def think(self, seconds: float) -> None: ...

    def clean_up(self) -> None:
        """Says that what follows is a flow's `finally`, which the end of the run must wait for."""


type Step = Callable[[FlowCaller, Scope], None]


class Flow:
    """One iteration of a flow, with its rows already drawn."""

    __slots__ = ("_final_steps", "_scope", "_steps", "cleans_up", "name")

    def __init__(self, name: str, steps: list[Step], final_steps: list[Step], scope: Scope) -> None:
        self.name, self.cleans_up = name, bool(final_steps)
        self._steps, self._final_steps, self._scope = steps, final_steps, scope

    def run(self, caller: FlowCaller) -> None:
        """The steps stop at the first failed call; every `finally` step is then run. Raises the first Failure."""
        failures = []
        try:
            for step in self._steps:
                step(caller, self._scope)
        finally:
            if self.cleans_up:
                caller.clean_up()
            for step in self._final_steps:
                try:
                    step(caller, self._scope)
                except Failure as failure:
                    failures.append(failure)
        if failures:
            raise failures[0]


class CompiledFlow:
    def __init__(self, entry: Entry, catalog: Catalog, sources: ValueSources, headers: dict[str, str]) -> None:
        self.calls: dict[str, RequestBuilder] = {}
        """By their path in the entry, such as `.steps[0]`."""
        self._name = entry.label
        self._rows: dict[str, Callable[[], Any]] = {}
        variables: list[str] = []

        def compiled(where: str, step: Entry) -> Step:
            if step.think:
                think_s = think_times(step.think, sources.rng)
                return lambda caller, scope: caller.think(think_s())
            branches = {f"{where}.parallel[{branch}]": each for branch, each in enumerate(step.parallel)}
            calls = {
                at: RequestBuilder(each, catalog, sources, headers, tuple(variables))
                for at, each in (branches or {where: step}).items()
            }
            for call in calls.values():
                self._rows |= call.templates.rows
                variables.extend(call.entry.save)
            self.calls |= calls
            return _calling(list(calls.values()))

        self._steps = [compiled(f".steps[{index}]", step) for index, step in enumerate(entry.steps)]
        self._final_steps = [compiled(f".finally[{index}]", step) for index, step in enumerate(entry.finally_)]

    def iteration(self) -> Flow:
        return Flow(self._name, self._steps, self._final_steps, {name: draw() for name, draw in self._rows.items()})


def _calling(calls: list[RequestBuilder]) -> Step:
    parts = [(call.in_flow(), call.templates.variables_read, list(call.entry.save)) for call in calls]

    def step(caller: FlowCaller, scope: Scope) -> None:
        requests, saves = [], []
        for build, needed, saved in parts:
            # Only in `finally` can a variable be unset. Then there is nothing to clean up, so the call is skipped.
            if not needed or scope.keys() >= needed:
                # Each call has a scope of its own, since parallel ones draw values under the same names.
                own = scope.copy()
                requests.append(build(own))
                if saved:
                    saves.append((own, saved))
        try:
            if len(requests) == 1:
                caller.call(requests[0])
            elif requests:
                caller.gather(requests)
        finally:
            # A call that failed, or whose sibling did, may still have made something for `finally` to remove.
            for own, saved in saves:
                scope.update((variable, own[variable]) for variable in saved if variable in own)

    return step
