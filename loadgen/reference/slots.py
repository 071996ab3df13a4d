"""A FIFO queue for a fixed number of slots, on a schedule that late timers do not shift.

A slot passes to the next call as of the moment it was due to be free, not the moment the event loop noticed.
So N slots held for M ms each serve N * 1000 / M calls a second, with nothing lost at each hand-over.
"""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from time import monotonic


@dataclass(slots=True)
class SlotLease:
    """One call's time in a slot."""

    start_s: float
    due_end_s: float | None = None

    async def wait_until(self, offset_ms: float) -> None:
        await asyncio.sleep(self.start_s + offset_ms / 1000 - monotonic())

    async def end_at(self, offset_ms: float) -> None:
        await self.wait_until(offset_ms)
        self.due_end_s = self.start_s + offset_ms / 1000


class Slots:
    def __init__(self, count: int) -> None:
        self._idle = count
        self._waiting: OrderedDict[asyncio.Future[float], None] = OrderedDict()

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[SlotLease]:
        arrived_s = monotonic()
        if self._idle:
            self._idle -= 1
            lease = SlotLease(arrived_s)
        else:
            lease = SlotLease(max(arrived_s, await self._next_free_s()))
        try:
            yield lease
        finally:
            self._release(lease.due_end_s or monotonic())

    async def _next_free_s(self) -> float:
        handed: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._waiting[handed] = None
        try:
            return await handed
        except asyncio.CancelledError:
            self._waiting.pop(handed, None)
            if handed.done() and not handed.cancelled():
                self._release(handed.result())
            raise

    def _release(self, free_s: float) -> None:
        while self._waiting:
            handed, _ = self._waiting.popitem(last=False)
            if not handed.done():
                handed.set_result(free_s)
                return
        self._idle += 1
