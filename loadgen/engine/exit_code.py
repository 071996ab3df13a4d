"""The process's exit code: the run's own, unless the locustfile or Locust has a failure to add."""

from collections.abc import Collection

from locust import log
from locust.env import Environment

from loadgen.errors import ExitCode
from loadgen.text import printable, some

_TASK_LOOP = "locust/user/task.py"


def exit_code(environment: Environment, ours: int, our_methods: Collection[str]) -> tuple[int, str | None]:
    """With the reason, if it is not what the verdict or the locustfile said.

    A locustfile's `process_exit_code` can fail a run but not pass one. The listener that Locust's manual shows sets 0
    from Locust's statistics, which know nothing of objectives or of a run that was cut short.
    """
    assert environment.runner
    assert environment.parsed_options
    asked = environment.process_exit_code
    if asked:
        return asked, None if asked == ours else f"Exit code {asked}, as the locustfile set process_exit_code."
    if ours:
        return ours, None if asked is None else f"Exit code {ours} stands: process_exit_code = 0 cannot pass a run."
    if asked == 0:
        return asked, None
    errors = environment.runner.errors.values()
    failed = list(dict.fromkeys(f"{each.method} {each.name}" for each in errors if each.method not in our_methods))
    # Only other users' tasks are run by Locust's own loop. The verdict has counted the exceptions of ours.
    failed += [each["msg"] for each in environment.runner.exceptions.values() if _TASK_LOOP in each["traceback"]]
    if failed and (code := environment.parsed_options.exit_code_on_error):
        return code, printable(f"Exit code {code}: Locust counted failures besides MCP calls: {some(failed, 3)}.", 500)
    if log.unhandled_greenlet_exception:
        return ExitCode.INVALID, "Exit code 3: a listener or a greenlet raised an exception, which is logged above."
    return ours, None
