import random
import tracemalloc

import pytest

from loadgen.metrics.histogram import Histogram
from loadgen.metrics.tally import Series, Tally
from loadgen.summary.timeline import Timeline

TOOL = Series("tools/call", "work")


def test_a_long_timeline_keeps_every_call_in_little_memory():
    chance = random.Random(0)
    latency = Histogram.of(chance.lognormvariate(-4, 1.5) for _ in range(5000))
    timeline = Timeline(100)
    tracemalloc.start()
    try:
        for second in range(390):
            # A slow worker reports into a slot that has been packed.
            for at_s in (second, max(0, second - 20)):
                timeline.slot(at_s).add_calls({TOOL: Tally(ok=5000, latency=latency)})
                timeline.slot(at_s).seconds += 0.5
        held_bytes = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    points = timeline.points()
    assert sum(point.ok for point in points) == 390 * 2 * 5000
    assert [point.p99_ms for point in points] == pytest.approx([latency.percentile_s(99) * 1000] * 98, rel=1e-4)
    assert timeline.points_of([TOOL]) == {TOOL: points}
    assert held_bytes < 1_000_000
