"""A matrix's cases with their rounds merged, and how they compare."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from loadgen.matrix.grid import Case
from loadgen.matrix.strategy import MatrixStrategy, has_failed
from loadgen.metrics import fmt
from loadgen.metrics.interval import margin
from loadgen.metrics.meter import Count, Readings
from loadgen.metrics.tally import Tally
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.summary.figures import step_figures, timings
from loadgen.summary.model import CaseFigures, Contrast, Cost, Interval, Point, rounded

NO_DIFFERENCE = "no clear difference"


def case_figures(matrix: MatrixStrategy, aggregator: Aggregator, transports: dict[str, str]) -> list[CaseFigures]:
    """`transports` is by the name of a setup. A case that has not finished a round is left out."""
    records = defaultdict(list)
    for (index, _), record in zip(matrix.program, aggregator.steps, strict=False):
        if record.judgement and not record.void:
            records[index].append(record)
    return [
        _merged(case, transports[case.setup], records[index])
        for index, case in enumerate(matrix.cases)
        if any(record.result.step.scored for record in records[index])
    ]


def _merged(case: Case, transport: str, records: list[StepRecord]) -> CaseFigures:
    rounds = [record for record in records if record.result.step.scored]
    calls = Tally.merged(record.result.calls for record in rounds)
    seconds = sum(record.result.seconds for record in rounds)
    scored, whole = Readings(), Readings()
    for record in rounds:
        scored.add(record.result.readings)
    for record in records:
        whole.add(record.result.readings)
        whole.add(record.lead_in)
    points = [_round(record) for record in rounds]
    goodput, figures = calls.ok / seconds, timings(calls)
    return CaseFigures.of(
        calls,
        setup=case.setup,
        transport=transport,
        tool=case.tool,
        payload_bytes=case.payload_bytes,
        concurrency=case.concurrency,
        seconds=round(seconds, 4),
        goodput=rounded(goodput),
        goodput_interval=_interval(goodput, [point.ok / point.seconds for point in points], least=0.0),
        p50_interval_ms=_interval(figures["latency_ms"].p50, [point.p50_ms for point in points], least=0.0),
        slices=points,
        client=_cost(rounds, "generator"),
        server=_cost(rounds, "server"),
        bytes_sent=scored.count(Count.BYTES_SENT),
        bytes_received=scored.count(Count.BYTES_RECEIVED),
        server_starts=whole.count(Count.CHILD_STARTS),
        connections=whole.count(Count.CONNECTIONS_OPENED),
        streams=whole.count(Count.STREAMS_OPENED),
        **figures,
    )


def _round(record: StepRecord) -> Point:
    step = step_figures(record)
    return Point(
        at_s=round(step.start_s + step.seconds, 3),
        seconds=round(record.result.seconds, 6),
        ok=step.ok,
        not_ok=step.not_ok,
        p50_ms=step.latency_ms.p50,
        p95_ms=step.latency_ms.p95,
        p99_ms=step.latency_ms.p99,
    )


def _cost(rounds: list[StepRecord], process: str) -> Cost:
    cpu = [level.total for record in rounds if (level := record.whole.levels.get(f"{process}_cpu_cores"))]
    memory = [level.peak for record in rounds if (level := record.whole.levels.get(f"{process}_rss_bytes"))]
    # A sum over only some of the rounds would pass for the whole.
    return Cost(
        cpu_s=rounded(sum(cpu)) if len(cpu) == len(rounds) else None, peak_rss_bytes=rounded(max(memory, default=None))
    )


def _interval(centre: float | None, values: Sequence[float | None], least: float = -float("inf")) -> Interval | None:
    half = margin([value for value in values if value is not None])
    if centre is None or half is None:
        return None
    return rounded(max(least, centre - half)) or 0.0, rounded(centre + half) or 0.0


def contrasts(cases: Sequence[CaseFigures]) -> list[Contrast]:
    """Round by round, so that what a whole round shared cancels out."""
    first: dict[tuple[str, int | None, int], CaseFigures] = {}
    found = []
    for case in cases:
        base = first.setdefault((case.tool, case.payload_bytes, case.concurrency), case)
        if base is case:
            continue
        # The latency of the calls that happened to work says nothing of a side that failed.
        failed = [each for each in (case, base) if has_failed(each.ok, each.not_ok)]
        failures = [f"{each.setup} failed {each.not_ok:,} of {each.ok + each.not_ok:,} calls" for each in failed]
        pairs = [] if failures else list(zip(case.slices, base.slices, strict=False))
        p50s = [ours.p50_ms - its.p50_ms for ours, its in pairs if ours.p50_ms is not None and its.p50_ms is not None]
        goodputs = [ours.ok / ours.seconds - its.ok / its.seconds for ours, its in pairs]
        p50, goodput = (rounded(statistics.fmean(values)) if values else None for values in (p50s, goodputs))
        p50_interval, goodput_interval = _interval(p50, p50s), _interval(goodput, goodputs)
        found.append(
            Contrast(
                setup=case.setup,
                against=base.setup,
                tool=case.tool,
                payload_bytes=case.payload_bytes,
                concurrency=case.concurrency,
                p50_difference_ms=p50,
                p50_interval_ms=p50_interval,
                goodput_difference=goodput,
                goodput_interval=goodput_interval,
                finding="; ".join(failures) or _finding(p50_interval, goodput_interval),
            )
        )
    return found


def call_name(case: CaseFigures | Contrast) -> str:
    return case.tool + ("" if case.payload_bytes is None else f" {fmt.size(case.payload_bytes)}")


def _finding(p50_ms: Interval | None, goodput: Interval | None) -> str:
    if p50_ms is None or goodput is None:
        return "too few rounds to compare"
    clear = [_difference("median", p50_ms, " ms"), _difference("goodput", goodput, "/s")]
    bounds = f"median within {fmt.number(bound(p50_ms))} ms, goodput within {fmt.number(bound(goodput))}/s"
    return "; ".join(filter(None, clear)) or f"{NO_DIFFERENCE}: {bounds}"


def bound(interval: Interval) -> float:
    """The largest difference, either way, that it allows."""
    return max(map(abs, interval))


def direction(interval: Interval | None) -> int:
    """1 if it lies wholly above zero, -1 if wholly below, else 0."""
    return 0 if interval is None else (interval[0] > 0) - (interval[1] < 0)


def _difference(what: str, interval: Interval, unit: str) -> str | None:
    if not direction(interval):
        return None
    low, high = sorted(map(abs, interval))
    return f"{what} {fmt.number(low)} to {fmt.number(high)}{unit} {'higher' if direction(interval) > 0 else 'lower'}"
