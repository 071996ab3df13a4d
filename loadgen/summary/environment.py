"""What a run measured, and from where. Its figures hold only for these."""

import os
import platform
import re
import subprocess
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from msgspec import Struct

from loadgen import __version__

_TRANSPORTS = {"stdio": "stdio", "http": "Streamable HTTP", "sse": "legacy SSE"}


class TargetInfo(Struct, kw_only=True):
    address: str = ""
    """Empty until preflight has reached it."""
    transport: str | None = None
    protocol: str | None = None
    client: str | None = None
    server: dict[str, Any] = {}
    """What the server says of itself."""
    workload: list[str] = []
    children_per_worker: int | str | None = None
    children: int | None = None
    knee_per_child: float | None = None
    known_capacity: float | None = None
    """Of the demo's server."""

    @property
    def server_name(self) -> str:
        return " ".join(str(self.server[key]) for key in ("name", "version") if self.server.get(key))

    @property
    def transport_name(self) -> str:
        return _TRANSPORTS.get(self.transport or "", "")


class EnvironmentInfo(Struct, kw_only=True):
    date: str | None = None
    loadgen: str | None = None
    commit: str | None = None
    """Of the checkout that the run was started in, which in CI is the server's."""
    python: str | None = None
    os: str | None = None
    cpu: str | None = None
    cores: int | None = None
    cpu_governor: str | None = None
    memory_bytes: int | None = None
    load_average_before: float | None = None
    dependencies: dict[str, str] = {}
    network: str | None = None
    """One of stdio, loopback and remote."""
    tls: str | None = None
    proxy: bool | None = None
    tcp_connect_ms: float | None = None
    labels: dict[str, str] = {}
    workers: int | None = None
    machine_cpu_cores: float | None = None
    """In use by everything on a worker's machine, during scored windows."""


def describe_machine() -> EnvironmentInfo:
    model = re.search(r"model name\s*: (.*)", _text("/proc/cpuinfo") or "")
    return EnvironmentInfo(
        date=datetime.now(UTC).isoformat(timespec="seconds"),
        loadgen=__version__,
        commit=_commit(),
        python=f"{platform.python_implementation()} {platform.python_version()}",
        os=f"{platform.system()} {platform.release()} {platform.machine()}",
        cpu=model[1] if model else platform.machine(),
        cores=os.cpu_count(),
        cpu_governor=_text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        memory_bytes=psutil.virtual_memory().total,
        load_average_before=round(os.getloadavg()[0], 2),
        dependencies=_dependencies(),
    )


def _text(path: str) -> str | None:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return None


def _commit() -> str | None:
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=2, check=True)
        return found.stdout.strip()
    return None


def _dependencies() -> dict[str, str]:
    versions = {}
    with suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires("mcp-loadgen") or ():
            if "extra ==" not in requirement:
                name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
                versions[name] = metadata.version(name)
    return versions
