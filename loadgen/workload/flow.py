"""A sequence of calls in one session, in which later calls may use what earlier ones returned."""

from collections.abc import Callable
from typing import Any, Protocol

from loadgen.load.schedule import think_times
from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.request import Json, Request
from loadgen.workload.call import Call
from loadgen.workload.render import Scope
from loadgen.workload.sources import Sources


class Caller(Protocol):
    def call(self, request: Request) -> Json:
        """Blocks until the call ends. Raises its Failure."""

    def gather(self, requests: list[Request]) -> list[Json]:
        """Calls in parallel. Raises the first Failure once all have ended."""

    def think(self, seconds: float) -> None: ...


Step = Callable[[Caller, Scope], None]


class Flow:
    """One turn of a flow, its rows already drawn."""

    __slots__ = ("_scope", "_steps", "name")

    def __init__(self, name: str, steps: list[Step], scope: Scope) -> None:
        self.name = name
        self._steps = steps
        self._scope = scope

    def run(self, caller: Caller) -> None:
        """Stops at the first failed call, whose Failure it lets out."""
        for step in self._steps:
            step(caller, self._scope)


class Script:
    """A flow's entry, compiled."""

    def __init__(self, entry: Entry, catalog: Catalog, sources: Sources, headers: dict[str, str]) -> None:
        self.calls: dict[str, Call] = {}
        """By their place in the entry."""
        self._name = entry.label
        self._steps: list[Step] = []
        self._rows: dict[str, Callable[[], Any]] = {}
        variables: list[str] = []
        for index, step in enumerate(entry.steps):
            if step.think:
                self._steps.append(_thinking(think_times(step.think, sources.rng)))
                continue
            places = {f".steps[{index}].parallel[{branch}]": each for branch, each in enumerate(step.parallel)}
            calls = {
                place: Call(each, catalog, sources, headers, tuple(variables))
                for place, each in (places or {f".steps[{index}]": step}).items()
            }
            for call in calls.values():
                self._rows |= call.templates.rows
                variables += call.entry.save
            self.calls |= calls
            self._steps.append(_calling(list(calls.values())))

    def turn(self) -> Flow:
        return Flow(self._name, self._steps, {name: draw() for name, draw in self._rows.items()})


def _thinking(seconds: Callable[[], float]) -> Step:
    return lambda caller, scope: caller.think(seconds())


def _calling(calls: list[Call]) -> Step:
    builders = [call.builder() for call in calls]
    saves = [(index, variable) for index, call in enumerate(calls) for variable in call.entry.save]

    def step(caller: Caller, scope: Scope) -> None:
        # Each call has a scope of its own, since parallel ones draw values under the same names.
        scopes = [scope.copy() for _ in builders]
        requests = [build(own) for build, own in zip(builders, scopes, strict=True)]
        if len(requests) == 1:
            caller.call(requests[0])
        else:
            caller.gather(requests)
        for index, variable in saves:
            scope[variable] = scopes[index][variable]

    return step
