"""One run, on the master: from gathering the workers to the last summary and the exit code."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from time import perf_counter

from locust.runners import Runner
from msgspec.structs import replace

from loadgen.coordinator.coordinator import Coordinator
from loadgen.coordinator.fleet import Fleet, Interrupted, Invalid
from loadgen.coordinator.job import Job
from loadgen.errors import CannotStart, ExitCode
from loadgen.locust_plugin.statistics import feed_statistics
from loadgen.metrics.worker_report import WorkerReport
from loadgen.plan.model import Plan
from loadgen.report import terminal
from loadgen.report.views import write_views
from loadgen.strategy.base import Conclusion
from loadgen.summary import setting
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.summary.figures import step_figures, with_figures
from loadgen.summary.folder import RunFolder
from loadgen.summary.model import Status, Summary

# So that a soak which is killed keeps most of what it measured.
_SAVE_EVERY_S = 30.0

STOPPED_BY_HAND = "Stopped from the web UI or by the locustfile"


class ResultWriter:
    def __init__(
        self,
        runner: Runner,
        new_job: Callable[[], AbstractContextManager[Job]],
        *,
        on_users_ready: Callable[[int], None] = lambda _: None,
        progress: bool = True,
    ) -> None:
        self.aggregator = Aggregator(partial(feed_statistics, runner.stats))
        self._console = terminal.Console()
        self.fleet = Fleet(runner, self._take_report, self._console.say)
        self.exit_code = ExitCode.INVALID
        self._runner, self._new_job = runner, new_job
        self._on_users_ready, self._shows_progress = on_users_ready, progress
        self._folder = RunFolder(None)
        self._early_rows: list[bytes] = []
        self._summary: Summary | None = None
        self._started = self._saved_at = perf_counter()

    def _take_report(self, worker: str, report: WorkerReport) -> None:
        self.aggregator.take(worker, report)
        if report.rows:
            self._early_rows.append(report.rows)
        while self._early_rows and self._folder.path:
            try:
                self._folder.append_rows(self._early_rows.pop(0))
            except OSError as error:
                self.aggregator.readings.notices["rows"] = f"Some raw observations could not be written: {error}"

    def play(self) -> None:
        with ExitStack() as stack:
            try:
                conclusion, status = self._conduct(stack), "complete"
            except CannotStart as error:
                never = not self.aggregator.steps
                conclusion, status = (
                    Conclusion(ExitCode.NEVER_STARTED if never else ExitCode.INVALID, str(error), ""),
                    "failed",
                )
            except Invalid as error:
                conclusion, status = _no_result(str(error)), "failed"
            except Interrupted as how:
                conclusion, status = (
                    _no_result(f"{how} before the run's end; the figures cover what ran."),
                    "interrupted",
                )
            except Exception as error:
                logging.getLogger(__name__).exception("The coordinator failed")
                conclusion, status = _no_result(f"mcp-loadgen itself failed: {error!r}"), "failed"
            self.fleet.finish()
            self.aggregator.post()
            self.aggregator.running = None
            if status == "interrupted" and self.fleet.interruption == STOPPED_BY_HAND:
                conclusion, status = self._conclude_endless() or (conclusion, status)
            if (failure := self.fleet.failure) and conclusion.exit_code == ExitCode.OK:
                conclusion, status = _no_result(failure), "failed"
            elif failure and failure not in conclusion.verdict:
                self.fleet.warnings.append(failure)
            self._close(conclusion, status)  # type: ignore[arg-type]

    def _conduct(self, stack: ExitStack) -> Conclusion:
        self.fleet.gather()
        job = self._job = stack.enter_context(self._new_job())
        self._folder = RunFolder(job.out)
        self._summary = Summary(kind=job.strategy.kind, status="running", command=job.command)
        coordinator = self._coordinator = Coordinator(
            job, self.fleet, self.aggregator, self._show_progress, self._show_step, self._on_users_ready
        )
        coordinator.preflight()
        case, checked = next(iter(coordinator.checked.items()))
        plan = Plan.model_validate_json(checked.plan)
        self._summary = setting.with_setting(
            self._summary, job.plans[case], plan, checked.catalog, checked.route.transport, checked.environment
        )
        for note in (*job.notes, setting.introduction(self._summary) if len(job.plans) == 1 else ""):
            if note:
                self._console.say(note)
        if job.check_only:
            self._console.write(setting.samples_text(checked.samples))
            return Conclusion(ExitCode.OK, "Preflight passed. No load was offered.", "")
        self._save()
        self._console.say(job.strategy.announce())
        conclusion = coordinator.conduct()
        self.fleet.finish()
        job.afterwards(coordinator.checked, self._checkpoint)
        return conclusion

    def _checkpoint(self, line: str) -> None:
        if self.fleet.interruption:
            raise Interrupted(self.fleet.interruption)
        if line:
            self._console.say(line)

    def _conclude_endless(self) -> tuple[Conclusion, str] | None:
        """Stop is how a run with no duration is meant to end."""
        steps = self.aggregator.steps
        if len(steps) != 1 or steps[0].result.step.seconds != float("inf") or self.fleet.lost:
            return None
        conclusion = self._job.strategy.next([self.aggregator.refresh(steps[0])])
        return (conclusion, "complete") if isinstance(conclusion, Conclusion) else None

    def _show_progress(self, record: StepRecord) -> None:
        self._mark_lost_workers()
        if self._shows_progress:
            self._console.progress(record.result)
        if perf_counter() - self._saved_at > _SAVE_EVERY_S:
            self._save_if_possible()

    def _mark_lost_workers(self) -> None:
        for member in self.fleet.lost:
            if member.name in self.aggregator.workers:
                self.aggregator.workers[member.name].lost = True

    def _show_step(self, record: StepRecord) -> None:
        if record.result.step.scored:
            self._console.step(step_figures(record))
            self._save_if_possible()

    def _save_if_possible(self) -> None:
        with suppress(CannotStart):
            self._save()

    def _save(self) -> Summary:
        assert self._summary
        self._mark_lost_workers()
        summary = with_figures(self._summary, self.aggregator)
        warnings = [*self._coordinator.warnings, *self.fleet.warnings, *summary.warnings]
        summary = replace(summary, seconds=round(perf_counter() - self._started, 2), warnings=warnings)
        summary = self._job.elaborate(
            setting.with_circumstances(summary, self.aggregator), self.aggregator, self._coordinator.checked
        )
        summary.warnings = list(dict.fromkeys(summary.warnings))
        self._saved_at = perf_counter()
        self._latest = summary
        self._folder.write(summary)
        return summary

    def _close(self, conclusion: Conclusion, status: Status) -> None:
        self.exit_code = conclusion.exit_code
        self.aggregator.knee = conclusion.knee
        never_started = conclusion.exit_code == ExitCode.NEVER_STARTED
        if never_started:
            print(f"loadgen: {conclusion.verdict}", file=sys.stderr, flush=True)
        if not self._summary or self._job.check_only or not (self._folder.path or self._folder.chosen):
            if not never_started:
                for warning in self._coordinator.warnings if self._summary else ():
                    self._console.say(f"Warning: {warning}")
                self._console.say(conclusion.verdict)
            return
        self._summary = replace(
            self._summary,
            status=status,
            exit_code=conclusion.exit_code,
            verdict=conclusion.verdict,
            method=conclusion.method,
            knee=conclusion.knee,
            objectives=list(conclusion.objectives),
            recoveries=list(conclusion.recoveries),
            growth=list(conclusion.growth),
            warnings=[*conclusion.warnings, *self._summary.warnings],
        )
        try:
            summary = self._save()
            self.exit_code = ExitCode(self.exit_code if summary.exit_code is None else summary.exit_code)
            if not never_started:
                write_views(summary, self._folder.open())
        except CannotStart as error:
            if not never_started:
                print(f"loadgen: {error}", file=sys.stderr, flush=True)
                self.exit_code = ExitCode.INVALID
        if not never_started:
            self._console.write(terminal.final_screen(self._latest, self._folder.path))


def _no_result(why: str) -> Conclusion:
    return Conclusion(ExitCode.INVALID, f"No valid result. {why}", "")
