"""Ends a worker's children if the worker dies without doing so, as after SIGKILL.

It runs as a program in a session of its own, and reads `+PID` and `-PID` lines. The end of its input is the signal.
"""

import os
import select
import signal
import time
from collections.abc import Iterable
from contextlib import suppress

import psutil

from loadgen.measure.family import families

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


def main() -> None:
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
    members = {member for member in members | families(leaders) if member.is_running()}
    if leaders or members:
        signal_all(leaders, members, signal.SIGTERM)
        time.sleep(_GRACE_S)
        signal_all(leaders, members, signal.SIGKILL)


if __name__ == "__main__":
    main()
