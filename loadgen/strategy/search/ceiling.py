"""The most that a search may offer. Its limit is in calls a second, while its loads are iterations or sessions."""

import math
from dataclasses import dataclass

from loadgen.metrics import fmt
from loadgen.plan.model import Entry, Plan
from loadgen.strategy.step import Mode

REMOTE_CALLS_PER_S = 1000.0
"""Somebody else may be using a server on another machine, so a search of it has a ceiling unless told otherwise."""


@dataclass(frozen=True)
class Ceiling:
    over: Mode
    calls_per_s: float
    sessions: float
    """Either may be infinite."""
    planned_calls: float
    """Of an iteration, on average, as far as the plan tells."""

    @classmethod
    def of(cls, plan: Plan, over: Mode, *, nearby: bool) -> Ceiling:
        load = plan.load
        limits = [limit for limit in (load.max_rate, load.max if over == "rate" else None) if limit is not None]
        weights = sum(entry.weight for entry in plan.workload)
        return cls(
            over,
            min(limits, default=math.inf if nearby else REMOTE_CALLS_PER_S),
            math.inf if over == "rate" or load.max is None else max(1, int(load.max)),
            sum(entry.weight * _calls_in(entry) for entry in plan.workload) / weights if weights else 1.0,
        )

    def describe(self) -> str:
        limits = []
        if self.sessions < math.inf:
            limits.append(f"{fmt.load(self.sessions, self.over)} (load.max)")
        if self.calls_per_s < math.inf:
            limits.append(f"{fmt.number(self.calls_per_s)} calls/s (load.max{'_rate' * (self.over != 'rate')})")
        return f"to at most {' and '.join(limits)}" if limits else "with no upper limit (load.max sets one)"


def _calls_in(entry: Entry) -> int:
    return sum(map(_calls_in, entry.inner)) if entry.inner else int(not entry.think)
