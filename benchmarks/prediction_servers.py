"""The kinds of server that the prediction benchmark searches, with their true capacities."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks import real_servers
from tests.support.process import url_server
from tests.support.runs import ROOT

type Start = Callable[[int], AbstractContextManager[dict[str, Any]]]
"""From a seed to the plan's `target`, for a fresh server."""


@dataclass
class Kind:
    truth: float | None
    """In the search's own unit. None where it can only be measured, with a closed loop."""
    start: Start
    load: dict[str, Any] = field(default_factory=dict)
    workload: list[dict[str, Any]] = field(default_factory=list)
    options: tuple[str, ...] = ()
    recovers_cleanly: bool = True
    """An overload does not outlast its cause."""
    is_real: bool = False
    needs_a_core: bool = False
    is_ideal: bool = False
    """A plain queue, which has no memory."""
    held_out: bool = False
    """It was written without sight of the method, and not searched until the method was fixed."""


def scripted(flags: str, script: str = "tests/servers/stateful.py", pool: int = 1) -> Start:
    @contextmanager
    def start(seed: int) -> Iterator[dict[str, Any]]:
        command = [sys.executable, str(ROOT / script), *flags.split(), "--seed", str(seed)]
        if "--stdio" in flags:
            yield {"command": command, "pool": pool}
            return
        with url_server(command) as (_, url):
            yield {"url": url}

    return start


def real(truth: float | None, server: Callable[[], AbstractContextManager[str]], **traits: Any) -> Kind:
    @contextmanager
    def start(_seed: int) -> Iterator[dict[str, Any]]:
        with server() as url:
            yield {"url": url}

    return Kind(truth, start, workload=[{"tool": "rows"}], is_real=True, **traits)


def ideal(truth: float, flags: str, *, pool: int = 1, **traits: Any) -> Kind:
    return Kind(truth, scripted(flags, "tests/servers/capacity.py", pool), is_ideal=True, **traits)


SESSIONS = {"knee": "concurrency"}
AGENTS = {"knee": "agents", "think": "1s"}


KINDS = {
    "4 slots x 40 ms": ideal(100, "--slots 4 --ms 40"),
    "8 slots x 40 ms, exponential": ideal(200, "--slots 8 --ms 40 --random"),
    "10 slots x 10 ms, exponential": ideal(1000, "--slots 10 --ms 10 --random"),
    "10 slots x 10 ms, two workers": ideal(1000, "--slots 10 --ms 10", options=("--processes", "2")),
    "16 slots x 4 ms": ideal(4000, "--slots 16 --ms 4", needs_a_core=True),
    "stdio pool, 4 children x 10 ms": ideal(400, "--slots 1 --ms 10 --stdio", pool=4),
    "429 over 300/s, burst 300": ideal(300, "--slots 100 --ms 5 --limit 300 --burst 300"),
    "5 ms and 100 ms tools, 4 to 1, on 12 slots": ideal(
        500, "--slots 12 --tool fast:5 --tool slow:100", workload=[{"tool": "fast", "weight": 4}, {"tool": "slow"}]
    ),
    "Slows under a queue": ideal(400, "--slots 8 --ms 20 --collapse", recovers_cleanly=False),
    "Sessions: 12 slots": ideal(12, "--slots 12 --ms 30", load=SESSIONS),
    "Agents: 200/s, think 1 s": ideal(208, "--slots 8 --ms 40", load=AGENTS),
    "Bucket 50/s, burst 3,000, 429": Kind(50, scripted("--bucket 50 --burst 3000")),
    "Bucket 20/s, burst 20, JSON-RPC error, stdio": Kind(
        20, scripted("--bucket 20 --burst 20 --ms 1 --refusal jsonrpc_error --stdio")
    ),
    "Quota 3,000 a minute, tool error, two workers": Kind(
        50, scripted("--quota 3000 --refusal tool_error"), options=("--processes", "2")
    ),
    "Quota 500 in 10 s, plain text": Kind(50, scripted("--quota 500 --window-s 10 --slots 20 --refusal error_text")),
    "One call in ten starves": Kind(71.4, scripted("--starve-every 10 --starve-ms 140")),
    "Cold for 20 s": Kind(100, scripted("--cold-s 20")),
    "Slow for 20 s after an overload": Kind(100, scripted("--degrade-s 20"), recovers_cleanly=False),
    "503 for 20 s after an overload": Kind(100, scripted("--collapse-s 20 --refusal http_503"), recovers_cleanly=False),
    "Scales out after 15 s": Kind(200, scripted("--scale-s 15")),
    "100 tools": Kind(100, scripted("--tools 100")),
    "A tool of 2 to 4 s": Kind(33.3, scripted("--slots 100 --ms 3000 --spread 0.33")),
    "Sessions: 12 slots, cold for 20 s": Kind(12, scripted("--slots 12 --cold-s 20"), SESSIONS),
    "Agents: bucket 50/s, burst 3,000": Kind(52, scripted("--bucket 50 --burst 3000"), AGENTS),
    "PostgreSQL, a pool of 4": real(None, real_servers.database_server),
    "nginx, 100/s, burst 200": real(100, partial(real_servers.nginx_server, 100, "burst=200 nodelay")),
    "Python SDK, bound by CPU": real(None, partial(real_servers.python_server, "sdk"), needs_a_core=True),
    "FastMCP, bound by CPU": real(None, partial(real_servers.python_server, "fastmcp"), needs_a_core=True),
    "TypeScript SDK, bound by CPU": real(None, real_servers.typescript_server, needs_a_core=True),
}
