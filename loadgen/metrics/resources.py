"""What the generator and the server use of their machines."""

import os
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec import Struct

from loadgen.metrics.process_tree import families

_CGROUP = Path("/sys/fs/cgroup")
_PROCESSES_A_SECOND = 50
_LATE_COLLECTORS = frozenset({"node", "nodejs", "bun", "deno", "java", "dotnet"})


class Usage(Struct, array_like=True):
    """A server's use of resources over an interval. Memory and descriptors are as at its end."""

    seconds: float
    cpu_s: float
    rss_bytes: int | None
    descriptors: int | None
    collects_late: bool = False
    """It runs on Node.js, the JVM or the like, where garbage piles up for minutes between collections."""


class ProcessWatch:
    """Samples some processes and their descendants."""

    def __init__(self) -> None:
        self._roots: frozenset[int] = frozenset()
        self._cpu_s: dict[psutil.Process, float] = {}
        self._sampled_at = time.perf_counter()
        self._stale = True
        self._collects_late = False

    def look_again(self) -> None:
        """Finding descendants reads the whole process table, which is too slow to do within a scored window."""
        self._stale = True

    def sample(self, roots: Collection[int]) -> Usage | None:
        now = time.perf_counter()
        if len(self._cpu_s) > _PROCESSES_A_SECOND * max(1, now - self._sampled_at):
            return None
        if self._stale or self._roots != set(roots):
            self._stale, self._roots = False, frozenset(roots)
            self._cpu_s = {each: self._cpu_s.get(each, -1.0) for each in (families(roots) if roots else ())}
            self._collects_late = any(map(_collects_late, self._cpu_s))
        usage = Usage(now - self._sampled_at, 0.0, None, None, self._collects_late)
        self._sampled_at = now
        for process, before_s in list(self._cpu_s.items()):
            try:
                with process.oneshot():
                    self._cpu_s[process] = cpu_s = _cpu_s(process)
                    usage.cpu_s += cpu_s - before_s if before_s >= 0 else 0
                    usage.rss_bytes = (usage.rss_bytes or 0) + process.memory_info().rss
                    with suppress(psutil.AccessDenied):
                        usage.descriptors = (usage.descriptors or 0) + process.num_fds()
            except psutil.Error:
                del self._cpu_s[process]
        return usage if self._cpu_s else None


def _collects_late(process: psutil.Process) -> bool:
    # Not by its name, which Node.js changes.
    with suppress(psutil.Error):
        return Path(process.exe()).name in _LATE_COLLECTORS
    return False


def _cpu_s(process: psutil.Process) -> float:
    times = process.cpu_times()
    return float(times.user + times.system)


class OwnUsage(Struct, array_like=True):
    """A worker's use of resources over an interval."""

    cpu_s: float
    cpu_limit: float
    throttled_s: float
    starved_s: float
    rss_bytes: int
    descriptors: int
    machine_busy_s: float
    """CPU time used by everything on its machine."""


class OwnWatch:
    def __init__(self) -> None:
        self._process = psutil.Process()
        self._cpu_limit = _cpu_limit()
        self._before = _clocks()

    def sample(self) -> OwnUsage:
        now = _clocks()
        cpu_s, throttled_s, starved_s, busy_s = (new - old for new, old in zip(now, self._before, strict=True))
        self._before = now
        rss_bytes = self._process.memory_info().rss
        return OwnUsage(cpu_s, self._cpu_limit, throttled_s, starved_s, rss_bytes, self._descriptors(), busy_s)

    def _descriptors(self) -> int:
        # Linux 6.2 gives the count as the folder's size; listing thousands of them would hold up the calls.
        with suppress(OSError):
            if count := Path("/proc/self/fd").stat().st_size:
                return count
        return int(self._process.num_fds())


def _words(*paths: Path) -> list[str]:
    """Of the first of these files that exists. macOS has none of them."""
    for path in paths:
        with suppress(OSError):
            return path.read_text().split()
    return []


def _cpu_limit() -> float:
    quota = _words(_CGROUP / "cpu.max") or (
        _words(_CGROUP / "cpu/cpu.cfs_quota_us") + _words(_CGROUP / "cpu/cpu.cfs_period_us")
    )
    return min(1.0, int(quota[0]) / int(quota[1])) if len(quota) == 2 and quota[0].isdigit() else 1.0


def _clocks() -> tuple[float, float, float, float]:
    words = _words(_CGROUP / "cpu.stat", _CGROUP / "cpu/cpu.stat")
    stat = dict(zip(words[::2], map(int, words[1::2]), strict=False))
    throttled_s = stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9
    schedule = _words(Path(f"/proc/{os.getpid()}/schedstat"))
    machine = psutil.cpu_times()
    busy_s = machine.user + machine.nice + machine.system + getattr(machine, "softirq", 0)
    return time.process_time(), throttled_s, int(schedule[1]) / 1e9 if schedule else 0.0, busy_s
