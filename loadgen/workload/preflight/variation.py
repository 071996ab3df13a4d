"""Finding out how far a read-only entry's arguments can vary, so that the load does not merely hit a cache."""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from loadgen.plan.model import Entry
from loadgen.protocol.request import Json, Request
from loadgen.workload.generate.pool import ArgumentSet, Pool, as_args
from loadgen.workload.generate.serials import filled, slots_in
from loadgen.workload.preflight.caching import FEWEST_PAIRS, LEAST_GAIN_S, PAIRS, cache_warning, may_repeat
from loadgen.workload.preflight.listings import Listings
from loadgen.workload.preflight.mistakes import all_tools_marked
from loadgen.workload.preflight.trial import EXPLORING_S, EntryTrial, RecordingCaller, TrialRunner
from loadgen.workload.requests import RequestBuilder, calls_in, input_schema
from loadgen.workload.values import as_text

_MAX_SERIAL_TRIES = 4
_MAX_DRAWS = 50


class VariationTrials:
    def __init__(self, runner: TrialRunner) -> None:
        self._runner = runner
        self._catalog, self._sources, self._clock = runner.catalog, runner.sources, runner.clock
        self._listings = Listings(runner.catalog, runner.caller.call, self._result_of)

    def run(self, entry: Entry, exploring_s: float = EXPLORING_S) -> EntryTrial:
        """A read-only entry is tried with listed ids first, and with made-up values if that fails."""
        made_up = self._runner.new_trial(entry)
        if (
            made_up.refusal
            or not all_tools_marked(entry, self._catalog, "readOnlyHint")
            or self._runner.is_rationed(entry)
        ):
            return self._runner.try_sets(made_up.with_slots(ArgumentSet.without_trial), exploring_s)
        listed = self._with_listed_values(made_up)
        if listed and (trial := self._try_read_only(listed, exploring_s, trust_all=True)).worked:
            return trial
        return self._try_read_only(made_up, exploring_s, trust_all=False)

    def _try_read_only(self, untried: EntryTrial, exploring_s: float, *, trust_all: bool) -> EntryTrial:
        """With `trust_all`, the sets that there was no time to try are kept too, unless one has failed."""
        is_flow, pool = untried.entry.flow, untried.pools[0]
        # A lone call gets its serial numbers afterwards, so that a server which refuses them can still be tested.
        change = ArgumentSet.without_trial if is_flow else ArgumentSet.without_slots
        trial = self._runner.try_sets(untried.with_slots(change), exploring_s)
        tried = len(trial.worked) + len(trial.failures)
        trial.narrowed = not trust_all or bool(trial.failures)
        if (
            trial.worked
            and not is_flow
            and not self._runner.rate_limited
            and not (pool and self._add_serials(trial, pool, tried))
        ):
            trial.cache_warning = self._cache_warning(trial, tried)
        return trial

    def _add_serials(self, trial: EntryTrial, pool: Pool, tried: int) -> bool:
        """Narrows the trial to the sets in which the server accepts a serial number, if there are any."""
        usable = [pool[index] for index in (trial.worked if trial.narrowed else range(len(pool)))]
        fresh = [each for each in usable if each.slots]
        if fresh and not trial.narrowed and len(fresh) < len(usable):
            return False
        accepted: dict[str, bool] = {}
        began_s = self._clock()
        for each in (fresh := fresh or [each for each in pool[tried:] if each.slots][:1]):
            has_time = not accepted or (len(accepted) < _MAX_SERIAL_TRIES and self._clock() - began_s < EXPLORING_S)
            if each.slot_paths not in accepted and has_time:
                entry = trial.entry.model_copy(update={"args": as_args([each])})
                accepted[each.slot_paths] = not self._runner.try_once(
                    entry, RecordingCaller(self._runner.caller, self._catalog, self._clock)
                )
        if fresh := [each for each in fresh if accepted.get(each.slot_paths)]:
            trial.pools, trial.narrowed = [fresh], False
        return bool(fresh)

    def _cache_warning(self, trial: EntryTrial, tried: int) -> str:
        assert trial.first_ok
        used, _, first_s = trial.first_ok
        tables = {name: cursor.table for name, cursor in self._sources.cursors.items()}
        if first_s < LEAST_GAIN_S or not may_repeat(trial.entry, tables):
            return ""
        unused = list(islice(self._unused_requests(trial, used, tried), PAIRS))
        return cache_warning(used, first_s, unused, self._timed) if len(unused) >= FEWEST_PAIRS else ""

    def _unused_requests(self, trial: EntryTrial, used: Request, tried: int) -> Iterator[Request]:
        """Others of the entry's own; and then, if its query is fixed, that query with serial numbers."""
        entry = trial.with_arguments(range(min(tried, trial.variants - 1), trial.variants))
        make, seen = (
            RequestBuilder(entry, self._catalog, self._sources, self._runner.headers).maker(),
            {as_text(used.params)},
        )
        for request in (make() for _ in range(_MAX_DRAWS)):
            if (key := as_text(request.params)) not in seen:
                seen.add(key)
                yield request
        if entry.tool:
            arguments = used.params["arguments"]
            (slots,) = slots_in(input_schema(entry, self._catalog), [arguments])
            while queries := [slot for slot in slots if slot.before.endswith(" ")]:
                params = used.params | {"arguments": filled(arguments, queries, next(self._sources.serials))}
                yield replace(used, params=params, wire=None)

    def _timed(self, request: Request) -> float:
        began_s = self._clock()
        self._runner.caller.call(request)
        return self._clock() - began_s

    def _with_listed_values(self, trial: EntryTrial) -> EntryTrial | None:
        calls = zip(calls_in(trial.entry), trial.pools, strict=True)
        pools = [pool and (self._listings.pool_for(call, pool) or pool) for call, pool in calls]
        return EntryTrial(trial.entry, pools) if pools != trial.pools else None

    def _result_of(self, entry: Entry) -> Json | None:
        made_up = self._runner.new_trial(entry)
        trial = self._runner.try_sets(
            (self._with_listed_values(made_up) or made_up).with_slots(ArgumentSet.without_slots), -1
        )
        return trial.first_ok.result if trial.first_ok else None
