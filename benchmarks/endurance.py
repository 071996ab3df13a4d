"""A long run over HTTP and another over stdio, with connections, sessions and children killed at random.

It exits 1 unless the counts reconcile, memory and descriptors stay flat, and no process is left behind.
"""

import argparse
import random
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.sink import sink
from tests.support.runs import LOADGEN, started, write_plan

MEAN_PAUSE_S = 0.5
FLAT_WITHIN = {"generator_rss_bytes": 0.1, "generator_descriptors": 0.25}


def check(name: str, summary: dict[str, Any], received: int, due: int) -> bool:
    totals, counters = summary["totals"], summary["counters"]
    ended = counters["sessions_lost"] + counters["sessions_closed"]
    claims = {
        f"{summary['steps'][0]['offered']:,} offered of {due:,} due": summary["steps"][0]["offered"] == due,
        f"{totals['ok']:,} ok <= {received:,} received <= {totals['sent']:,} sent": (
            totals["ok"] <= received <= totals["sent"]
        ),
        f"{counters['sessions_opened']:,} sessions opened, {ended:,} lost or closed": counters["sessions_opened"]
        == ended,
        f"{counters.get('connections_opened', 0):,} connections opened, and as many closed": (
            counters.get("connections_opened") == counters.get("connections_closed")
        ),
    }
    quarter = len(summary["timeline"]) // 4
    for level, within in FLAT_WITHIN.items():
        # The first quarter fills buffers and the timeline.
        early, late = (
            statistics.median(point[level] for point in summary["timeline"][start : start + quarter])
            for start in (quarter, 3 * quarter)
        )
        claims[f"{level} {early:,.0f} in the second quarter, {late:,.0f} in the last"] = late <= early * (1 + within)
    print(f"{name}: errors {totals['errors']}, {totals['dropped']:,} dropped")
    for claim, holds in claims.items():
        print(f"  {'ok  ' if holds else 'FAIL'} {claim}")
    return all(claims.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=1200)
    parser.add_argument("--rate", type=int, default=10_000, help="calls a second, on each transport")
    given = parser.parse_args()
    chance = random.Random(0)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        servers = {mode: stack.enter_context(sink(folder, mode)) for mode in ("sse", "stdio")}
        servers["stdio"].target["pool"] = 4
        runs = {}
        for mode, server in servers.items():
            load = {"rate": given.rate, "duration": given.seconds}
            plan = write_plan(folder, {"target": server.target, "load": load, "slo": {"errors": "5%"}}, f"{mode}.yaml")
            runs[mode] = stack.enter_context(started([*LOADGEN, "run", plan], folder, name=mode))
        http, seen = servers["sse"].process, set()
        assert http
        while min(server.calls() for server in servers.values()) < 100:
            time.sleep(0.1)
        until = time.monotonic() + given.seconds
        while time.monotonic() < until:
            time.sleep(min(chance.expovariate(1 / MEAN_PAUSE_S), 2))
            http.send_signal(chance.choices((signal.SIGUSR1, signal.SIGUSR2), (9, 1))[0])
            with suppress(psutil.Error, IndexError):
                children = psutil.Process(runs["stdio"].process.pid).children()
                seen.update(children)
                if chance.random() < 0.25:
                    chance.choice([child for child in children if child.name() == "sink"]).kill()
        sound = [
            check(mode, run.wait().summary, servers[mode].calls(), given.rate * given.seconds)
            for mode, run in runs.items()
        ]
        left = [process for process in seen if process.is_running()]
        print(f"{len(left)} of the {len(seen):,} child processes seen are left")
    return 0 if all(sound) and not left else 1


if __name__ == "__main__":
    sys.exit(main())
