"""The number of replicas for a demand, with the arithmetic and the assumptions behind it."""

import math
from collections.abc import Iterator

from msgspec import Struct

from loadgen.errors import CannotStart
from loadgen.metrics import fmt
from loadgen.size.demand import Demand
from loadgen.size.measurement import Measurement
from loadgen.size.scaling import MOST_OF_CEILING, Curve, Measured, curve_for, efficiency, lowest_at_each_count
from loadgen.summary.model import rounded
from loadgen.text import printable, some

_OWN_LIMIT_EFFICIENCY = 0.8
"""A rate limit that grows this well with the replicas is each replica's own."""
_FULL_HOLD_S = 60
_WAITING_CORES = 0.25
"""A replica that uses less at its safe load is limited by something other than its CPU."""


class Sizing(Struct, kw_only=True):
    """What `--json` prints."""

    replicas: int
    needed: int
    """Those that carry the demand. The rest are spare."""
    spare: int
    demand: float | None
    unit: str
    """Of `demand` and `safe_load`: "rate" for iterations a second, or "agents"."""
    safe_load: float | None
    """Of the `needed` replicas together."""
    p99_ms: float
    errors_share: float
    measured: list[Measured]
    verdict: str
    arithmetic: list[str]
    assumptions: list[str]


def size(runs: list[Measurement], demand: Demand, spare: int) -> Sizing:
    """Raises CannotStart where more replicas would not carry more."""
    _require_comparable(runs)
    runs = sorted(runs, key=lambda run: (run.replicas, -demand.safe_load_of(run)))
    points = lowest_at_each_count([Measured(run.replicas, demand.safe_load_of(run)) for run in runs])
    curve = curve_for(points, demand.load)
    if demand.load > points[-1].load:
        _refuse_shared_limit(runs, points, curve, demand)
    exact = curve.replicas_for(demand.load)
    # Without the rounding, binary fractions could make exactly three replicas' load need four.
    needed = max(1, math.ceil(round(exact, 9)))
    p99_ms, errors_share = max(run.safe.p99_ms for run in runs), max(run.safe.errors_share for run in runs)
    verdict = (
        f"{fmt.counted(needed + spare, 'replica')} for {demand.text(demand.load)}: "
        + (f"with {spare:,} of them lost, " if spare else "with none spare, ")
        + f"p99 should stay under {fmt.duration(p99_ms / 1000)} and errors under {fmt.percent(errors_share)}."
    )
    arithmetic = [
        f"Demand: {demand.arithmetic}{demand.text(demand.load)}",
        *(f"Safe load: {_measured(run, demand)}" for run in runs),
        *_scaling_lines(curve, demand, exact, needed),
        f"Replicas: {needed:,} + {spare:,} spare = {needed + spare:,}",
    ]
    return Sizing(
        replicas=needed + spare,
        needed=needed,
        spare=spare,
        demand=rounded(demand.load),
        unit=demand.mode,
        safe_load=rounded(curve.load_of(needed)),
        p99_ms=p99_ms,
        errors_share=errors_share,
        measured=points,
        verdict=verdict,
        arithmetic=arithmetic,
        assumptions=[*_on_scaling(runs, points, needed), *dict.fromkeys(_on_the_runs(runs, demand))],
    )


def _require_comparable(runs: list[Measurement]) -> None:
    first, *others = runs
    if others and (unknown := next((run for run in runs if run.stated_replicas is None), None)):
        raise CannotStart(
            f"{unknown.name} does not say how many replicas it measured. Give a count for each run, as in "
            "--replicas 1,2, or run with --mcp-label replicas=N."
        )
    for run in others:
        if _workload_of(run) != _workload_of(first):
            raise CannotStart(f"{first.name} and {run.name} have different workloads, so they measure no scaling.")


def _workload_of(run: Measurement) -> object:
    return run.summary.plan.get("workload"), sorted(run.summary.target.workload)


def _is_rate_limited(run: Measurement) -> bool:
    return bool(run.capacity.rate_limit or (run.summary.knee and run.summary.knee.outcome == "rate_limited"))


