"""The process's exit code: the run's own, unless the locustfile or Locust has a failure to add."""

from pathlib import Path

from msgspec.structs import replace

from loadgen.errors import ExitCode
from loadgen.report.views import write_views
from loadgen.summary.folder import RunFolder, read_summary
from loadgen.text import printable, some


def process_exit_code(
    ours: int, *, asked: int | None, other_failures: list[str], code_on_error: int, crashed: bool
) -> tuple[int, str | None]:
    """The code, and a reason where it would surprise. `asked` is the locustfile's `process_exit_code`.

    Its 0 never replaces a failing code. The listener in Locust's manual sets 0 from Locust's statistics, which know
    nothing of objectives or of a run that was cut short.
    """
    if asked:
        return asked, None if asked == ours else f"The locustfile set process_exit_code to {asked}."
    if ours or asked == 0:
        return ours, "process_exit_code = 0 was ignored, since the run failed." if ours and asked == 0 else None
    if other_failures and code_on_error:
        return code_on_error, printable(f"Locust counted failures besides MCP calls: {some(other_failures, 3)}.", 500)
    if crashed:
        return ExitCode.INVALID, "A listener or a greenlet raised an exception, which is logged above."
    return ours, None


def fail_stored_results(path: Path, code: int, reason: str) -> None:
    """The results are written before the locustfile's last listeners run, which may still fail the run."""
    summary = read_summary(path)
    # A summary has only our own codes.
    ours = ExitCode.INVALID if code == ExitCode.INVALID else ExitCode.FELL_SHORT
    summary = replace(summary, exit_code=ours, verdict=f"Failed. {reason} The MCP calls alone: {summary.verdict}")
    folder = RunFolder(path)
    folder.path = path
    folder.write(summary)
    write_views(summary, path)
