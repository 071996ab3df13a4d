"""The search for a server's peak, knee and safe load.

Each procedure here is a generator that yields a step and is sent its result. None reads a clock or a socket, so the
same results always lead to the same next step. `strategy.py` has the order in which they run.
"""

from loadgen.strategy.search.strategy import CapacitySearch

__all__ = ["CapacitySearch"]
