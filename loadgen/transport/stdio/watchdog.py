"""Ends a worker's children if the worker dies without doing so, as after SIGKILL.

It runs as a program in a session of its own, and reads `+PID` and `-PID` lines. The end of its input is the signal.
A process is ours if it is in a child's group, was seen to descend from a child, or has inherited the worker's mark,
which finds a daemon that left its parent before we could look.
"""

import os
import select
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from loadgen.metrics.process_tree import families

MARK_VARIABLE = "MCP_LOADGEN_CHILD"
_LOOK_EVERY_S = 1.0
_GRACE_S = 0.5


def signal_all(leaders: Iterable[int], members: Iterable[psutil.Process], number: signal.Signals) -> None:
    for leader in leaders:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader, number)
    for member in members:
        # psutil checks that the id has not passed to another process.
        with suppress(psutil.Error):
            member.send_signal(number)


def _marked(mark: str, worker_started_at: float) -> set[psutil.Process]:
    found = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.create_time() >= worker_started_at - 1 and process.environ().get(MARK_VARIABLE) == mark:
                found.add(process)
    return found


def main(mark: str, worker_started_at: float) -> None:
    leaders: set[int] = set()
    members: set[psutil.Process] = set()
    unread = b""
    next_look = 0.0
    while True:
        if select.select([0], [], [], max(0.0, next_look - time.monotonic()))[0]:
            if not (data := os.read(0, 65536)):
                break
            *lines, unread = (unread + data).split(b"\n")
            for pid in map(int, lines):
                (leaders.add if pid > 0 else leaders.discard)(abs(pid))
        if time.monotonic() >= next_look:
            members = {member for member in members if member.is_running()} | families(leaders)
            next_look = time.monotonic() + _LOOK_EVERY_S
    for number in (signal.SIGTERM, signal.SIGKILL):
        members = {member for member in members if member.is_running()} | _marked(mark, worker_started_at)
        members = families({*leaders, *(member.pid for member in members)})
        signal_all(leaders, members, number)
        psutil.wait_procs(members, _GRACE_S)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]))
