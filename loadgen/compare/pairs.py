"""What the two sides have in common: stages, cases and tools, each under the same load."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from loadgen.compare.change import Change, FigureTest, Metric
from loadgen.compare.estimates import CallSample
from loadgen.compare.noise import Estimate
from loadgen.metrics import fmt
from loadgen.strategy.search.rules import RANDOM, RECOVERY, SAFE_HOLD
from loadgen.summary.model import CaseFigures, KneeSummary, MatrixSummary, SeriesFigures, StepFigures, Summary
from loadgen.text import printable

ALL_CALLS = "all calls"
_SATURATED_CORES = 0.8
_CLEAR_OF_KNEE = 0.85
_RANDOM_STEPS = (RANDOM, RECOVERY, SAFE_HOLD)
"""Steps with random arrivals, whose latency is unlike that of the same load in even ones."""
_LEAST_FAILURES = 3
_QUOTED = 160
_MOST_UNMATCHED = 0.05
"""The share of calls, to tools of one side only, beyond which the sides' totals measure different things."""
_MEAN, _GOODPUT, _ERRORS = Metric("trimmed mean", "ms"), Metric("goodput", "/s", False), Metric("errors", "%")
_METRICS: dict[Metric, Callable[[CallSample], Estimate | None]] = {
    _MEAN: CallSample.trimmed_mean,
    Metric("p50", "ms"): lambda sample: sample.percentile(50),
    Metric("p95", "ms", is_tail=True): lambda sample: sample.percentile(95),
    Metric("p99", "ms", is_tail=True): lambda sample: sample.percentile(99),
    _GOODPUT: CallSample.goodput,
    _ERRORS: CallSample.errors,
}


@dataclass(frozen=True)
class Pair:
    name: str
    base: list[CallSample]
    new: list[CallSample]
    main: bool
    why_not: str = ""
    """Why the two sides cannot be compared, if they cannot."""
    tool: str | None = None
    """None for several together."""
    same_mix: bool = True
    """If not, a tool's goodput shows only its new share of the load."""

    def tests(self, base_runs: Sequence[Summary], new_runs: Sequence[Summary]) -> Iterator[FigureTest | Change]:
        if not self.base or not self.new:
            sides = ("measured" if side else fmt.UNKNOWN for side in (self.base, self.new))
            yield Change(self.name, "calls", next(sides), next(sides), "not judged", self.main, note="on one side only")
            return
        error = self._new_error(base_runs, new_runs)
        for metric, read in _METRICS.items():
            if metric is _GOODPUT and not self.same_mix:
                continue
            base, new = ([each for each in map(read, side) if each] for side in (self.base, self.new))
            # An open loop's goodput is its load, so latency and errors show a regression first.
            main = self.main and (metric is _MEAN or (metric is _GOODPUT and not self.base[0].open_loop))
            shown = (_shown(metric, base), _shown(metric, new))
            if why_not := self.why_not or ("" if base and new else "too few ok calls"):
                yield Change(self.name, metric.name, *shown, "not judged", main, note=why_not)
            elif metric is not _ERRORS:
                yield FigureTest(self.name, metric, base, new, main)
            elif self._stopped_working():
                yield Change(self.name, metric.name, *shown, "worse", note=f"every call now fails with {error}")
            else:
                # Errors that come in one burst are errors all the same, unless the base has such bursts too.
                bursts = max((estimate.within_run for estimate in base), key=lambda variance: variance.size)
                new = [replace(estimate, within_run=bursts) for estimate in new]
                can_alarm = _errors([*self.base, *self.new]).total() >= _LEAST_FAILURES
                yield FigureTest(self.name, metric, base, new, cause=error, can_alarm=can_alarm)

    def _new_error(self, base_runs: Sequence[Summary], new_runs: Sequence[Summary]) -> str:
        """The class that rose most, and its message: one that the base did not have, if there is one."""
        before, after = _errors(self.base), _errors(self.new)
        if not after:
            return ""
        kind = max(after, key=lambda kind: after[kind] / len(self.new) - before[kind] / len(self.base))

        def messages(runs: Sequence[Summary]) -> list[str]:
            errors = (error for run in runs for error in run.grouped_errors if error.kind == kind)
            return [error.detail for error in errors if self.tool in (None, error.name)]

        message = min(messages(new_runs), key=messages(base_runs).__contains__, default="")
        return f'{kind}: "{printable(message, _QUOTED)}"' if message else kind

    def _stopped_working(self) -> bool:
        return (
            not any(sample.figures.ok for sample in self.new)
            and sum(sample.figures.offered - sample.figures.cancelled for sample in self.new) >= _LEAST_FAILURES
            and all(sample.figures.ok and (sample.figures.error_share or 0) < 0.1 for sample in self.base)
        )


def _errors(samples: Sequence[CallSample]) -> Counter[str]:
    return sum((Counter(each.figures.errors | {"dropped": each.figures.dropped}) for each in samples), Counter())


