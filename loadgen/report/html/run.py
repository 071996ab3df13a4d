"""The page of each kind of run. Sections with no figures come out empty, and the page leaves them out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import singledispatch

from loadgen.errors import ExitCode
from loadgen.metrics import fmt
from loadgen.report import tables
from loadgen.report.all_stages import all_stages
from loadgen.report.blocks import Badge, Cell, Prose, Table, Tile
from loadgen.report.capacity import capacity_tiles, safe_load_tile
from loadgen.report.html import calls, context, search
from loadgen.report.html.chart import MAX_LINES, Mark
from loadgen.report.html.over_time import History, drift_section
from loadgen.report.html.page import Block, Charts, Page, PageSection
from loadgen.strategy.base import Knee
from loadgen.summary.drift import drift_warnings
from loadgen.summary.model import KneeSummary, StagesSummary, SteadySummary, StepFigures, Summary

_FEW_CALLS = 100
_UNFINISHED = {"running": "Unfinished run", "interrupted": "Interrupted run", "failed": "Failed run"}
_BADGES: dict[int | None, Badge] = {
    ExitCode.OK: Badge("Valid measurement", "good"),
    ExitCode.FELL_SHORT: Badge("Fell short", "bad"),
    None: Badge("No verdict", "doubt"),
}
_NO_KNEE = {
    "below_range": "Fails at the lightest load",
    "refusing": "The server stopped serving",
    "unconfirmed": "The knee is not confirmed",
    "unstable": "No stable knee",
    "generator_limited": "The generator was the limit",
}


@singledispatch
def page_of(summary: Summary) -> Page:
    """A feature registers the page for its kind of run, usually made with `run_page`."""
    raise NotImplementedError(f"no page is registered for a {summary.kind} run")


def run_page(
    summary: Summary,
    *,
    kind: str,
    headline: str,
    tiles: Sequence[Tile] = (),
    opening: Sequence[Block] = (),
    sections: Sequence[PageSection] = (),
    doubts: Iterable[str] = (),
    resources: Sequence[PageSection] = (),
) -> Page:
    """Adds what every run's page has. `resources` replaces the table of workers that follows the errors."""
    return Page(
        kind=kind,
        subject=summary.target.address,
        badge=_BADGES.get(summary.exit_code, Badge("Not a valid measurement", "doubt")),
        headline=_UNFINISHED.get(summary.status, headline),
        verdict=summary.verdict or "This run had not ended when it was last saved. The figures cover what had run.",
        byline=list(_byline(summary)),
        tiles=tiles,
        doubts=list(dict.fromkeys([*summary.warnings, *doubts])),
        opening=opening,
        sections=[
            *sections,
            calls.errors_section(summary),
            *(resources or [PageSection("Generator", [context.workers_table(summary)])]),
            context.environment_section(summary),
            context.reproduce_section(summary),
        ],
    )


@page_of.register
def _(summary: KneeSummary) -> Page:
    history, named, knee = History(summary), search.landmarks(summary), summary.knee
    # An unfinished or fruitless search has no step that may pass for its result.
    held = summary.step_at(knee.step) if knee else None
    return run_page(
        summary,
        kind="Capacity search",
        headline=_search_headline(summary),
        tiles=list(capacity_tiles(summary)) or (_tiles(held, f"at {held.load_text}") if held else ()),
        doubts=_few_calls(held),
        opening=[search.load_curves(summary)],
        sections=[
            search.why_section(summary),
            PageSection("Objectives", [tables.objectives_table(summary, "")]),
            PageSection(
                "Method", [Prose(summary.method), tables.steps_table(summary.steps, knee.step if knee else None)]
            ),
            PageSection("Timeline", [Charts(history.overview())]),
            *calls.step_sections(summary, named),
        ],
        resources=context.resource_sections(summary, history),
    )


@page_of.register
def _(summary: SteadySummary) -> Page:
    step = summary.headline_step
    marks = [Mark(each.start_s, "scoring starts") for each in summary.steps if each.start_s > each.seconds / 50]
    headline, where = (f"{step.load_text} for {fmt.clock(step.seconds)}", f"at {step.load_text}") if step else ("", "")
    details = calls.step_sections(summary, [], calls.series_over_time(step) if step else [])
    return _fixed_page(summary, "Steady load", headline, step, where, marks, details)


