"""Trying the workload. Entries that the user named must work; tools that we chose are kept if they do."""

import time
from collections.abc import Callable

from msgspec import Struct

from loadgen.errors import CannotStart
from loadgen.plan.model import Entry, Plan
from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.failure import Failure, advice_for
from loadgen.text import did_you_mean, printable
from loadgen.workload.data.table import DataTable
from loadgen.workload.flow import FlowCaller
from loadgen.workload.mix import preflight_counter
from loadgen.workload.preflight.mistakes import all_tools_marked, catalog_mistakes, refuse, template_mistakes
from loadgen.workload.preflight.samples import Sample
from loadgen.workload.preflight.trial import EXPLORING_S, REFUSALS, EntryTrial, TrialRunner
from loadgen.workload.preflight.variation import VariationTrials
from loadgen.workload.requests import calls_in, checked_schema
from loadgen.workload.starter import tool_lines
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.tools import needs_task, reason_to_avoid
from loadgen.workload.validation import Validator
from loadgen.workload.values import short_line

_MAX_TOOLS_SHOWN = 20
_MAX_TIMEOUTS = 3
_MAX_TIME_S = 20.0
"""At either limit, we stop trying the tools that we chose one by one, and skip named entries if one has failed."""
_MAX_TRIED_AT_ONCE = 100
_PROGRESS_EVERY_S = 2.0


class TriedWorkload(Struct):
    entries: list[Entry] = []
    warnings: list[str] = []
    samples: list[Sample] = []
    left_out: dict[str, str] = {}
    """The read-only tools that are not in `entries`, each with the reason."""


class NothingToCall(CannotStart):
    """There is no workload, and no tool could be chosen. A starter plan can still be written from `left_out`."""

    def __init__(self, message: str, left_out: dict[str, str]) -> None:
        super().__init__(message)
        self.left_out = left_out


def try_entries(
    plan: Plan,
    catalog: Catalog,
    tables: dict[str, DataTable],
    caller: FlowCaller,
    *,
    run_id: str,
    headers: dict[str, str],
    on_progress: Callable[[str], None] | None = None,
    clock: Callable[[], float] = time.perf_counter,
) -> TriedWorkload:
    """`tables` are those reserved for preflight, and `headers` the target's. Raises CannotStart."""
    mistakes = template_mistakes(plan, catalog, tables, headers)
    refuse([mistake for index, mistake in mistakes if index is None])
    # A seed that no run has, so that random values sent now are not sent again as the run's first.
    counter = preflight_counter(plan.workload, headers)
    sources = ValueSources(tables, seed=~plan.load.seed, run_id=run_id, counter=counter)
    trials = _WorkloadTrial(TrialRunner(catalog, sources, headers, caller, plan.load.seed, clock), on_progress)
    if plan.workload:
        trials.try_named(plan.workload, mistakes)
    elif not plan.subscribe:
        trials.choose_tools()
    tried = trials.tried
    tried.warnings += [f"{table.file}: {warning}." for table in tables.values() for warning in table.warnings]
    schemas = {call.label: checked_schema(call, catalog) for entry in tried.entries for call in calls_in(entry)}
    for label, schema in schemas.items():
        if schema and (reason := Validator(schema).unusable):
            tried.warnings.append(
                f"The results of {printable(label, 80)} are not checked against its output schema: {reason}."
            )
    return tried