def _shown(metric: Metric, estimates: Sequence[Estimate]) -> str:
    return metric.show(statistics.fmean(estimate.value for estimate in estimates) if estimates else None)


def series_name(series: SeriesFigures) -> str:
    kind = {"tools/call": "", "flow": " (whole flow)"}.get(series.method, f" ({series.method})" if series.name else "")
    return series.label + kind


def stages(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Pair]:
    """Stages are matched by name, so one can be added without shifting the rest."""
    named = [[_by_stage(run) for run in side] for side in (base, new)]
    names = dict.fromkeys(name for side in named for run in side for name in run)
    for name in names:
        before, after = ([run[name] for run in side if name in run] for side in named)
        yield from _of_steps(name if len(names) > 1 else "", before, after, main=True)


def _by_stage(run: Summary) -> dict[str, StepFigures]:
    seen: Counter[str] = Counter()
    steps = {}
    for step in run.steps:
        seen[step.purpose] += 1
        steps[step.purpose + (f" ({seen[step.purpose]})" if seen[step.purpose] > 1 else "")] = step
    return steps


def below_both_knees(base: Sequence[KneeSummary], new: Sequence[KneeSummary]) -> Iterator[Pair]:
    """The steps at the highest load that every run passed. Close to a knee, latency is mostly luck."""
    passed = [[_passed_clear_of_knee(run) for run in side] for side in (base, new)]
    if shared := set.intersection(*(set(run) for side in passed for run in side)):
        load = max(shared)
        before, after = ([run[load] for run in side] for side in passed)
        # With no knee on either side, these figures are the only evidence.
        main = all(run.knee and run.knee.outcome == "above_range" for run in (*base, *new))
        yield from _of_steps(f"at {fmt.load(*load)}", before, after, main=main)


def _passed_clear_of_knee(run: KneeSummary) -> dict[tuple[float, str], StepFigures]:
    knee = run.knee.value if run.knee and run.knee.over == "rate" else None
    return {
        (step.load, step.mode): step
        for step in sorted(run.steps, key=lambda step: step.offered)
        if step.passed and step.purpose not in _RANDOM_STEPS and (knee is None or step.load <= _CLEAR_OF_KNEE * knee)
    }


def _of_steps(where: str, base: list[StepFigures], new: list[StepFigures], *, main: bool) -> Iterator[Pair]:
    steps = [*base, *new]
    loads = dict.fromkeys((step.load, step.mode) for step in steps)
    why_not = "the loads differ: " + ", ".join(fmt.load(*load) for load in loads) if len(loads) > 1 else ""
    names = {series_name(series): series.label for step in steps for series in step.series}
    prefix, mixed = f"{where}: " if where else "", len(names) > 1

    def sample(step: StepFigures, series: SeriesFigures | None = None) -> CallSample:
        cores = max(step.server_cpu_cores or 0, step.generator_cpu_share or 0)
        open_loop = step.mode == "rate"
        return CallSample(
            series or step, open_loop, not open_loop and cores >= _SATURATED_CORES, mixed and bool(series)
        )

    def by_name(side: list[StepFigures]) -> dict[str, list[CallSample]]:
        samples = defaultdict(list)
        for step in side:
            for series in step.series:
                samples[series_name(series)].append(sample(step, series))
        return samples

    before, after = by_name(base), by_name(new)
    shared = [name for name in names if before[name] and after[name]]
    unmatched = sum(series.offered for step in steps for series in step.series if series_name(series) not in shared)
    unlike = bool(base and new) and unmatched > _MOST_UNMATCHED * sum(step.offered for step in steps)
    if len(names) != 1 or not shared:
        whole = list(map(sample, base)), list(map(sample, new))
        why = why_not or ("the sides called different tools" if unlike else "")
        yield Pair(prefix + ALL_CALLS, *whole, main and not (unlike and shared), why)
    for name in shared:
        is_main = main and (unlike or not mixed)
        yield Pair(prefix + name, before[name], after[name], is_main, why_not, names[name], same_mix=not unlike)


def cases(base: Sequence[MatrixSummary], new: Sequence[MatrixSummary]) -> Iterator[Pair]:
    found: dict[tuple[str, int | None, int, str], Pair] = {}
    for is_new, side in enumerate((base, new)):
        for case in (case for run in side for case in run.cases):
            key = (case.tool, case.payload_bytes, case.concurrency, case.setup)
            subject = found.setdefault(key, Pair(_case_name(case), [], [], main=True, tool=case.tool))
            saturated = (case.client.cpu_s or 0) + (case.server.cpu_s or 0) >= _SATURATED_CORES * case.seconds
            (subject.new if is_new else subject.base).append(CallSample(case, open_loop=False, saturated=saturated))
    yield from found.values()


def _case_name(case: CaseFigures) -> str:
    payload = "" if case.payload_bytes is None else f" {fmt.size(case.payload_bytes)}"
    return f"{case.setup}: {case.tool}{payload}, concurrency {case.concurrency}"