@page_of.register
def _(summary: StagesSummary) -> Page:
    whole, marks = all_stages(summary.steps), [Mark(step.start_s, step.purpose) for step in summary.steps[:20]]
    headline = f"{fmt.counted(len(summary.steps), 'stage')} over {fmt.clock(whole.seconds if whole else 0)}"
    busiest = sorted(summary.steps, key=lambda step: -step.offered)[:MAX_LINES]
    named = [(f"{step.purpose}, {step.load_text}", step) for step in sorted(busiest, key=lambda step: step.start_s)]
    first = [tables.series_table(whole, whole.purpose.capitalize())] if whole and named[1:] else []
    rows: list[list[Cell]] = [
        [each.stage, Badge("not by the run's end", "bad") if each.seconds is None else fmt.duration(each.seconds)]
        for each in summary.recoveries
    ]
    recoveries = Table(["after", "latency and errors were as before in"], rows, (0, 1), "Recovery from spikes")
    details = calls.step_sections(summary, named, first)
    return _fixed_page(
        summary, "Staged load", headline, whole, whole.purpose if whole else "", marks, details, recoveries
    )


def _fixed_page(
    summary: Summary,
    kind: str,
    headline: str,
    whole: StepFigures | None,
    where: str,
    marks: Sequence[Mark],
    details: Sequence[PageSection],
    *beside_objectives: Block,
) -> Page:
    """`whole` has the figures of all the scored time, and `where` says what that is."""
    history = History(summary, marks)
    over_time = history.overview()
    return run_page(
        summary,
        kind=kind,
        headline="Fell short: " * (summary.exit_code == ExitCode.FELL_SHORT) + headline,
        tiles=_tiles(whole, where) if whole else (),
        # Runs stored by the first release lack the drift among their warnings.
        doubts=[*drift_warnings(summary), *_few_calls(whole)],
        opening=[Charts(over_time[:2])],
        sections=[
            PageSection("Objectives", [tables.objectives_table(summary, ""), *beside_objectives]),
            drift_section(summary),
            PageSection("Method", [Prose(summary.method), tables.steps_table(summary.steps)]),
            PageSection("Timeline", [Charts(over_time[2:])]),
            *details,
        ],
        resources=context.resource_sections(summary, history),
    )


def _search_headline(summary: KneeSummary) -> str:
    if summary.knee and summary.capacity and summary.safe:
        return f"Safe load {safe_load_tile(summary, summary.knee, summary.capacity).value}"
    knee = _knee_headline(summary.knee) if summary.knee else "No knee"
    return f"No safe load. {knee}" if summary.capacity and summary.knee and summary.knee.sustained else knee


def _knee_headline(knee: Knee) -> str:
    if knee.value is not None:
        return f"{'Rate limit' if knee.outcome == 'rate_limited' else 'Knee'} at {fmt.load(knee.value, knee.over)}"
    if knee.outcome == "above_range" and knee.sustained is not None:
        return f"No knee up to {fmt.load(knee.sustained, knee.over)}"
    return _NO_KNEE.get(knee.outcome, "No knee")


def _byline(summary: Summary) -> Iterator[str]:
    target, environment = summary.target, summary.environment
    if target.server_name:
        yield target.server_name
    if target.transport_name:
        yield f"MCP {target.protocol} over {target.transport_name}" + " with TLS" * bool(environment.tls)
    with suppress(ValueError):
        yield datetime.fromisoformat(environment.date or "").strftime("%Y-%m-%d %H:%M %Z")
    yield (f"{summary.totals.offered:,} calls in " if summary.totals.offered else "") + fmt.clock(summary.seconds)
    yield from (f"{name}: {value}" for name, value in environment.labels.items())


def _tiles(step: StepFigures, where: str) -> list[Tile]:
    ms, cores = step.latency_ms, step.server_cpu_cores
    return [
        Tile("Goodput", fmt.with_unit(step.goodput, "/s"), where),
        Tile("Median latency", fmt.with_unit(ms.p50, "ms"), f"of {step.ok:,} ok calls"),
        Tile("p99 latency", fmt.with_unit(ms.p99, "ms"), f"max {fmt.with_unit(ms.max, 'ms')}"),
        Tile("Errors", fmt.percent(step.error_share), f"{step.not_ok:,} of {step.offered:,} calls"),
        Tile("Server CPU", fmt.number(cores), "not sampled" if cores is None else "cores"),
        Tile("Generator CPU", fmt.percent(step.generator_cpu_share), "of its busiest worker"),
    ]


def _few_calls(step: StepFigures | None) -> Iterator[str]:
    if step and 0 < step.ok < _FEW_CALLS:
        yield f"The percentiles rest on {step.ok} ok calls, so p99 is only the slowest of them."
