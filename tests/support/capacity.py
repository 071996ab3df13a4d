"""The server of known capacity (tests/servers/capacity.py), in a process of its own."""

import subprocess
import sys
import tempfile
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.process import PATIENCE_S, url_server

CAPACITY_COMMAND = [sys.executable, str(Path(__file__).parents[1] / "servers" / "capacity.py")]
CAPACITY_STDIO = [*CAPACITY_COMMAND, "--stdio"]


def counted_calls(count_file):
    """The total that every process has written to a --count-file."""
    return sum(map(int, Path(count_file).read_text().split()))


@dataclass
class Capacity:
    url: str
    process: subprocess.Popen
    final_calls: int | None = None
    count_file: Path | None = None

    def calls(self):
        """The tools/call requests received so far. It still answers once the server has ended."""
        if self.process.poll() is None:
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(self.url.replace("/mcp", "/calls"), timeout=PATIENCE_S) as response:
                return int(response.read())
        return counted_calls(self.count_file) if self.count_file.exists() else self.final_calls


@contextmanager
def capacity_server(*flags):
    flags = [str(flag) for flag in flags]
    with tempfile.TemporaryDirectory() as folder:
        if "--count-file" not in flags:
            flags += ["--count-file", f"{folder}/calls"]
        with url_server([*CAPACITY_COMMAND, *flags]) as (process, url):
            server = Capacity(url, process, count_file=Path(flags[flags.index("--count-file") + 1]))
            yield server
        server.final_calls = server.calls()
