"""The process's exit code: the run's own, unless the locustfile or Locust has a failure to add."""

from collections.abc import Collection
from pathlib import Path

from locust import log
from locust.env import Environment
from msgspec.structs import replace

from loadgen.errors import ExitCode
from loadgen.report.views import write_views
from loadgen.summary.folder import RunFolder, read_summary
from loadgen.text import printable, some

_TASK_LOOP = "locust/user/task.py"


def fail_stored_results(folder: Path, code: int, reason: str) -> None:
    """The results are written before the locustfile's last listeners run, and must not show a pass that it denied."""
    summary = read_summary(folder)
    # A summary has only our own codes.
    ours = ExitCode.INVALID if code == ExitCode.INVALID else ExitCode.FELL_SHORT
    summary = replace(summary, exit_code=ours, verdict=f"Failed. {reason} The MCP calls alone: {summary.verdict}")
    stored = RunFolder(folder)
    stored.path = folder
    stored.write(summary)
    write_views(summary, folder)


def exit_code(environment: Environment, ours: int, our_methods: Collection[str]) -> tuple[int, str | None]:
    """With the reason, if it is not what the verdict or the locustfile said.

    A locustfile's `process_exit_code` can fail a run but not pass one. The listener that Locust's manual shows sets 0
    from Locust's statistics, which know nothing of objectives or of a run that was cut short.
    """
    assert environment.runner
    assert environment.parsed_options
    asked = environment.process_exit_code
    if asked:
        return asked, None if asked == ours else f"The locustfile set process_exit_code to {asked}."
    if ours:
        return ours, None if asked is None else "process_exit_code = 0 cannot pass a run."
    if asked == 0:
        return asked, None
    errors = environment.runner.errors.values()
    failed = list(dict.fromkeys(f"{each.method} {each.name}" for each in errors if each.method not in our_methods))
    # Only other users' tasks are run by Locust's own loop. The verdict has counted the exceptions of ours.
    failed += [each["msg"] for each in environment.runner.exceptions.values() if _TASK_LOOP in each["traceback"]]
    if failed and (code := environment.parsed_options.exit_code_on_error):
        return code, printable(f"Locust counted failures besides MCP calls: {some(failed, 3)}.", 500)
    if log.unhandled_greenlet_exception:
        return ExitCode.INVALID, "A listener or a greenlet raised an exception, which is logged above."
    return ours, None
