"""What a fleet's reports cost its master: `python benchmarks/master_load.py [--workers 200]`.

The master is real. The workers are simulated in this process: they speak Locust's RPC and our messages, and report
calls that were never made. Exits 1 unless the master counts every call, keeps up, and uses under half a core.
"""

import locust  # isort: skip  # It patches the standard library, so it comes first.

import argparse
import json
import random
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import gevent
import psutil
from locust.rpc import Message, rpc
from locust.stats import RequestStats

from loadgen import __version__, messages
from loadgen.client.connector import Route
from loadgen.metrics.histogram import Histogram
from loadgen.metrics.meter import Count, Readings
from loadgen.metrics.resources import OwnUsage
from loadgen.metrics.tally import Series, Tally
from loadgen.metrics.worker_report import Part, WorkerReport
from loadgen.protocol.catalog import Catalog
from loadgen.summary.environment import EnvironmentInfo

LOOPBACK = "127.0.0.1"
LOCUSTFILE = Path(__file__).parents[1] / "locustfiles" / "mcp.py"
EVERY_S = 0.5
MAX_CORE_SHARE = 0.5
MAX_BEHIND_S = 2.0
OK_CALLS = re.compile(rb'^mcp_loadgen_calls_total\{.*outcome="ok"\} (\S+)', re.MULTILINE)


