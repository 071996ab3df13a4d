"""The environment that a run's figures are scoped to."""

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

from loadgen import __version__

_DISTRIBUTION = "mcp-loadgen"


def describe_machine() -> dict[str, Any]:
    model = re.search(r"model name\s*: (.*)", _text("/proc/cpuinfo") or "")
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "loadgen": __version__,
        "commit": _commit(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "os": f"{platform.system()} {platform.release()} {platform.machine()}",
        "cpu": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "cpu_governor": _text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        "memory_bytes": psutil.virtual_memory().total,
        "load_average_before": round(os.getloadavg()[0], 2),
        "dependencies": _dependencies(),
    }


def _text(path: str) -> str | None:
    with suppress(OSError):
        return Path(path).read_text().strip()
    return None


def _commit() -> str | None:
    """Of the checkout that the run was started in, which in CI is the server's."""
    with suppress(OSError, subprocess.SubprocessError):
        found = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=2, check=True)
        return found.stdout.strip()
    return None


def _dependencies() -> dict[str, str]:
    versions = {}
    with suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires(_DISTRIBUTION) or ():
            if "extra ==" not in requirement:
                name = re.split(r"[^\w.-]", requirement, maxsplit=1)[0]
                versions[name] = metadata.version(name)
    return versions
