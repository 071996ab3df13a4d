"""A workload is any source of timed work: it says when each iteration is due, whose it is, and what it calls."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import NamedTuple, Protocol

from loadgen.messages import Shard
from loadgen.plan.model import Load
from loadgen.strategy.schedule import due_times
from loadgen.strategy.step import Step
from loadgen.worker.users.virtual_user import Iteration, VirtualUser
from loadgen.workload.mix import Mix


class Schedule(NamedTuple):
    """An open loop's iterations, in order. The pacer takes the next user only when the next time is due."""

    times_s: Iterator[float]
    """From the step's start."""
    users: Iterator[VirtualUser]


class Workload(Protocol):
    def schedule(self, step: Step, shard: Shard, users: list[VirtualUser], seed: int) -> Schedule: ...

    def iterations_of(self, user: VirtualUser) -> Callable[[], Iteration] | None:
        """The function gives the user's next iteration, or raises OutOfData. With none, it only holds a session."""


class MixWorkload:
    """The plan's entries by weight, at the step's rate, with the users taken in rotation."""

    def __init__(self, mix: Mix | None, load: Load) -> None:
        self._mix, self._load = mix, load

    def schedule(self, step: Step, shard: Shard, users: list[VirtualUser], seed: int) -> Schedule:
        return Schedule(due_times(step, *shard, step.arrivals or self._load.arrivals, seed), _in_rotation(users))

    def iterations_of(self, user: VirtualUser) -> Callable[[], Iteration] | None:
        return self._mix.next if self._mix else None


def _in_rotation(users: list[VirtualUser]) -> Iterator[VirtualUser]:
    while order := [user for user in users if not user.stopped]:
        if len({user.sessions for user in order}) < len(order):
            # These users share stdio servers. A fixed order could match the mix's, and send each server one tool.
            order = [user for shift in range(min(len(order), 61)) for user in 4 * (order[shift:] + order[:shift])]
        for user in cycle(order):
            if user.stopped:
                break
            yield user
