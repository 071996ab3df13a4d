"""Settling the workload before any load: what the user named must work, and what we chose is kept only if it does."""

import re

from msgspec import Struct

from loadgen.errors import CannotStart
from loadgen.plan.model import Entry, Plan
from loadgen.protocol.catalog import Catalog, hinted
from loadgen.protocol.failure import Failure, Kind, advice_for
from loadgen.text import did_you_mean, printable
from loadgen.workload.call import calls_in
from loadgen.workload.checks import catalog_mistakes, check_templates, refuse, template_mistakes
from loadgen.workload.flow import Caller
from loadgen.workload.mix import preflight_counter
from loadgen.workload.results import excerpt
from loadgen.workload.sources import Sources
from loadgen.workload.starter import tool_lines
from loadgen.workload.table import Table
from loadgen.workload.tools import needs_task, reason_to_avoid
from loadgen.workload.trial import Sample, Trial, Trials

__all__ = ["NothingToCall", "Sample", "Vetted", "check_templates", "vet"]

_MAX_TOOLS_SHOWN = 20
_READS_AS_AN_ERROR = re.compile(r"""(\S+: )?(Error ?[:-] |\{ ?"error": ?["{])""", re.IGNORECASE)


class Vetted(Struct):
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


def vet(
    plan: Plan, catalog: Catalog, tables: dict[str, Table], caller: Caller, *, run_id: str, headers: dict[str, str]
) -> Vetted:
    """`tables` are those reserved for preflight, and `headers` those of the target's that hold a template."""
    mistakes = template_mistakes(plan, catalog, tables, headers)
    refuse([mistake for index, mistake in mistakes if index is None])
    # A seed that no run has, so that random values sent now are not sent again as the run's first.
    sources = Sources(tables, seed=~plan.load.seed, run_id=run_id, counter=preflight_counter(plan.workload, headers))
    trials = Trials(catalog, sources, headers, caller, plan.load.seed)
    if plan.workload:
        return _vet_named(plan.workload, catalog, trials, mistakes)
    return Vetted() if plan.subscribe else _choose_tools(catalog, trials)


def _vet_named(
    entries: list[Entry], catalog: Catalog, trials: Trials, mistakes: list[tuple[int | None, str]]
) -> Vetted:
    vetted, problems, untried = Vetted(), [], 0
    for index, entry in enumerate(entries):
        place = f"workload[{index}] ({printable(entry.label, 80)})"
        known = [f"{place}: {mistake}" for mistake in catalog_mistakes(entry, catalog)]
        if known := known + [mistake for at, mistake in mistakes if at == index]:
            problems += known
        elif problems and trials.out_of_patience:
            untried += 1
        elif (trial := trials.run(_with_tasks(entry, catalog))).worked:
            _keep(trial, vetted)
        else:
            problems.append(f"{place}: {_explained(trial, catalog)}")
    if untried:
        problems.append(f"After these timeouts, {untried} more of the entries were not tried.")
    refuse(problems)
    return vetted


def _choose_tools(catalog: Catalog, trials: Trials) -> Vetted:
    vetted, done, put_off = Vetted(), [], []
    for name, tool in catalog.tools_by_name.items():
        if not name or not hinted(tool, "readOnlyHint"):
            continue
        entry = Entry(tool=name, task=needs_task(tool))
        if reason := reason_to_avoid(tool):
            vetted.left_out[name] = reason
        elif trials.out_of_patience:
            put_off.append(entry)
        else:
            done.append(trials.run(entry))
    for trial in done + (trials.run_together(put_off) if put_off else []):
        if not trial.worked:
            vetted.left_out[trial.entry.label] = _said(trial.failures[0])
        elif _READS_AS_AN_ERROR.match(text := trial.samples[0].result):
            # Its calls would count as ok, and measure how fast the server can refuse.
            vetted.left_out[trial.entry.label] = f"its result reads as an error, though not marked as one: {text}"
        else:
            _keep(trial, vetted)
    if not vetted.entries:
        raise NothingToCall(_nothing_to_call(catalog, vetted.left_out), vetted.left_out)
    vetted.warnings += [f"Left out {printable(name, 80)}: {reason}" for name, reason in vetted.left_out.items()]
    return vetted


def _with_tasks(entry: Entry, catalog: Catalog) -> Entry:
    if entry.tool:
        return entry.model_copy(update={"task": True}) if needs_task(catalog.tool(entry.tool) or {}) else entry
    inner = {key: [_with_tasks(each, catalog) for each in getattr(entry, key)] for key in ("steps", "parallel")}
    return entry.model_copy(update={key: entries for key, entries in inner.items() if entries})


def _keep(trial: Trial, vetted: Vetted) -> None:
    vetted.entries.append(trial.with_arguments(trial.worked) if trial.narrowed else trial.entry)
    vetted.samples += trial.samples
    label, tries = printable(trial.entry.label, 80), len(trial.failures) + len(trial.worked)
    if trial.failures:
        kept = " The run uses only the generated arguments that worked." if trial.variants > 1 else ""
        said = _said(trial.failures[0])
        vetted.warnings.append(f"{label} failed {len(trial.failures)} of {tries} tries in preflight: {said}{kept}")
    elif not trial.narrowed and trial.variants > 1:
        vetted.warnings.append(
            f"{label} may write, so preflight tried only one set of its generated arguments. "
            "If the server refuses the others, give it `args`."
        )


def _explained(trial: Trial, catalog: Catalog) -> str:
    entry, failure = trial.entry, trial.failures[-1]
    text = f"at {printable(trial.failed_call, 80)}, {_said(failure)}" if entry.flow else _said(failure)
    if failure.kind in (Kind.TOOL_ERROR, Kind.JSONRPC_ERROR):
        if any(pool and pool != [{}] for pool in trial.pools):
            text += " Its arguments were generated; give it `args`."
        uris = [str(resource.get("uri")) for resource in catalog.resources]
        for call in calls_in(entry):
            if call.resource and call.label == trial.failed_call and call.resource not in uris:
                text += did_you_mean(call.resource, uris)
    return text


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
