"""Choosing the entry for each iteration. The order is fixed and even, so a short step has the plan's mix too."""

import heapq
import operator
import sys
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import count, cycle, islice, repeat
from math import lcm
from types import MethodType

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.request import Check, Json, Request
from loadgen.workload.data.table import DataTable
from loadgen.workload.flow import CompiledFlow, Flow
from loadgen.workload.headers import Headers
from loadgen.workload.requests import RequestBuilder, templates_in
from loadgen.workload.results.default_checks import ResultTest, default_test, output_schema
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.template.syntax import names_in

PREFLIGHT_TRIES = 3

_MAX_STORED_PERIOD = 10_000


class Mix:
    """One worker's iterations. Make it once for a run: it holds the counter, and the position in each table."""

    def __init__(
        self,
        entries: list[Entry],
        catalog: Catalog,
        tables: dict[str, DataTable],
        *,
        seed: int,
        worker: int,
        workers: int,
        run_id: str,
        headers: dict[str, str],
    ) -> None:
        """`tables` are this worker's share, and `headers` the target's."""
        counter = range(preflight_counter(entries, headers).stop + worker, sys.maxsize, workers)
        sources = ValueSources(tables, seed=seed, worker=worker, workers=workers, run_id=run_id, counter=counter)
        self._catalog = catalog
        self._default_tests: dict[tuple[str, str, bool], ResultTest | None] = {}
        shared = Headers(headers, sources)
        self.session_headers, self.call_headers = shared.for_session, shared.for_call
        factories = [_iteration_factory(entry, catalog, sources, headers) for entry in entries]
        weights = [entry.weight for entry in entries]
        order: Iterator[Callable[[], Request | Flow]] = map(factories.__getitem__, _weighted_round_robin(weights))
        if (period := _period(weights)) <= _MAX_STORED_PERIOD:
            order = cycle(list(islice(order, period)))
        # Workers start at different points, or the fleet would send its rare, heavy calls all at once.
        skipped = worker * min(period, _MAX_STORED_PERIOD) // workers
        self.next: Callable[[], Request | Flow] = map(operator.call, islice(order, skipped, None)).__next__
        """Raises OutOfData when a `once` table is used up."""

    def default_check(self, method: str, params: Json, *, expects: bool) -> Check | None:
        """For a call from a Python task. `expects` says that it has an expectation of its own."""
        name = params.get("name") if method == "tools/call" else None
        tool = self._catalog.tool(name) if isinstance(name, str) else None
        if (key := (method, tool["name"] if tool else "", expects)) not in self._default_tests:
            self._default_tests[key] = default_test(method, output_schema(tool), guess=not expects)
        return MethodType(test, params) if (test := self._default_tests[key]) else None


def preflight_counter(entries: list[Entry], headers: dict[str, str]) -> range:
    """The values of `{{ counter }}` that the run leaves to preflight."""
    if "counter" in names_in(headers):
        # Every call counts, those of tools that were then left out too.
        return range(1, 1_000_001)
    counting = sum("counter" in names_in(templates) for entry in entries for templates in templates_in(entry))
    return range(1, 1 + PREFLIGHT_TRIES * counting)


def _iteration_factory(
    entry: Entry, catalog: Catalog, sources: ValueSources, headers: dict[str, str]
) -> Callable[[], Request | Flow]:
    if entry.flow:
        return CompiledFlow(entry, catalog, sources, headers).iteration
    return RequestBuilder(entry, catalog, sources, headers).maker()


def _weighted_round_robin(weights: list[float]) -> Iterator[int]:
    """Each entry comes due at even intervals, and entries are staggered so that light ones do not come in a bunch."""
    dues = [
        zip(map(operator.truediv, count((index + 0.5) / len(weights)), repeat(weight)), repeat(index))
        for index, weight in enumerate(weights)
    ]
    return (index for _, index in heapq.merge(*dues))


def _period(weights: list[float]) -> int:
    """After how many iterations the order repeats."""
    exact = [Fraction(str(weight)) for weight in weights]
    total = sum(exact)
    return lcm(*((weight / total).denominator for weight in exact))
