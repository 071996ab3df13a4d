"""Trying one entry in preflight, with no more calls than are safe and no more waiting than is useful."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind, retry_after_s
from loadgen.protocol.messages import requires_task
from loadgen.protocol.request import Json, Request
from loadgen.text import printable
from loadgen.workload.data.table import OutOfData
from loadgen.workload.flow import CompiledFlow, FlowCaller
from loadgen.workload.generate.pool import ArgumentSet, Pool, as_args
from loadgen.workload.mix import PREFLIGHT_TRIES
from loadgen.workload.preflight.mistakes import all_tools_marked, is_repeatable
from loadgen.workload.preflight.samples import Sample, sample_of
from loadgen.workload.requests import RequestBuilder, calls_in, generated_for, templates_in
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.template.syntax import names_in

EXPLORING_S = 0.5
"""How long more generated arguments are tried for an entry that already works."""
REFUSALS = {Kind.TOOL_ERROR, Kind.JSONRPC_ERROR, Kind.TASK_FAILED, Kind.ERROR_TEXT}
"""Failures that other arguments might avoid."""

_MAX_SETS_TRIED = 16
_MAX_REFUSED_SETS = 6
_MAX_RETRY_AFTER_S = 3.0
_NEVER_SENT = {Kind.CONNECT_FAILED, Kind.GENERATOR_LIMIT}
_PERMANENT = {Kind.AUTH, Kind.TLS, Kind.INPUT_REQUIRED, Kind.TOO_LARGE, Kind.CANCELLED}
_PERMANENT_CODES = (-32600, -32601, -32602)


class TrialCall(NamedTuple):
    request: Request
    result: Json
    seconds: float


@dataclass
class EntryTrial:
    entry: Entry
    pools: list[Pool | None] = field(default_factory=list)
    """For each of the entry's calls, its sets of generated arguments, if it has those."""
    mismatch: str = ""
    """A sentence for the user, where no generated arguments fit their schema."""
    refusal: str = ""
    """Why it was not tried."""
    worked: list[int] = field(default_factory=list)
    """Indexes into the pools."""
    failures: list[Failure] = field(default_factory=list)
    failed_calls: list[tuple[str, Failure]] = field(default_factory=list)
    """Of the last try that failed, by name. Any after the first are `finally` steps."""
    samples: list[Sample] = field(default_factory=list)
    narrowed: bool = True
    """Whether the run uses only the generated arguments that worked."""
    first_ok: TrialCall | None = None
    cache_warning: str = ""

    @property
    def variants(self) -> int:
        return max(len(pool) if pool else 1 for pool in self.pools)

    @property
    def entry_to_run(self) -> Entry:
        return self.with_arguments(self.worked if self.narrowed else range(self.variants))

    def with_slots(self, change: Callable[[ArgumentSet], ArgumentSet]) -> EntryTrial:
        return EntryTrial(
            self.entry, [pool and list(map(change, pool)) for pool in self.pools], self.mismatch, self.refusal
        )

    def with_arguments(self, indexes: Sequence[int]) -> Entry:
        """The entry, with only these of its generated sets."""
        pools = iter(self.pools)

        def args(call: Entry) -> Json:
            if not (pool := next(pools)):
                return {}
            return {"args": as_args(pool[index] for index in dict.fromkeys(index % len(pool) for index in indexes))}

        return self.entry.with_calls_updated(args)


@dataclass
class RecordingCaller:
    """Keeps what happened in one try."""

    caller: FlowCaller
    catalog: Catalog
    clock: Callable[[], float]
    thinks: bool = True
    sent: int = 0
    last: TrialCall | None = None
    skipped_a_pause: bool = False
    samples: list[Sample] = field(default_factory=list)
    failed_calls: list[tuple[str, Failure]] = field(default_factory=list)

    def call(self, request: Request) -> Json:
        return self.gather([request])[0]

    def gather(self, requests: list[Request]) -> list[Json]:
        self.sent += len(requests)
        began_s = self.clock()
        try:
            results = self.caller.gather(requests) if len(requests) > 1 else [self.caller.call(requests[0])]
        except Failure as failure:
            self.failed_calls.append((" or ".join(dict.fromkeys(request.name for request in requests)), failure))
            raise
        self.last = TrialCall(requests[0], results[0], self.clock() - began_s)
        self.samples += [sample_of(*pair, self.catalog) for pair in zip(requests, results, strict=True)]
        return results

    def with_task(self, entry: Entry) -> Entry:
        """The entry, with the call that failed marked as a task."""
        name = self.failed_calls[0][0]
        return entry.with_calls_updated(lambda call: {"task": True} if call.tool and call.label == name else {})

    def clean_up(self) -> None:
        self.caller.clean_up()

    def think(self, seconds: float) -> None:
        if self.thinks:
            self.caller.think(seconds)
        else:
            self.skipped_a_pause = True


