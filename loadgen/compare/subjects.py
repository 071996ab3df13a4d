"""What the two sides have in common: stages, cases and tools, each under the same load."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from loadgen.compare.change import Change, Metric, Question
from loadgen.compare.noise import Reading
from loadgen.compare.readings import Sample
from loadgen.report import words
from loadgen.summary.model import CaseFigures, SeriesFigures, StepFigures, Summary
from loadgen.text import printable

ALL_CALLS = "all calls"
_SATURATED_CORES = 0.8
_CLEAR_OF_KNEE = 0.85
_LEAST_FAILURES = 3
_QUOTED = 160
_MOST_UNMATCHED = 0.05
"""The share of calls, to tools of one side only, beyond which the sides' totals measure different things."""
_MEAN, _GOODPUT, _ERRORS = Metric("trimmed mean", "ms"), Metric("goodput", "/s", False), Metric("errors", "%")
_METRICS: dict[Metric, Callable[[Sample], Reading | None]] = {
    _MEAN: Sample.trimmed_mean,
    Metric("p50", "ms"): lambda sample: sample.percentile(50),
    Metric("p95", "ms", is_tail=True): lambda sample: sample.percentile(95),
    Metric("p99", "ms", is_tail=True): lambda sample: sample.percentile(99),
    _GOODPUT: Sample.goodput,
    _ERRORS: Sample.errors,
}


@dataclass(frozen=True)
class Subject:
    name: str
    base: list[Sample]
    new: list[Sample]
    main: bool
    obstacle: str = ""
    """Why the two sides cannot be compared, if they cannot."""
    tool: str | None = None
    """None for several together."""
    same_mix: bool = True
    """If not, a tool's goodput shows only its new share of the load."""

    def questions(self, base_runs: Sequence[Summary], new_runs: Sequence[Summary]) -> Iterator[Question | Change]:
        if not self.base or not self.new:
            sides = ("measured" if side else words.UNKNOWN for side in (self.base, self.new))
            yield Change(self.name, "calls", next(sides), next(sides), "not judged", self.main, note="on one side only")
            return
        for metric, read in _METRICS.items():
            if metric is _GOODPUT and not self.same_mix:
                continue
            base, new = ([each for each in map(read, side) if each] for side in (self.base, self.new))
            # An open loop's goodput is its load, until latency or errors have long since told.
            main = self.main and (metric is _MEAN or (metric is _GOODPUT and not self.base[0].open_loop))
            shown = (_shown(metric, base), _shown(metric, new))
            if self.obstacle or not base or not new:
                yield Change(
                    self.name, metric.name, *shown, "not judged", main, note=self.obstacle or "too few ok calls"
                )
            elif metric is _ERRORS and self._stopped_working():
                note = f"every call now fails with {self._new_error(base_runs, new_runs)}"
                yield Change(self.name, metric.name, *shown, "worse", note=note)
            elif metric is _ERRORS:
                # Errors that come in one burst are errors all the same, unless the base has such bursts too.
                bursts = max((reading.wander for reading in base), key=lambda wander: wander.size)
                yield Question(
                    self.name,
                    metric,
                    base,
                    [replace(reading, wander=bursts) for reading in new],
                    cause=self._new_error(base_runs, new_runs),
                    can_alarm=_errors([*self.base, *self.new]).total() >= _LEAST_FAILURES,
                )
            else:
                yield Question(self.name, metric, base, new, main)

    def _new_error(self, base_runs: Sequence[Summary], new_runs: Sequence[Summary]) -> str:
        """The class that rose most, and its message: one that the base did not have, if there is one."""
        before, after = _errors(self.base), _errors(self.new)
        if not after:
            return ""
        kind = max(after, key=lambda kind: after[kind] / len(self.new) - before[kind] / len(self.base))
        old, new = (
            [
                error.detail
                for run in runs
                for error in run.grouped_errors
                if error.kind == kind and self.tool in (None, error.name)
            ]
            for runs in (base_runs, new_runs)
        )
        message = min(new, key=old.__contains__, default="")
        return f'{kind}: "{printable(message, _QUOTED)}"' if message else kind

    def _stopped_working(self) -> bool:
        return (
            not any(sample.figures.ok for sample in self.new)
            and sum(sample.figures.offered - sample.figures.cancelled for sample in self.new) >= _LEAST_FAILURES
            and all(sample.figures.ok and (sample.figures.error_share or 0) < 0.1 for sample in self.base)
        )


