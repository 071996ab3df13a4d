"""Writes a run's results, to the terminal and to its folder, as it goes and at its end."""

import sys
from collections.abc import Callable
from contextlib import suppress
from time import perf_counter

from msgspec.structs import replace

from loadgen.coordinator.job import Job
from loadgen.errors import CannotStart, ExitCode
from loadgen.messages import Checked
from loadgen.plan.model import Plan
from loadgen.report import terminal
from loadgen.report.views import write_views
from loadgen.strategy.base import Conclusion, Knee
from loadgen.summary import setting
from loadgen.summary.aggregator import Aggregator, StepRecord
from loadgen.summary.figures import step_figures, with_figures
from loadgen.summary.folder import RunFolder
from loadgen.summary.model import KneeSummary, Status, Summary, new_summary

# So that a soak which is killed keeps most of what it measured.
_SAVE_EVERY_S = 30.0


class ResultWriter:
    def __init__(self, aggregator: Aggregator, *, progress: bool) -> None:
        self.warnings: list[str] = []
        self.folder = RunFolder(None)
        self._aggregator, self._shows_progress = aggregator, progress
        self._console = terminal.Console()
        self._rows: list[bytes] = []
        self._started = self._saved_at = perf_counter()

    def open(self, job: Job, checked: dict[str, Checked], found_so_far: Callable[[str], Conclusion | None]) -> None:
        """`checked` is filled in by preflight. A check writes no files."""
        self._job, self._checked, self._found_so_far = job, checked, found_so_far
        self._summary = new_summary(job.strategy.kind, status="running", command=job.command)
        self.folder = RunFolder(None if job.check_only else job.out)
        self.warnings += job.warnings

    def say(self, line: str) -> None:
        if line:
            self._console.say(line)

    def introduce(self) -> None:
        """What preflight found, and what is about to be offered."""
        job, (case, checked) = self._job, next(iter(self._checked.items()))
        tried, transport = Plan.model_validate_json(checked.plan), checked.route.transport
        self._summary = setting.with_setting(
            self._summary, job.plans[case], tried, checked.catalog, transport, checked.environment
        )
        for note in (*job.notes, terminal.introduction(self._summary) if len(job.plans) == 1 else ""):
            self.say(note)
        if job.check_only:
            self._console.write(terminal.samples_text(checked.samples))
        else:
            self._save()
            self.say(job.strategy.announce())

    def add_rows(self, rows: bytes) -> None:
        """Preflight's rows wait until there is a folder."""
        self._rows += [rows] if rows else []
        while self._rows and self.folder.path:
            try:
                self.folder.append_rows(self._rows.pop(0))
            except OSError as error:
                self._aggregator.readings.notices["rows"] = f"Some raw observations could not be written: {error}"

    def show_progress(self, record: StepRecord) -> None:
        if self._shows_progress:
            self._console.progress(record.result, self._aggregator.progress)
        if perf_counter() - self._saved_at > _SAVE_EVERY_S:
            with suppress(CannotStart):
                self._save()

    def show_step(self, record: StepRecord) -> None:
        if record.result.step.scored and not record.void:
            self._console.step(step_figures(record))
            with suppress(CannotStart):
                self._save()

    def _save(self) -> Summary:
        summary = with_figures(self._summary, self._aggregator)
        if isinstance(summary, KneeSummary) and summary.status == "running" and (found := self._found_so_far("Saved")):
            summary = replace(summary, knee=_provisional(found.knee))
        seconds, warnings = round(perf_counter() - self._started, 2), self.warnings + summary.warnings
        summary = replace(summary, seconds=seconds, warnings=warnings)
        self._latest = summary = self._job.elaborate(summary, self._aggregator, self._checked)
        summary.warnings = list(dict.fromkeys(summary.warnings))
        self._saved_at = perf_counter()
        self.folder.write(summary)
        return summary

    def close(self, conclusion: Conclusion, status: Status) -> ExitCode:
        """The exit code may be worse than the conclusion's: the job has a say, and the results must be written."""
        code, has_folder = conclusion.exit_code, self.folder.path or self.folder.chosen
        if has_folder:
            self._summary = self._summary.concluded(conclusion, status)
        if code == ExitCode.NEVER_STARTED:
            print(f"loadgen: {conclusion.verdict}", file=sys.stderr, flush=True)
            if has_folder:
                with suppress(CannotStart):
                    self._save()
        elif not has_folder:
            for line in (*(f"Warning: {warning}" for warning in self.warnings), conclusion.verdict):
                self.say(line)
        else:
            try:
                write_views(summary := self._save(), self.folder.open())
                code = ExitCode(summary.exit_code or code)
            except CannotStart as error:
                print(f"loadgen: {error}", file=sys.stderr, flush=True)
                code = ExitCode.INVALID
            self._console.write(terminal.final_screen(self._latest, self.folder.path))
        return code


def _provisional(knee: Knee | None) -> Knee | None:
    """Only the range: a later step may still overturn a knee that has been held."""
    reason = "the search had not ended"
    return knee and Knee("unconfirmed", None, None, reason, knee.method, knee.over, low=knee.low, high=knee.high)
