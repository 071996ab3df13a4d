"""One budget of bytes for all that a worker holds of replies that are not yet whole.

When it is spent, the largest unfinished reply fails. Pausing the others instead would put our wait into their latency.
"""

from collections.abc import Callable
from operator import attrgetter

from loadgen.protocol.failure import Failure, Kind

LEAST_BYTES = 256 << 20
LARGEST_MESSAGES = 4
# A message is measured only between reads, so it may have been this much larger.
_ONE_READ_BYTES = 1 << 20


class Budget:
    def __init__(self, least_bytes: int = LEAST_BYTES) -> None:
        self.least_bytes = least_bytes
        self.used = 0
        self.largest_whole = 0
        self.allocations: set[Allocation] = set()

    def keep_within(self, limit: int) -> None:
        while self.used > limit:
            largest = max(self.allocations, key=attrgetter("size"))
            failure = self._failure(largest.size, limit)
            largest.release()
            largest.give_up(failure)

    def _failure(self, size: int, limit: int) -> Failure:
        spent = f"unfinished replies took all of the {limit >> 20:,} MiB that a worker keeps for them"
        if size > 2 * self.largest_whole + _ONE_READ_BYTES:
            return Failure(Kind.TOO_LARGE, f"{spent}, and this one was far larger than any that was completed")
        # Such replies do end, so a larger generator would have taken this one.
        return Failure(Kind.GENERATOR_LIMIT, f"{spent} (raise target.max_message, or add workers)")


_OF_THIS_WORKER = Budget()


class Allocation:
    """What one connection, pipe or call holds. After `give_up` is called, it must let go of those bytes."""

    __slots__ = ("_budget", "_limit", "give_up", "size")

    def __init__(self, max_message: int, give_up: Callable[[Failure], None], budget: Budget = _OF_THIS_WORKER) -> None:
        self.size = 0
        self.give_up = give_up
        self._budget = budget
        self._limit = max(budget.least_bytes, LARGEST_MESSAGES * max_message)

    def resize(self, size: int) -> None:
        """A smaller size means that a message has come whole. A larger one may call `give_up`, of any allocation."""
        budget = self._budget
        if size < self.size:
            budget.largest_whole = max(budget.largest_whole, self.size)
        self.release()
        if size:
            self.size = size
            budget.used += size
            budget.allocations.add(self)
            budget.keep_within(self._limit)

    def release(self) -> None:
        if self.size:
            self._budget.used -= self.size
            self._budget.allocations.remove(self)
            self.size = 0
