import os
import signal
import sys

import pytest

pytest_plugins = ["tests.support.busy_machine"]


def pytest_configure(config):
    # A shell starts a background job with SIGINT ignored, which every process that we start would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if config.getoption("--quick"):
        sys.addaudithook(_skip_if_a_process_starts)


def _skip_if_a_process_starts(event, _):
    if event == "subprocess.Popen" and "PYTEST_CURRENT_TEST" in os.environ:
        pytest.skip("it starts a process")


def pytest_runtest_setup(item):
    if item.config.getoption("--quick") and item.get_closest_marker("slow"):
        pytest.skip("it is slow")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")
    parser.addoption("--quick", action="store_true", help="skip the tests that start a process or are marked slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"skipped, which --no-skips forbids: {report.longrepr}"
    return report
