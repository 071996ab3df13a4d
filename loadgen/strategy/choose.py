"""From a plan's `load` section to the strategy that runs it."""

from collections.abc import Iterator

from loadgen.errors import CannotStart
from loadgen.metrics import fmt
from loadgen.plan.model import Load, Plan, Stage
from loadgen.strategy.base import Strategy
from loadgen.strategy.fixed import FixedLoad
from loadgen.strategy.search import CapacitySearch
from loadgen.strategy.search.ceiling import Ceiling
from loadgen.strategy.step import Mode, Step

DURATION_S = 30.0
LONGEST_WARMUP_S = 3.0
MOST_RATE_A_WORKER = 500_000
MOST_SESSIONS_A_WORKER = 100_000


def strategy_for(plan: Plan, *, nearby: bool) -> Strategy:
    """`nearby` is for a server on stdio or loopback."""
    load = plan.load
    if load.stages:
        return FixedLoad("stages", list(_stages(load)), plan)
    named = None if load.knee else _named_load(load)
    if named:
        seconds = DURATION_S if load.duration is None else load.duration
        return FixedLoad("steady", [Step(*named, seconds, "steady", _warmup_s(load, seconds))], plan)
    return CapacitySearch(plan, Ceiling.of(plan, load.knee or "rate", nearby=nearby))


def refuse_beyond_reach(load: Load, workers: int) -> None:
    """Refuses a load at which a worker could not even count the calls that it drops, or hold the sessions."""
    sessions: tuple[Mode, float] = ("concurrency", load.sessions)
    for mode, amount in filter(None, [sessions, _named_load(load), *map(_named_load, load.stages)]):
        most = MOST_RATE_A_WORKER if mode == "rate" else MOST_SESSIONS_A_WORKER
        if amount > most * workers:
            raise CannotStart(
                f"{fmt.load(amount, mode)} is past the limit of {fmt.load(most, mode)} for each worker, "
                f"and this run has {workers}. Lower the load, or add workers (--processes)."
            )


def _named_load(section: Load | Stage) -> tuple[Mode, float] | None:
    loads: dict[Mode, float | None] = {
        "rate": section.rate,
        "concurrency": section.concurrency,
        "agents": section.agents,
    }
    return next(((mode, load) for mode, load in loads.items() if load is not None), None)


def _warmup_s(load: Load, seconds: float) -> float:
    return min(LONGEST_WARMUP_S, seconds / 10) if load.warmup is None else load.warmup


def _stages(load: Load) -> Iterator[Step]:
    before: tuple[Mode, float] = ("rate", 0)
    for number, stage in enumerate(load.stages, 1):
        mode, amount = _named_load(stage) or before
        warms_up = number == 1 and (load.warmup is not None or not stage.ramp)
        yield Step(
            mode,
            amount,
            stage.duration,
            stage.name or f"stage {number}",
            _warmup_s(load, stage.duration) if warms_up else 0.0,
            ramp_from=before[1] if stage.ramp else None,
            # No gap may open between stages, but the verdict needs every answer.
            drain=number == len(load.stages),
        )
        before = mode, amount