def _refuse_shared_limit(runs: list[Measurement], points: list[Measured], curve: Curve, demand: Demand) -> None:
    """For a demand beyond all that was measured."""
    wanted, last = demand.text(demand.load), points[-1]
    if limited := next((run for run in runs if run.replicas == last.replicas and _is_rate_limited(run)), None):
        grew = len(points) > 1 and efficiency(*points[-2:]) >= _OWN_LIMIT_EFFICIENCY
        if not grew or not all(_is_rate_limited(run) for run in runs if run.replicas >= points[-2].replicas):
            limit = limited.capacity.rate_limit
            raise CannotStart(
                f"{limited.name} ended at a rate limit{f' of {fmt.number(limit.per_s)} calls/s' if limit else ''}, "
                f"which replicas may share, so more of them need not carry {wanted}. Raise the limit and search again. "
                "If each replica has its own, give runs at two replica counts that show it."
            )
    if curve.ceiling and demand.load > MOST_OF_CEILING * curve.ceiling:
        measured = " and ".join(
            f"{demand.text(demand.safe_load_of(run))} on {run.replicas:,}"
            for run in runs
            if run.replicas >= points[-2].replicas
        )
        raise CannotStart(
            f"The replicas share a limit: the safe load was {measured}, which levels off near "
            f"{demand.text(curve.ceiling)}. No number of them can be trusted with {wanted}. Look for what they share, "
            "such as a database, or measure a larger count."
        )


def _measured(run: Measurement, demand: Demand) -> str:
    held = f"{fmt.load(run.safe.load, run.mode)}, which made " if demand.mode == "rate" != run.mode else ""
    return f"{held}{demand.text(demand.safe_load_of(run))} on {fmt.counted(run.replicas, 'replica')} ({run.name})"


def _scaling_lines(curve: Curve, demand: Demand, exact: float, needed: int) -> Iterator[str]:
    result = f"{exact:,.2f}, so {needed:,}"
    if len(curve.through) == 1:
        yield f"Needed: {demand.text(demand.load)} / {demand.text(1 / curve.base)} a replica = {result}"
        return
    one, contention = curve.load_of(1), curve.slope / (curve.base + curve.slope)
    yield f"Scaling: each added replica carried {fmt.percent(efficiency(*curve.through))} of what the first ones did"
    formula = f"{fmt.number(one)} x n / (1 {'-' if contention < 0 else '+'} {abs(contention):.3g} x (n - 1))"
    yield f"Needed: {formula} = {demand.text(demand.load)} at n = {result}"


def _on_scaling(runs: list[Measurement], points: list[Measured], needed: int) -> Iterator[str]:
    most = points[-1].replicas
    if runs[0].stated_replicas is None:
        yield "The run measured one replica. If it measured more, give --replicas."
    if len(points) == 1 and needed != most:
        yield (
            "Capacity is in proportion to the replicas: they share no database, upstream or quota that limits them. "
            "To measure that, give a second run at another count."
        )
        hold = runs[0].hold
        if needed > most and hold.server_cpu_cores is not None and hold.server_cpu_cores < _WAITING_CORES * most:
            yield (
                f"The server used only {fmt.number(hold.server_cpu_cores)} cores at the safe load, so it waits for "
                "something, such as a pool or a lock. Each replica has its own."
            )
    elif needed > most:
        yield f"The scaling goes on from {most:,} to {needed:,} replicas by Amdahl's law, and at best in proportion."
    if len(runs) > len(points):
        yield "Of several runs at one count, the lowest safe load holds."
    yield "Replicas are like those measured and share the load evenly. A lost one's sessions can move to the others."


def _on_the_runs(runs: list[Measurement], demand: Demand) -> Iterator[str]:
    calls = printable(some(runs[0].summary.target.workload, 5)) or "Python tasks"
    yield f"The demand is the busiest minute's, with the run's mix ({calls}) and callers that act independently."
    if demand.arithmetic or (demand.mode == "rate" and runs[0].mode != "rate"):
        yield "A session that is open and idle costs nothing. To measure that, search over agents with this think time."
    for run in runs:
        if run.summary.knee and run.summary.knee.outcome == "above_range":
            yield f"{run.name} found no knee up to its maximum, so fewer replicas may do."
        if run.safe.seconds < _FULL_HOLD_S - 1:
            yield f"A hold of {fmt.clock(run.safe.seconds)} would show any quota or slow decline (load.hold)."
        if run.summary.environment.network in ("stdio", "loopback"):
            yield "A replica does as well as the server did on the generator's machine, with no network between them."
        if warm_up := next((delay for delay in run.capacity.delays if delay.kind == "warm_up"), None):
            yield f"A new replica gets {fmt.clock(warm_up.seconds)} to warm up before it takes its full share."
