"""A server as our child process: in its own process group, with a minimal environment, and never left behind."""

import atexit
import os
import signal
import sys
import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import gevent
import psutil
from gevent import subprocess
from gevent.lock import Semaphore
from gevent.socket import wait_read

from loadgen.metrics.process_tree import families
from loadgen.protocol.failure import Failure, Kind
from loadgen.transport.base import generator_limit_failure, leave_spare_descriptors
from loadgen.transport.channel import close_now
from loadgen.transport.stdio import watchdog

# What the official SDKs pass on.
INHERITED_VARIABLES = ("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER")
_GRACE_S = 2.0
_STDERR_KEPT_BYTES = 16384
_STARTING_WATCHDOG = Semaphore()


def child_environment(extra: dict[str, str]) -> dict[str, str]:
    return {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ} | extra


def await_exits(processes: Iterable[psutil.Process], timeout_s: float) -> None:
    """It reaps none of them, which is left to whoever started them."""
    give_up = time.monotonic() + timeout_s
    for process in processes:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < give_up:
                time.sleep(0.01)


class _Watchdog:
    def __init__(self) -> None:
        self.mark = uuid.uuid4().hex
        its_input, self._fd = os.pipe()
        started = subprocess.Popen(
            [sys.executable, "-m", watchdog.__name__, self.mark, str(psutil.Process().create_time())],
            cwd=Path(watchdog.__file__).parents[3],
            stdin=its_input,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        close_now(its_input)
        atexit.register(self._dismiss, psutil.Process(started.pid))

    def tell(self, signed_pid: int) -> None:
        with suppress(OSError):
            os.write(self._fd, b"%+d\n" % signed_pid)

    def _dismiss(self, process: psutil.Process) -> None:
        fd, self._fd = self._fd, -1
        close_now(fd)
        await_exits([process], _GRACE_S * 5)


_the_watchdog = cache(_Watchdog)


class Child:
    """The caller owns `input_fd` and `output_fd`, the child's stdin and stdout."""

    def __init__(self, command: list[str], env: dict[str, str], cwd: str | None) -> None:
        """Raises Failure."""
        if cwd and not Path(cwd).is_dir():
            raise Failure(
                Kind.CONNECT_FAILED,
                f"cannot start {command[0]}: the folder {cwd} does not exist on this worker. A server runs in the "
                "plan's folder by default: set target.cwd to one that every worker has",
            )
        fds: list[int] = []
        try:
            # Starting a process lets other greenlets run, and each would start a watchdog of its own.
            with _STARTING_WATCHDOG:
                self._watchdog = _the_watchdog()
            env = env | {watchdog.MARK_VARIABLE: self._watchdog.mark}
            for _ in range(3):
                fds += os.pipe()
            leave_spare_descriptors(max(fds))
            stdin, self.input_fd, self.output_fd, stdout, stderr_fd, stderr = fds
            self._process = subprocess.Popen(
                command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, cwd=cwd, start_new_session=True
            )
            fds = [stdin, stdout, stderr]
        except OSError as error:
            reason = f"cannot start {command[0]}: {error.strerror}" + (f" (in {cwd})" if cwd else "")
            raise generator_limit_failure(error) or Failure(Kind.CONNECT_FAILED, reason) from None
        finally:
            for fd in fds:
                close_now(fd)
        self.pid: int = self._process.pid
        self._watchdog.tell(self.pid)
        self._stderr = b""
        self._drain = gevent.spawn(self._drain_stderr, stderr_fd)

    def _drain_stderr(self, fd: int) -> None:
        try:
            while True:
                # Waiting before every read lets the calls go on, even in an endless flood.
                wait_read(fd)
                if not (data := os.read(fd, 65536)):
                    return
                self._stderr = (self._stderr + data)[-_STDERR_KEPT_BYTES:]
        finally:
            os.close(fd)

    def wait(self, timeout_s: float | None = None) -> int | None:
        try:
            return int(self._process.wait(timeout_s))
        except subprocess.TimeoutExpired:
            return None

    def describe_exit(self) -> str:
        """How it ended, and the last lines of its stderr. Blocks for a moment."""
        code = self.wait(0.2)
        self._drain.join(0.05)
        if code is None:
            ending = "closed its output"
        else:
            ending = f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"
        lines = self._stderr.decode(errors="replace").strip().splitlines()
        if len(self._stderr) == _STDERR_KEPT_BYTES:
            # The first line is cut, perhaps in the middle of a secret that could then not be recognised.
            del lines[:1]
        return f"the server {ending}" + (f". Its stderr ends: {' | '.join(lines[-3:])}" if lines else "")

    def end(self, close_input: Callable[[], None], *, politely: bool = True) -> None:
        """End of input, then SIGTERM, then SIGKILL, each after a grace period. Blocks."""
        members = families([self.pid] if self._process.poll() is None else [])
        try:
            close_input()
            if politely and self.wait(_GRACE_S) is None:
                watchdog.signal_all([self.pid], members, signal.SIGTERM)
                self.wait(_GRACE_S)
        finally:
            watchdog.signal_all([self.pid], members, signal.SIGKILL)
            self._watchdog.tell(-self.pid)
        self.wait(_GRACE_S)
        self._drain.kill()
