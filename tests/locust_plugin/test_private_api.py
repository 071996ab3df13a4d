"""What `private_api.py` relies on is still in Locust, which is read here and not imported."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.runs import ROOT

LOCUST = Path(find_spec("locust").origin).parent
PRIVATE_API = ROOT / "loadgen/locust_plugin/private_api.py"

# For each function of ours, the lines of Locust's that it relies on, by file.
RELIES_ON = {
    "around_parsing": {"main.py": ["parser = get_parser() options = parser.parse_args()"]},
    "around_loading": {
        "main.py": ["= merge_locustfiles_content(locustfiles)", "return available_user_classes, available_shape_"]
    },
    "around_connecting": {"runners.py": ["self.connect_to_master()", "raise ConnectionError()"]},
    "around_starting": {"main.py": ["runner.start(runner.user_count + 1, 100)"]},
    "intercept_endings": {"runners.py": ["def stop(self) -> None:", "def quit(self) -> None:"]},
    "end_without_blocking_listeners": {
        "runners.py": ["self.greenlet.spawn(self.client_listener)", "self.spawning_greenlet = self.greenlet.spawn("]
    },
    "prevent_tracebacks_at_exit": {
        "main.py": ["gevent.spawn(stats_csv_writer.stats_writer)", "gevent.spawn( input_listener( {"],
        "input_events.py": ["finally: poller.cleanup() return input_listener_func"],
    },
    "actions_of": {"argument_parser.py": ["for action in self._actions"]},
    "after_all_quitting_listeners": {
        "main.py": ["quitting.fire(environment=environment, reverse=True)"],
        "event.py": ["self._handlers[::-1] if reverse"],
    },
    "without_locusts_own": {
        "runners.py": ["events.request.add_listener(on_request)", "events.user_error.add_listener(on_user_error)"]
    },
    "has_listeners": {"event.py": ["self._handlers.append(handler)"]},
    "restart_pacing": {"user/wait_time.py": ["perf_counter() - self._cp_last_run - self._cp_last_wait_time"]},
    "unhandled_exception": {
        "event.py": ["log.unhandled_greenlet_exception = True"],
        "log.py": ["global unhandled_greenlet_exception unhandled_greenlet_exception = True"],
    },
    "other_users_exceptions": {
        "user/task.py": ["user_error.fire(user_instance=self, exception=e, tb=e.__traceback__)"],
        "runners.py": ['"msg": msg, "traceback": formatted_tb'],
    },
}


@pytest.mark.parametrize("function", re.findall(r"^def ([a-z]\w+)", PRIVATE_API.read_text(), re.MULTILINE))
def test_locust_still_has_what_a_function_relies_on(function):
    for file, lines in RELIES_ON[function].items():
        source = " ".join((LOCUST / file).read_text().split())
        assert [line for line in lines if line not in source] == [], f"Locust's {file} has changed"


def test_no_other_file_uses_those_names_or_patches_locust():
    private = re.compile(
        r"\._(handlers|actions|cp_last\w+)\b|unhandled_greenlet_exception|setattr\((self\._)?runner\b"
        r"|^\s*(locust\.main|\w*[rR]unner|Stats\w+)\.\w+(, [\w.]+)* = ",
        re.MULTILINE,
    )
    files = (ROOT / "loadgen").rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == [PRIVATE_API.name]