@dataclass
class TrialRunner:
    catalog: Catalog
    sources: ValueSources
    headers: dict[str, str]
    caller: FlowCaller
    seed: int
    clock: Callable[[], float]
    timeouts: int = 0
    rate_limited: bool = False

    def try_sets(self, trial: EntryTrial, exploring_s: float) -> EntryTrial:
        entry = trial.entry
        repeatable = is_repeatable(entry, self.catalog)
        most = self._most_tries(trial, repeatable)
        started_s, index, thinks = self.clock(), 0, not repeatable or most == 1
        for _ in range(most):
            recorder = RecordingCaller(self.caller, self.catalog, self.clock, thinks)
            failure = self.try_once(trial.with_arguments([index]), recorder)
            # A tool that asks to be called as a task has not run, but the steps before it have.
            may_resend = most > 1 and (repeatable or recorder.sent == 1)
            if failure and requires_task(failure) and may_resend and (task := recorder.with_task(entry)) != entry:
                return self.try_sets(EntryTrial(task, trial.pools, trial.mismatch), exploring_s)
            if failure:
                trial.failures.append(failure)
                trial.failed_calls = recorder.failed_calls
                self.timeouts += failure.kind == Kind.TIMEOUT
                self.rate_limited |= failure.status == 429
            else:
                trial.worked.append(index)
                trial.samples, trial.first_ok = trial.samples or recorder.samples, trial.first_ok or recorder.last
                if not all_tools_marked(entry, self.catalog, "readOnlyHint"):
                    trial.narrowed = index > 0
                    break
            next_set = index + 1 < min(trial.variants, _MAX_SETS_TRIED) and (
                failure is None or failure.kind in REFUSALS
            )
            if trial.worked:
                if not next_set or self.rate_limited or self.clock() - started_s > exploring_s:
                    break
            elif not self._should_retry(trial, repeatable, next_set, recorder):
                break
            index += next_set
            # A flow is first tried without its pauses, but it may need them.
            thinks = thinks or not trial.worked
        return trial

    def run_together(self, entries: list[Entry]) -> list[EntryTrial]:
        """One try each of single calls, within one deadline. The caller does not say which failure was whose."""
        trials = [self.new_trial(entry).with_slots(ArgumentSet.without_trial) for entry in entries]
        with suppress(Failure):
            self.caller.gather([self._recording_success(trial) for trial in trials if not trial.refusal])
        return trials

    def _recording_success(self, trial: EntryTrial) -> Request:
        request = self._request(trial.with_arguments([0]))
        check = request.check
        trial.failures = [Failure("no result", "it was tried at the same time as other tools, to save time")]

        def record(result: Json) -> str | Failure | None:
            if not (complaint := check(result) if check else None):
                trial.worked, trial.failures, trial.samples = [0], [], [sample_of(request, result, self.catalog)]
            return complaint

        request.check = record
        return request

    def new_trial(self, entry: Entry) -> EntryTrial:
        trial = EntryTrial(entry)
        for call in calls_in(entry):
            generated, pool = generated_for(call, self.catalog, self.seed)
            trial.pools.append(pool)
            schema = f"the input schema of {printable(call.label, 80)}" if entry.flow else "its input schema"
            if generated.refusal:
                trial.refusal = f"no arguments can be generated from {schema}: {generated.refusal}. Give it `args`."
            elif generated.mismatch:
                trial.mismatch = f" No generated arguments fit {schema} ({generated.mismatch}); give it `args`."
        return trial

    def _most_tries(self, trial: EntryTrial, repeatable: bool) -> int:
        if trial.refusal:
            return 0
        if self._uses_once_table(trial.entry):
            return 1
        if trial.entry.flow or not repeatable or self.is_rationed(trial.entry):
            return PREFLIGHT_TRIES
        return min(trial.variants, _MAX_SETS_TRIED) + PREFLIGHT_TRIES - 1

    def _uses_once_table(self, entry: Entry) -> bool:
        cursors, names = self.sources.cursors, names_in([templates_in(entry), self.headers])
        return any(cursors[name].table.order == "once" for name in names & cursors.keys())

    def is_rationed(self, entry: Entry) -> bool:
        """The run leaves preflight only a few rows of a `once` table, and a few values of the counter."""
        return self._uses_once_table(entry) or "counter" in names_in(templates_in(entry))

    def _should_retry(self, trial: EntryTrial, repeatable: bool, next_set: bool, recorder: RecordingCaller) -> bool:
        """For an entry that has not yet worked. Waits first, where that may help."""
        failure = trial.failures[-1]
        if not repeatable and recorder.sent > 1:
            return False
        if next_set:
            return len(trial.failures) < _MAX_REFUSED_SETS and not (trial.entry.flow and not repeatable)
        if len(trial.failures) >= PREFLIGHT_TRIES:
            return False
        if failure.kind in _NEVER_SENT or (failure.status == 429 and repeatable):
            self.caller.think(min(retry_after_s(failure.headers, 1.0 if failure.status else 0.2), _MAX_RETRY_AFTER_S))
            return True
        if failure.kind == Kind.TIMEOUT:
            return repeatable and self.timeouts == 1
        client_error = failure.status in range(400, 500) and failure.kind != Kind.SESSION_LOST
        permanent = failure.kind in _PERMANENT or failure.error.get("code") in _PERMANENT_CODES or client_error
        return repeatable and (not permanent or recorder.skipped_a_pause)

    def try_once(self, entry: Entry, recorder: RecordingCaller) -> Failure | None:
        try:
            if entry.flow:
                CompiledFlow(entry, self.catalog, self.sources, self.headers).iteration().run(recorder)
            else:
                recorder.call(self._request(entry))
        except Failure as failure:
            return failure
        except OutOfData as error:
            return Failure(Kind.CANCELLED, str(error))
        return None

    def _request(self, entry: Entry) -> Request:
        return RequestBuilder(entry, self.catalog, self.sources, self.headers).maker()()