def made_up_tallies(tools: int, calls: int, chance: random.Random) -> dict[Series, Tally]:
    """Log-normal latencies, with medians of 5, 10, 15 ms and so on, and one failure for each tool."""
    tallies = {}
    for tool in range(tools):
        services_s = [0.005 * (tool + 1) * chance.lognormvariate(0, 0.6) for _ in range(calls // tools)]
        lags_s = [0.0001 * chance.lognormvariate(0, 0.6) for _ in services_s]
        tallies[Series("tools/call", f"tool_{tool}")] = Tally(
            ok=len(services_s),
            failed=1,
            errors={"tool_error": 1},
            latency=Histogram.of(map(sum, zip(services_s, lags_s, strict=True))),
            service=Histogram.of(services_s),
            send_lag=Histogram.of(lags_s),
        )
    return tallies


class SimulatedWorker:
    def __init__(self, number: int, port: int, reports: list[dict[Series, Tally]]) -> None:
        self.ok = 0
        self._id, self._reports, self._chance = f"simulated_{number:04}", reports, random.Random(number)
        self._client = rpc.Client(LOOPBACK, port, self._id)
        self._state = "ready"
        self._reporting: gevent.Greenlet[..., None] | None = None
        self._loop_lag = Histogram.of(0.0002 * self._chance.lognormvariate(0, 0.6) for _ in range(25))

    def _send(self, kind: str, data: Any) -> None:
        self._client.send(Message(kind, data, self._id))

    def _reply(self, reply: messages.Reply) -> None:
        self._send(messages.REPLY, messages.pack(reply))

    def work(self) -> None:
        self._send("client_ready", locust.__version__)
        routine = gevent.spawn(self._keep_locusts_routine)
        while (message := self._client.recv()).type != "quit":
            if message.type == "spawn":
                self._state = "running"
                self._send(messages.HELLO, {"version": __version__, "classes": ["PlanUser"]})
                self._send("spawning_complete", {"user_classes_count": {}, "user_count": 0})
            elif message.type == messages.ORDER:
                self._carry_out(messages.unpack_order(message.data))
            elif message.type == "stop":
                self._send("client_stopped", None)
        routine.kill()
        self._send("quit", None)

    def _keep_locusts_routine(self) -> None:
        empty = {"stats": [], "stats_total": RequestStats().total.serialize(), "errors": {}}
        gevent.sleep(self._chance.random())
        while True:
            self._send("stats", {**empty, "user_classes_count": {}, "user_count": 0})
            for _ in range(3):
                self._send("heartbeat", {"state": self._state, "current_cpu_usage": 40, "current_memory_usage": 1})
                gevent.sleep(1)

    def _carry_out(self, order: messages.Order) -> None:
        match order:
            case messages.Preflight():
                route, environment = Route("http", "2025-11-25"), EnvironmentInfo(network="remote")
                self._reply(messages.Checked(route, Catalog(route.revision), order.plan, [], [], {}, environment))
            case messages.Prepare() | messages.Resize():
                self._reply(messages.Done())
            case messages.Begin():
                self._reporting = gevent.spawn(self._report, order)
            case messages.Finish():
                self._reply(messages.Finished())

    def _report(self, order: messages.Begin) -> None:
        began = perf_counter()
        own = OwnUsage(0.4 * EVERY_S, 1.0, 0.0, 0.0, 80_000_000, 100, 0.4 * EVERY_S)
        for count in range(1, int(order.step.seconds / EVERY_S) + 1):
            gevent.sleep(max(0, began + count * EVERY_S - perf_counter()))
            tallies = self._chance.choice(self._reports)
            self.ok += sum(tally.ok for tally in tallies.values())
            readings = Readings({Count.BYTES_SENT: 500_000, Count.BYTES_RECEIVED: 900_000})
            parts = [Part(order.number, True, tallies)]
            self._reply(
                WorkerReport(
                    EVERY_S, order.number, True, count * EVERY_S, parts, 60, readings, [], self._loop_lag, own, None
                )
            )
        self._reply(messages.Sent(order.number, None))
        self._reply(messages.Settled(order.number))


class Scrape(NamedTuple):
    at_s: float
    took_s: float
    master_cpu_s: float
    reported: int
    counted: float


def scrape_every_second(port: int, master: psutil.Process, workers: list[SimulatedWorker], into: list[Scrape]) -> None:
    while True:
        began, reported = perf_counter(), sum(worker.ok for worker in workers)
        with suppress(ConnectionError, psutil.Error):
            cpu_s = sum(master.cpu_times()[:2])
            connection = HTTPConnection(LOOPBACK, port, timeout=30)
            connection.request("GET", "/metrics")
            counted = sum(map(float, OK_CALLS.findall(connection.getresponse().read())))
            into.append(Scrape(began, perf_counter() - began, cpu_s, reported, counted))
        gevent.sleep(max(0, began + 1 - perf_counter()))


def free_ports() -> tuple[int, int]:
    with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as other:
        return one.getsockname()[1], other.getsockname()[1]


def run(options: argparse.Namespace, folder: Path) -> tuple[list[Scrape], int]:
    """The scrapes, and how many ok calls the workers reported."""
    rpc_port, metrics_port = free_ports()
    load = {"rate": options.rate * options.workers, "duration": f"{options.seconds}s", "warmup": "0s"}
    # Nothing is ever sent to the target.
    plan = {"target": {"url": f"http://{LOOPBACK}:{metrics_port}/mcp"}, "load": load}
    (folder / "plan.yaml").write_text(json.dumps(plan))
    command = [sys.executable, "-m", "locust", "-f", LOCUSTFILE, "--headless", "--master", "--loglevel", "WARNING"]
    command += ["--master-bind-host", LOOPBACK, "--master-bind-port", rpc_port, "--expect-workers", options.workers]
    command += ["--mcp-plan", folder / "plan.yaml", "--mcp-out", folder / "out", "--mcp-metrics", metrics_port]
    chance = random.Random(0)
    reports = [made_up_tallies(options.tools, int(options.rate * EVERY_S), chance) for _ in range(20)]
    scrapes: list[Scrape] = []
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as master:
        try:
            workers = [SimulatedWorker(number, rpc_port, reports) for number in range(options.workers)]
            tasks = [gevent.spawn(worker.work) for worker in workers]
            tasks.append(gevent.spawn(scrape_every_second, metrics_port, psutil.Process(master.pid), workers, scrapes))
            master.wait(options.seconds + 60)
            gevent.killall(tasks)
        finally:
            master.kill()
    return scrapes, sum(worker.ok for worker in workers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--tools", type=int, default=5)
    parser.add_argument("--rate", type=int, default=5000, help="calls a second that each worker reports")
    parser.add_argument("--seconds", type=int, default=35, help="over 30 takes in a periodic save of the summary")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scrapes, reported = run(options, Path(folder))
        counted = json.loads(Path(folder, "out", "summary.json").read_text())["totals"]["ok"]
    loaded = [scrape for scrape in scrapes if 0 < scrape.reported < reported]
    if len(loaded) < 2:
        sys.exit("The master answered fewer than two scrapes under load.")
    core_share = (loaded[-1].master_cpu_s - loaded[0].master_cpu_s) / (loaded[-1].at_s - loaded[0].at_s)
    behind_s = max(0, *(scrape.reported - scrape.counted for scrape in loaded)) / (options.rate * options.workers)
    took_s = [scrape.took_s for scrape in loaded]
    print(f"{options.workers} workers, {options.tools} tools, {options.rate:,} calls/s each, {options.seconds} s")
    print(f"master CPU:  {core_share:.0%} of a core (target: under {MAX_CORE_SHARE:.0%})")
    print(f"ok calls:    {reported:,} reported, {counted:,} in the summary")
    print(f"scrapes:     median {median(took_s):.2f} s, longest {max(took_s):.2f} s, at most {behind_s:.1f} s behind")
    return int(core_share >= MAX_CORE_SHARE or counted != reported or behind_s > MAX_BEHIND_S)


if __name__ == "__main__":
    sys.exit(main())
