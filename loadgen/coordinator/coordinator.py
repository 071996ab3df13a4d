"""One run, on the master: gather the workers, run preflight and the steps, and conclude."""

import logging
import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from msgspec.structs import replace

from loadgen.coordinator.fleet import Fleet, InvalidRun, RunInterrupted, WorkerLink, WorkerState
from loadgen.coordinator.job import Job
from loadgen.coordinator.result_writer import ResultWriter
from loadgen.coordinator.steps import StepLoop
from loadgen.errors import CannotStart, ExitCode
from loadgen.metrics.tally import Series, Tally
from loadgen.metrics.worker_report import WorkerReport
from loadgen.strategy.base import Conclusion
from loadgen.summary.aggregator import Aggregator
from loadgen.summary.model import Status

STOPPED_BY_HAND = "Stopped from the web UI or by the locustfile"


class Coordinator:
    def __init__(
        self,
        link: WorkerLink,
        new_job: Callable[[], AbstractContextManager[Job]],
        *,
        on_calls: Callable[[dict[Series, Tally]], None] = lambda _: None,
        on_users_ready: Callable[[int], None] = lambda _: None,
        progress: bool = True,
    ) -> None:
        self.aggregator = Aggregator(on_calls)
        self._results = ResultWriter(self.aggregator, progress=progress)
        self.fleet = Fleet(link, self._on_report, self._results.say, self._on_worker_lost, self._results.warnings)
        self.exit_code = ExitCode.INVALID
        self._new_job, self._on_users_ready = new_job, on_users_ready
        self._steps: StepLoop | None = None

    @property
    def folder(self) -> Path | None:
        return self._results.folder.path

    def _on_report(self, member: WorkerState, report: WorkerReport) -> None:
        self.aggregator.take(member.name, report)
        self._results.add_rows(report.rows)
        if self._steps:
            self._steps.note_warmup(member, report)

    def _on_worker_lost(self, member: WorkerState) -> None:
        if worker := self.aggregator.workers.get(member.name):
            worker.lost = True

    def run(self) -> None:
        status: Status = "failed"
        with ExitStack() as stack:
            try:
                self.fleet.gather()
                conclusion, status = self._run_job(stack.enter_context(self._new_job())), "complete"
            except CannotStart as error:
                code = ExitCode.INVALID if self.aggregator.steps else ExitCode.NEVER_STARTED
                conclusion = Conclusion(code, str(error), "")
            except InvalidRun as error:
                conclusion = _no_result(str(error))
            except RunInterrupted as how:
                conclusion = _no_result(f"{how} before the run's end; the figures cover what ran.")
                status = "interrupted"
            except Exception as error:
                logging.getLogger(__name__).exception("The coordinator failed")
                conclusion = _no_result(f"mcp-loadgen itself failed: {error!r}")
            self.fleet.finish()
            self.aggregator.post()
            self.aggregator.running = self.aggregator.progress = None
            if status == "interrupted" and (verdict := self._conclude_endless()):
                conclusion, status = verdict, "complete"
            if (failure := self.fleet.failure) and conclusion.exit_code == ExitCode.OK:
                conclusion, status = _no_result(failure), "failed"
            elif failure and failure not in conclusion.verdict:
                self._results.warnings.append(failure)
            if status != "complete":
                conclusion = self._with_search_so_far(conclusion, status)
            self.aggregator.knee, self.aggregator.capacity = conclusion.knee, conclusion.capacity
            self.exit_code = self._results.close(conclusion, status)

    def _run_job(self, job: Job) -> Conclusion:
        self._job, self._steps = job, StepLoop(job, self.fleet, self.aggregator, self._results, self._on_users_ready)
        self._results.open(job, self._steps.checked, self._steps.found_so_far)
        self._steps.preflight()
        self._results.introduce()
        if job.check_only:
            return Conclusion(ExitCode.OK, "Preflight passed. No load was offered.", "")
        conclusion = self._steps.run()
        self.fleet.finish()
        job.afterwards(self._steps.checked, self._checkpoint)
        return conclusion

    def _checkpoint(self, line: str) -> None:
        if self.fleet.interruption:
            raise RunInterrupted(self.fleet.interruption)
        self._results.say(line)

    def _with_search_so_far(self, no_result: Conclusion, status: Status) -> Conclusion:
        """A search that did not reach its end still gives its range."""
        how = self.fleet.interruption if status == "interrupted" else None
        try:
            found = self._steps and self._steps.found_so_far(how or "The search stopped")
        except Exception:
            # The search itself may be what failed, and the figures must still be written.
            logging.getLogger(__name__).exception("The search's result so far could not be worked out")
            return no_result
        if not found:
            return no_result
        says_why = how and found.verdict.startswith(how)
        verdict = found.verdict if says_why else f"{no_result.verdict} {found.verdict}"
        return replace(found, exit_code=no_result.exit_code, verdict=verdict)

    def _conclude_endless(self) -> Conclusion | None:
        """Stop is how a run with no duration is meant to end."""
        steps, stopped = self.aggregator.steps, self.fleet.interruption == STOPPED_BY_HAND
        if not stopped or len(steps) != 1 or steps[0].result.step.seconds != math.inf or self.fleet.lost:
            return None
        conclusion = self._job.strategy.next([self.aggregator.refresh(steps[0])])
        return conclusion if isinstance(conclusion, Conclusion) else None


def _no_result(why: str) -> Conclusion:
    return Conclusion(ExitCode.INVALID, f"No valid result. {why}", "")
