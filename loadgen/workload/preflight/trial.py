"""Trying one entry in preflight, with no more calls than are safe and no more waiting than is useful."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from loadgen.plan.model import Entry
from loadgen.protocol.catalog import Catalog
from loadgen.protocol.failure import Failure, Kind, retry_after_s
from loadgen.protocol.messages import requires_task
from loadgen.protocol.request import Json, Request
from loadgen.text import printable
from loadgen.workload.data.table import OutOfData
from loadgen.workload.flow import CompiledFlow, FlowCaller
from loadgen.workload.mix import PREFLIGHT_TRIES
from loadgen.workload.preflight.mistakes import is_read_only, is_repeatable
from loadgen.workload.preflight.samples import Sample, sample_of
from loadgen.workload.requests import POOL, RequestBuilder, calls_in, generated_for, templates_in
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.template.syntax import names_in

_MAX_TIMEOUTS = 3
_MAX_BAD_GUESSES = 6
EXPLORING_S = 0.5
"""How long more generated arguments are tried for an entry that already works."""
_MAX_RETRY_AFTER_S = 3.0

_NEVER_ARRIVED = {Kind.CONNECT_FAILED, Kind.GENERATOR_LIMIT}
REFUSALS = {Kind.TOOL_ERROR, Kind.JSONRPC_ERROR, Kind.TASK_FAILED, Kind.ERROR_TEXT}
_LASTING = {Kind.AUTH, Kind.TLS, Kind.INPUT_REQUIRED, Kind.TOO_LARGE, Kind.CANCELLED}
_LASTING_CODES = (-32600, -32601, -32602)


@dataclass
class EntryTrial:
    """What became of one entry."""

    entry: Entry
    pools: list[list[Json] | None]
    """For each of its calls, the generated arguments, if it has those."""
    misfit: str = ""
    """How the generated arguments break their schema, where none fit it."""
    refusal: str = ""
    """Why it was not tried."""
    worked: list[int] = field(default_factory=list)
    """Places in the pools."""
    failures: list[Failure] = field(default_factory=list)
    failed_call: str = ""
    failed_clean_up: tuple[str, Failure] | None = None
    """A `finally` call that failed after another call had."""
    samples: list[Sample] = field(default_factory=list)
    narrowed: bool = True
    """Whether the run keeps to the generated arguments that worked."""

    @property
    def variants(self) -> int:
        return max(len(pool) if pool else 1 for pool in self.pools)

    def with_arguments(self, places: list[int]) -> Entry:
        """The entry, its generated arguments held to these places in the pools."""
        pools = iter(self.pools)

        def pinned(entry: Entry) -> Entry:
            if entry.inner:
                return entry.with_inner(pinned)
            if entry.think or not (pool := next(pools)):
                return entry
            return entry.model_copy(update={"args": {POOL: [pool[place % len(pool)] for place in places]}})

        return pinned(self.entry)


class TrialRunner:
    def __init__(
        self, catalog: Catalog, sources: ValueSources, headers: dict[str, str], caller: FlowCaller, seed: int
    ) -> None:
        self._catalog = catalog
        self._sources = sources
        self._headers = headers
        self._caller = caller
        self._seed = seed
        self._timeouts = 0
        self._rate_limited = False

    @property
    def out_of_patience(self) -> bool:
        """So many calls have run to their deadline that entries can no longer be tried one by one."""
        return self._timeouts >= _MAX_TIMEOUTS

    def run(self, entry: Entry, exploring_s: float = EXPLORING_S) -> EntryTrial:
        trial, repeatable = self._new(entry), is_repeatable(entry, self._catalog)
        most = 0 if trial.refusal else self._most_tries(trial, repeatable)
        started_s, place, thinks = time.monotonic(), 0, not repeatable or most == 1
        for _ in range(most):
            recorder = _RecordingCaller(self._caller, self._catalog, thinks)
            failure = self._try(trial.with_arguments([place]), recorder)
            if failure and requires_task(failure) and self._may_resend_as_task(trial, recorder):
                return self.run(_with_task(entry, recorder.failed_call), exploring_s)
            if failure is None:
                trial.worked.append(place)
                trial.samples = trial.samples or recorder.samples
                if not is_read_only(entry, self._catalog):
                    trial.narrowed = place > 0
                    break
            else:
                trial.failures.append(failure)
                trial.failed_call = recorder.failed_call
                trial.failed_clean_up = recorder.failed_clean_up
                self._timeouts += failure.kind == Kind.TIMEOUT
                self._rate_limited |= failure.status == 429
            other_arguments = place + 1 < trial.variants and (failure is None or failure.kind in REFUSALS)
            if trial.worked:
                if not other_arguments or self._rate_limited or time.monotonic() - started_s > exploring_s:
                    break
            elif failure and not self._goes_on(trial, failure, repeatable, other_arguments, recorder):
                break
            place += other_arguments
            # A flow is first tried without its pauses, but it may need them.
            thinks = thinks or not trial.worked
        return trial

    def run_together(self, entries: list[Entry]) -> list[EntryTrial]:
        """One try each of single calls, within one deadline. Which failure was whose is not known."""
        trials = [self._new(entry) for entry in entries]
        sendable = [trial for trial in trials if not trial.refusal]
        with suppress(Failure):
            self._caller.gather([self._noting(trial) for trial in sendable])
        for trial in sendable:
            trial.failures = (
                [] if trial.worked else [Failure("no result", "it was tried along with others, to save time")]
            )
        return trials

    def _noting(self, trial: EntryTrial) -> Request:
        request = self._request(trial.with_arguments([0]))
        check = request.check

        def note(result: Json) -> str | Failure | None:
            if check and (complaint := check(result)):
                return complaint
            trial.worked, trial.samples = [0], [sample_of(request, result, self._catalog)]
            return None

        request.check = note
        return request

    def _new(self, entry: Entry) -> EntryTrial:
        trial = EntryTrial(entry, [])
        for call in calls_in(entry):
            generated = generated_for(call, self._catalog, self._seed)
            trial.pools.append(generated.sets if generated else (call.args or {}).get(POOL))
            whose = f"the input schema of {printable(call.label, 80)}" if entry.flow else "its input schema"
            if generated and generated.refusal:
                trial.refusal = f"no arguments can be generated from {whose}: {generated.refusal}. Give it `args`."
            elif generated and generated.misfit:
                trial.misfit = f"No generated arguments fit {whose} ({generated.misfit})"
        return trial

    def _most_tries(self, trial: EntryTrial, repeatable: bool) -> int:
        if self._uses_once_table(trial.entry):
            return 1
        if trial.entry.flow or not repeatable or "counter" in names_in(templates_in(trial.entry)):
            return PREFLIGHT_TRIES
        return trial.variants + PREFLIGHT_TRIES - 1

    def _may_resend_as_task(self, trial: EntryTrial, recorder: _RecordingCaller) -> bool:
        """A tool that asks to be a task has not run, but the steps before it have."""
        entry = trial.entry
        is_safe = recorder.sent == 1 or is_repeatable(entry, self._catalog)
        return is_safe and not self._uses_once_table(entry) and _with_task(entry, recorder.failed_call) != entry

    def _uses_once_table(self, entry: Entry) -> bool:
        cursors, names = self._sources.cursors, names_in([templates_in(entry), self._headers])
        return any(cursors[name].table.order == "once" for name in names & cursors.keys())

    def _goes_on(
        self, trial: EntryTrial, failure: Failure, repeatable: bool, other_arguments: bool, recorder: _RecordingCaller
    ) -> bool:
        """Whether to try again an entry that has yet to work."""
        if not repeatable and recorder.sent > 1:
            return False
        if other_arguments:
            return len(trial.failures) < _MAX_BAD_GUESSES and not (trial.entry.flow and not repeatable)
        if len(trial.failures) >= PREFLIGHT_TRIES:
            return False
        if failure.kind in _NEVER_ARRIVED or (failure.status == 429 and repeatable):
            pause_s = retry_after_s(failure.headers, 1.0 if failure.status else 0.2)
            self._caller.think(min(pause_s, _MAX_RETRY_AFTER_S))
            return True
        if failure.kind == Kind.TIMEOUT:
            return repeatable and self._timeouts == 1
        client_error = failure.status is not None and 400 <= failure.status < 500 and failure.kind != Kind.SESSION_LOST
        lasting = failure.kind in _LASTING or failure.error.get("code") in _LASTING_CODES or client_error
        return repeatable and (not lasting or recorder.skipped_a_pause)

    def _try(self, entry: Entry, recorder: _RecordingCaller) -> Failure | None:
        try:
            if entry.flow:
                CompiledFlow(entry, self._catalog, self._sources, self._headers).turn().run(recorder)
            else:
                recorder.call(self._request(entry))
        except Failure as failure:
            return failure
        except OutOfData as error:
            return Failure(Kind.CANCELLED, str(error))
        return None

    def _request(self, entry: Entry) -> Request:
        return RequestBuilder(entry, self._catalog, self._sources, self._headers).maker()()


def _with_task(entry: Entry, label: str) -> Entry:
    if entry.tool and entry.label == label:
        return entry.model_copy(update={"task": True})
    return entry.with_inner(lambda each: _with_task(each, label))


class _RecordingCaller:
    """A caller that keeps a sample of each call."""

    def __init__(self, caller: FlowCaller, catalog: Catalog, thinks: bool) -> None:
        self.samples: list[Sample] = []
        self.failed_call = ""
        self.failed_clean_up: tuple[str, Failure] | None = None
        self.sent = 0
        self.skipped_a_pause = False
        self._caller = caller
        self._catalog = catalog
        self._thinks = thinks

    def call(self, request: Request) -> Json:
        with self._sending([request]):
            result = self._caller.call(request)
        self.samples.append(sample_of(request, result, self._catalog))
        return result

    def gather(self, requests: list[Request]) -> list[Json]:
        with self._sending(requests):
            results = self._caller.gather(requests)
        self.samples += [sample_of(*pair, self._catalog) for pair in zip(requests, results, strict=True)]
        return results

    @contextmanager
    def _sending(self, requests: list[Request]) -> Iterator[None]:
        self.sent += len(requests)
        try:
            yield
        except Failure as failure:
            names = " or ".join(dict.fromkeys(request.name for request in requests))
            if self.failed_call:
                self.failed_clean_up = self.failed_clean_up or (names, failure)
            self.failed_call = self.failed_call or names
            raise

    def clean_up(self) -> None:
        self._caller.clean_up()

    def think(self, seconds: float) -> None:
        if self._thinks:
            self._caller.think(seconds)
        else:
            self.skipped_a_pause = True