def _errors(samples: Sequence[Sample]) -> Counter[str]:
    return sum((Counter(each.figures.errors | {"dropped": each.figures.dropped}) for each in samples), Counter())


def _shown(metric: Metric, readings: Sequence[Reading]) -> str:
    return metric.show(statistics.fmean(reading.value for reading in readings) if readings else None)


def series_name(series: SeriesFigures) -> str:
    kind = {"tools/call": "", "flow": " (whole flow)"}.get(series.method, f" ({series.method})" if series.name else "")
    return series.label + kind


def stages(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Subject]:
    """Of steady and staged runs. Stages are matched by name, so one can be added without shifting the rest."""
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


def below_both_knees(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Subject]:
    """Of searches, at the highest load that every run passed. Close to a knee, latency is mostly luck."""
    passed = [[_passed_clear_of_knee(run) for run in side] for side in (base, new)]
    if shared := set.intersection(*(set(run) for side in passed for run in side)):
        load = max(shared)
        before, after = ([run[load] for run in side] for side in passed)
        # With no knee on either side, these figures are all that there is to go by.
        main = all(run.knee and run.knee.outcome == "above_range" for run in (*base, *new))
        yield from _of_steps(f"at {words.load(*load)}", before, after, main=main)


def _passed_clear_of_knee(run: Summary) -> dict[tuple[float, str], StepFigures]:
    knee = run.knee.value if run.knee and run.knee.over == "rate" else None
    return {
        (step.load, step.mode): step
        for step in sorted(run.steps, key=lambda step: step.offered)
        if step.passed and (knee is None or step.load <= _CLEAR_OF_KNEE * knee)
    }


def _of_steps(where: str, base: list[StepFigures], new: list[StepFigures], *, main: bool) -> Iterator[Subject]:
    steps = [*base, *new]
    loads = dict.fromkeys((step.load, step.mode) for step in steps)
    obstacle = "the loads differ: " + ", ".join(words.load(*load) for load in loads) if len(loads) > 1 else ""
    names = {series_name(series): series.label for step in steps for series in step.series}
    prefix, mixed = f"{where}: " if where else "", len(names) > 1

    def sample(step: StepFigures, series: SeriesFigures | None = None) -> Sample:
        cores = max(step.server_cpu_cores or 0, step.generator_cpu_share or 0)
        open_loop = step.mode == "rate"
        return Sample(series or step, open_loop, not open_loop and cores >= _SATURATED_CORES, mixed and bool(series))

    before: dict[str, list[Sample]] = defaultdict(list)
    after: dict[str, list[Sample]] = defaultdict(list)
    for samples, side in ((before, base), (after, new)):
        for step in side:
            for series in step.series:
                samples[series_name(series)].append(sample(step, series))
    shared = [name for name in names if before[name] and after[name]]
    unmatched = sum(series.offered for step in steps for series in step.series if series_name(series) not in shared)
    unlike = bool(base and new) and unmatched > _MOST_UNMATCHED * sum(step.offered for step in steps)
    if len(names) != 1 or not shared:
        whole = list(map(sample, base)), list(map(sample, new))
        why = obstacle or ("the sides called different tools" if unlike else "")
        yield Subject(prefix + ALL_CALLS, *whole, main and not (unlike and shared), why)
    for name in shared:
        is_main = main and (unlike or not mixed)
        yield Subject(prefix + name, before[name], after[name], is_main, obstacle, names[name], same_mix=not unlike)


def cases(base: Sequence[Summary], new: Sequence[Summary]) -> Iterator[Subject]:
    found: dict[tuple[str, int | None, int, str], Subject] = {}
    for is_new, side in enumerate((base, new)):
        for case in (case for run in side for case in run.cases):
            key = (case.tool, case.payload_bytes, case.concurrency, case.setup)
            subject = found.setdefault(key, Subject(_case_name(case), [], [], main=True, tool=case.tool))
            saturated = (case.client.cpu_s or 0) + (case.server.cpu_s or 0) >= _SATURATED_CORES * case.seconds
            (subject.new if is_new else subject.base).append(Sample(case, open_loop=False, saturated=saturated))
    yield from found.values()


def _case_name(case: CaseFigures) -> str:
    payload = "" if case.payload_bytes is None else f" {words.size(case.payload_bytes)}"
    return f"{case.setup}: {case.tool}{payload}, {case.concurrency} at once"
