"""A run whose generator was starved of CPU rightly gives no result, which proves nothing about the product.

So a test that fails after such a run is repeated once, with no other test beside it. No other failure is repeated.
"""

import fcntl
import re

import pytest

_starved_runs = []


class BusyMachine(Exception):
    pass


def note_run(ended):
    stored = ended.folder / "summary.json"
    if "Not a valid " in ended.text or (stored.is_file() and re.search(r'"rule":\s*"generator"', stored.read_text())):
        _starved_runs.append(ended.text)


@pytest.fixture(autouse=True)
def _share_the_machine(request, tmp_path_factory):
    _starved_runs.clear()
    folder = tmp_path_factory.getbasetemp()
    folder = folder.parent if hasattr(request.config, "workerinput") else folder
    is_repeat = getattr(request.node, "execution_count", 1) > 1
    with (folder / "machine.lock").open("w") as machine:
        # Without a queue, other tests would keep taking the shared lock ahead of one that waits to be alone.
        with (folder / "queue.lock").open("w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(machine, fcntl.LOCK_EX if is_repeat else fcntl.LOCK_SH)
        yield


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as failure:
        if _starved_runs:
            raise BusyMachine(_starved_runs[-1]) from failure
        raise
