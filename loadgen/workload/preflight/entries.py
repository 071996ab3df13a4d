"""Settling the workload before any load: what the user named must work, and what we chose is kept only if it does."""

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
from loadgen.workload.preflight.mistakes import catalog_mistakes, refuse, template_mistakes
from loadgen.workload.preflight.samples import Sample
from loadgen.workload.preflight.trial import EXPLORING_S, REFUSALS, EntryTrial, TrialRunner
from loadgen.workload.requests import calls_in, checked_schema
from loadgen.workload.results.default_checks import why_unusable
from loadgen.workload.starter import tool_lines
from loadgen.workload.template.sources import ValueSources
from loadgen.workload.tools import needs_task, reason_to_avoid
from loadgen.workload.values import excerpt

_MAX_TOOLS_SHOWN = 20
_CHOOSING_S = 20.0
"""How long entries are tried one by one, where we chose them or one has already failed."""
_MAX_TRIED_AT_ONCE = 100
_PROGRESS_EVERY_S = 2.0
_NOT_TRIED = "preflight ran out of time before its turn"


class TriedWorkload(Struct):
    entries: list[Entry] = []
    warnings: list[str] = []
    samples: list[Sample] = []
    left_out: dict[str, str] = {}
    """Why each read-only tool that is not in `entries` is not."""


class NothingToCall(CannotStart):
    """There is no workload, and no tool could be chosen. A starter plan can still be written from `left_out`."""

    def __init__(self, message: str, left_out: dict[str, str]) -> None:
        super().__init__(message)
        self.left_out = left_out


class _PreflightClock:
    def __init__(self, report: Callable[[str], None] | None) -> None:
        self._report = report
        self._began_s = self._reported_s = time.monotonic()

    @property
    def is_late(self) -> bool:
        return time.monotonic() - self._began_s > _CHOOSING_S

    def note(self, done: int, total: int, what: str) -> None:
        if self._report and (now_s := time.monotonic()) - self._reported_s >= _PROGRESS_EVERY_S:
            self._reported_s = now_s
            self._report(f"Preflight: {done:,} of {total:,} {what} tried")


def try_entries(
    plan: Plan,
    catalog: Catalog,
    tables: dict[str, DataTable],
    caller: FlowCaller,
    *,
    run_id: str,
    headers: dict[str, str],
    on_progress: Callable[[str], None] | None = None,
) -> TriedWorkload:
    """`tables` are those reserved for preflight, and `headers` those of the target's that hold a template."""
    mistakes = template_mistakes(plan, catalog, tables, headers)
    refuse([mistake for index, mistake in mistakes if index is None])
    # A seed that no run has, so that random values sent now are not sent again as the run's first.
    sources = ValueSources(
        tables, seed=~plan.load.seed, run_id=run_id, counter=preflight_counter(plan.workload, headers)
    )
    trials = TrialRunner(catalog, sources, headers, caller, plan.load.seed)
    if plan.workload:
        tried = _try_named(plan.workload, catalog, trials, mistakes, _PreflightClock(on_progress))
    else:
        tried = TriedWorkload() if plan.subscribe else _choose_tools(catalog, trials, _PreflightClock(on_progress))
    tried.warnings += [f"{table.file}: {remark}." for table in tables.values() for remark in table.remarks]
    tried.warnings += _unchecked_schemas(tried.entries, catalog)
    return tried


def _try_named(
    entries: list[Entry],
    catalog: Catalog,
    trials: TrialRunner,
    mistakes: list[tuple[int | None, str]],
    progress: _PreflightClock,
) -> TriedWorkload:
    tried, problems, untried = TriedWorkload(), [], 0
    for index, entry in enumerate(entries):
        progress.note(index, len(entries), "entries")
        place = f"workload[{index}] ({printable(entry.label, 80)})"
        known = [f"{place}: {mistake}" for mistake in catalog_mistakes(entry, catalog)]
        if known := known + [mistake for at, mistake in mistakes if at == index]:
            problems += known
        elif problems and (trials.out_of_patience or progress.is_late):
            untried += 1
        elif (trial := trials.run(_with_tasks(entry, catalog))).worked:
            _keep(trial, tried)
        else:
            problems.append(f"{place}: {_explained(trial, catalog)}")
    if untried:
        problems.append(f"To save time, {untried} more of the entries were not tried.")
    refuse(problems)
    return tried