class _WorkloadTrial:
    def __init__(self, runner: TrialRunner, on_progress: Callable[[str], None] | None) -> None:
        self.tried = TriedWorkload()
        self._runner, self._catalog, self._on_progress = runner, runner.catalog, on_progress
        self._trials = VariationTrials(runner)
        self._began_s = self._reported_s = runner.clock()

    def try_named(self, entries: list[Entry], mistakes: list[tuple[int | None, str]]) -> None:
        problems, untried = [], 0
        for index, entry in enumerate(entries):
            self._report(index, len(entries), "entries")
            where = f"workload[{index}] ({printable(entry.label, 80)})"
            known = [f"{where}: {mistake}" for mistake in catalog_mistakes(entry, self._catalog)]
            if known := known + [mistake for at, mistake in mistakes if at == index]:
                problems += known
            elif problems and self._is_out_of_time():
                untried += 1
            elif (trial := self._trials.run(self._with_tasks(entry))).worked:
                self._keep(trial)
            else:
                problems.append(f"{where}: {trial.refusal or _explained(trial, self._catalog)}")
        if untried:
            problems.append(f"To save time, {untried} more of the entries were not tried.")
        refuse(problems)

    def choose_tools(self) -> None:
        left_out, warnings, entries = self.tried.left_out, self.tried.warnings, []
        for name, tool in self._catalog.tools_by_name.items():
            if name and hinted(tool, "readOnlyHint"):
                if reason := reason_to_avoid(tool):
                    left_out[name] = reason
                else:
                    entries.append(self._with_tasks(Entry(tool=name)))
        done = self._try_in_time(entries)
        for trial in done:
            if trial.worked:
                self._keep(trial)
            else:
                left_out[trial.entry.label] = trial.refusal or _described(trial.failures[0]) + trial.mismatch
        warnings += [f"Left out {printable(name, 80)}: {why}" for name, why in left_out.items()][:_MAX_TOOLS_SHOWN]
        if (more := len(left_out) - _MAX_TOOLS_SHOWN) > 0:
            warnings.append(f"Left out {more:,} more, which `loadgen init` lists with the reasons.")
        if untried := entries[len(done) :]:
            left_out |= {entry.label: "preflight had no time to try it" for entry in untried}
            warnings.append(
                f"Preflight had time for {len(done):,} of {len(entries):,} tools. The other {len(untried):,}, from "
                f"{printable(untried[0].label, 80)} on, get no load. To choose the tools, list them in a workload."
            )
        if not self.tried.entries:
            raise NothingToCall(_nothing_to_call(self._catalog, left_out), left_out)

    def _try_in_time(self, entries: list[Entry]) -> list[EntryTrial]:
        """The trials of the first entries, as many as there is time for."""
        done: list[EntryTrial] = []
        for entry in entries:
            self._report(len(done), len(entries), "tools")
            if self._is_out_of_time():
                return done + self._runner.run_together(entries[len(done) :][:_MAX_TRIED_AT_ONCE])
            done.append(self._trials.run(entry, min(EXPLORING_S, _MAX_TIME_S / 2 / len(entries))))
        return done

    def _is_out_of_time(self) -> bool:
        return self._runner.timeouts >= _MAX_TIMEOUTS or self._runner.clock() - self._began_s > _MAX_TIME_S

    def _report(self, done: int, total: int, what: str) -> None:
        if self._on_progress and (now_s := self._runner.clock()) - self._reported_s >= _PROGRESS_EVERY_S:
            self._reported_s = now_s
            self._on_progress(f"Preflight: {done:,} of {total:,} {what} tried")

    def _with_tasks(self, entry: Entry) -> Entry:
        tool = self._catalog.tool
        return entry.with_calls_updated(lambda call: {"task": True} if needs_task(tool(call.tool or "")) else {})

    def _keep(self, trial: EntryTrial) -> None:
        self.tried.entries.append(trial.entry_to_run)
        self.tried.samples += trial.samples
        label, failed, warn = printable(trial.entry.label, 80), len(trial.failures), self.tried.warnings.append
        if trial.cache_warning:
            warn(trial.cache_warning)
        if failed:
            kept = " The run uses only the generated arguments that worked." if trial.variants > 1 else ""
            tries = failed + len(trial.worked)
            warn(f"{label} failed {failed} of {tries} tries in preflight: {_described(trial.failures[0])}{kept}")
        elif trial.mismatch:
            warn(f"{label}:{trial.mismatch} The server accepted them anyway.")
        elif (
            not trial.narrowed
            and trial.variants > 1
            and not all_tools_marked(trial.entry, self._catalog, "readOnlyHint")
        ):
            warn(
                f"{label} may write, so preflight tried only one set of its generated arguments. "
                "If the server refuses the others, give it `args`."
            )


def _explained(trial: EntryTrial, catalog: Catalog) -> str:
    failure, (name, _) = trial.failures[-1], next(iter(trial.failed_calls), ("", None))
    text = f"at {printable(name, 80)}, {_described(failure)}" if name and trial.entry.flow else _described(failure)
    if failure.kind in REFUSALS:
        if trial.mismatch or any(each.arguments for pool in trial.pools for each in pool or ()):
            text += trial.mismatch or " Its arguments were generated; give it `args`."
        uris = [str(resource.get("uri")) for resource in catalog.resources]
        for call in calls_in(trial.entry):
            if call.resource and call.label == name and call.resource not in uris:
                text += did_you_mean(call.resource, uris)
    for name, failure in trial.failed_calls[1:2]:
        text += (
            f" Its `finally` failed too and may have left data behind: at {printable(name, 80)}, {_described(failure)}"
        )
    return text


def _described(failure: Failure) -> str:
    said = short_line(str(failure), 300)
    return f"{said}{'' if said.endswith(('.', '…', '?', '!')) else '.'} {advice_for(failure)}".rstrip()


def _nothing_to_call(catalog: Catalog, left_out: dict[str, str]) -> str:
    if not catalog.tools:
        return (
            "The server lists no tools. Name what to call in a plan, for example:\n\nworkload:\n  - method: tools/list"
        )
    why = "no read-only tool could be used" if left_out else "none of the server's tools is marked read-only"
    lines = [f"There is nothing to call: {why}. Name one with --mcp-tool, or paste those you want into a plan:"]
    lines += ["", "workload:"]
    for tool in sorted(catalog.tools, key=lambda tool: tool["name"] not in left_out)[:_MAX_TOOLS_SHOWN]:
        lines += tool_lines(tool, left_out.get(tool["name"], "It may write."))
    if (more := len(catalog.tools) - _MAX_TOOLS_SHOWN) > 0:
        lines.append(f"  # and {more} more, which `loadgen init` lists")
    return "\n".join(lines)
