"""Starting a server that prints its URL, and waiting for things to come true."""

import select
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

PATIENCE_S = 60


@contextmanager
def url_server(command, **popen_options):
    """Yield (process, url) for a command whose first line of output is its URL; stop it afterwards."""
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **popen_options)
    with process:
        try:
            ready, _, _ = select.select([process.stdout], [], [], PATIENCE_S)
            url = process.stdout.readline().strip() if ready else ""
            assert url.startswith("http"), f"{command} printed {url!r}, not a URL"
            yield process, url
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def children_with(word, parent):
    """The living children of a process that have `word` in their command line. Any may end while we look."""
    found = []
    for child in psutil.Process(parent.pid).children():
        with suppress(psutil.NoSuchProcess):
            if word in child.cmdline():
                found.append(child)
    return found


def wait_for(condition, timeout_s=PATIENCE_S):
    """The first true value that `condition()` returns."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"still false after {timeout_s} s"
        time.sleep(0.02)
    return value