def _choose_tools(catalog: Catalog, trials: TrialRunner, progress: _PreflightClock) -> TriedWorkload:
    tried = TriedWorkload()
    read_only = {name: tool for name, tool in catalog.tools_by_name.items() if name and hinted(tool, "readOnlyHint")}
    tried.left_out = {name: reason for name, tool in read_only.items() if (reason := reason_to_avoid(tool))}
    entries = [
        Entry(tool=name, task=needs_task(tool)) for name, tool in read_only.items() if name not in tried.left_out
    ]
    done = _try_in_time(entries, trials, progress)
    for trial in done:
        if trial.worked:
            _keep(trial, tried)
        else:
            tried.left_out[trial.entry.label] = trial.refusal or _said(trial.failures[0]) + _on_misfit(trial)
    warnings = [f"Left out {printable(name, 80)}: {reason}" for name, reason in tried.left_out.items()]
    tried.warnings += warnings[:_MAX_TOOLS_SHOWN]
    if more := len(warnings[_MAX_TOOLS_SHOWN:]):
        tried.warnings.append(f"Left out {more:,} more, which `loadgen init` lists with the reasons.")
    if untried := entries[len(done) :]:
        tried.left_out |= {entry.label: _NOT_TRIED for entry in untried}
        tried.warnings.append(
            f"Preflight had time for {len(done):,} of {len(entries):,} tools. The other {len(untried):,}, from "
            f"{printable(untried[0].label, 80)} on, were not tried and get no load. Choose with a workload."
        )
    if not tried.entries:
        raise NothingToCall(_nothing_to_call(catalog, tried.left_out), tried.left_out)
    return tried


def _try_in_time(entries: list[Entry], trials: TrialRunner, progress: _PreflightClock) -> list[EntryTrial]:
    """The trials of the first entries, as many as there is time for."""
    done: list[EntryTrial] = []
    for entry in entries:
        progress.note(len(done), len(entries), "tools")
        if trials.out_of_patience or progress.is_late:
            return done + trials.run_together(entries[len(done) :][:_MAX_TRIED_AT_ONCE])
        done.append(trials.run(entry, min(EXPLORING_S, _CHOOSING_S / 2 / len(entries))))
    return done


def _unchecked_schemas(entries: list[Entry], catalog: Catalog) -> list[str]:
    schemas = {call.label: checked_schema(call, catalog) for entry in entries for call in calls_in(entry)}
    return [
        f"The results of {printable(label, 80)} are not checked against its output schema: {reason}."
        for label, schema in schemas.items()
        if schema and (reason := why_unusable(schema))
    ]


def _with_tasks(entry: Entry, catalog: Catalog) -> Entry:
    if entry.tool and needs_task(catalog.tool(entry.tool) or {}):
        return entry.model_copy(update={"task": True})
    return entry.with_inner(lambda each: _with_tasks(each, catalog))


def _keep(trial: EntryTrial, tried: TriedWorkload) -> None:
    tried.entries.append(trial.with_arguments(trial.worked) if trial.narrowed else trial.entry)
    tried.samples += trial.samples
    label, tries = printable(trial.entry.label, 80), len(trial.failures) + len(trial.worked)
    if trial.failures:
        kept = " The run uses only the generated arguments that worked." if trial.variants > 1 else ""
        said = _said(trial.failures[0])
        tried.warnings.append(f"{label} failed {len(trial.failures)} of {tries} tries in preflight: {said}{kept}")
    elif trial.misfit:
        tried.warnings.append(f"{label}:{_on_misfit(trial)} The server took them all the same.")
    elif not trial.narrowed and trial.variants > 1:
        tried.warnings.append(
            f"{label} may write, so preflight tried only one set of its generated arguments. "
            "If the server refuses the others, give it `args`."
        )


def _explained(trial: EntryTrial, catalog: Catalog) -> str:
    if trial.refusal:
        return trial.refusal
    entry, failure = trial.entry, trial.failures[-1]
    text = (
        f"at {printable(trial.failed_call, 80)}, {_said(failure)}"
        if trial.failed_call and entry.flow
        else _said(failure)
    )
    if failure.kind in REFUSALS:
        if any(pool and pool != [{}] for pool in trial.pools) or trial.misfit:
            text += _on_misfit(trial) or " Its arguments were generated; give it `args`."
        uris = [str(resource.get("uri")) for resource in catalog.resources]
        for call in calls_in(entry):
            if call.resource and call.label == trial.failed_call and call.resource not in uris:
                text += did_you_mean(call.resource, uris)
    if trial.failed_clean_up:
        name, failure = trial.failed_clean_up
        text += f" Its clean-up failed too, so something may be left behind: at {printable(name, 80)}, {_said(failure)}"
    return text


def _on_misfit(trial: EntryTrial) -> str:
    return trial.misfit and f" {trial.misfit}; give it `args`."


def _said(failure: Failure) -> str:
    said = excerpt(str(failure), 300)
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
