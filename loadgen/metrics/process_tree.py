"""Process trees. A server is often a launcher, such as npx, with the real one below it."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import psutil


def families(leaders: Iterable[int]) -> set[psutil.Process]:
    """Those processes and all their descendants, of which some may have left the process group."""
    children = defaultdict(list)
    for pid in psutil.pids():
        with suppress(psutil.Error):
            children[psutil.Process(pid).ppid()].append(pid)
    pids = list(leaders)
    found = set()
    for pid in pids:
        pids += children.pop(pid, [])
        with suppress(psutil.Error):
            found.add(psutil.Process(pid))
    return found
