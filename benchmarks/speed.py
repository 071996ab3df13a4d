"""Calls per CPU-second of the load generator, counted by the server. Linux, two cores, nothing else running.

The generator gets core 0 and the sink core 1. Rounds are interleaved, and each figure is the median of its rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import psutil

from benchmarks.sink import HERE, LOADGEN, Sink, sink

PEERS = Path(os.environ.get("LOADGEN_TOOLS") or HERE.parent / ".tools") / "peers"
CLIENTS = HERE / "clients"
SETTLE_S, WINDOW_S = 0.7, 1.5
ECHO = {"tool": "echo", "args": {"size": 16}}
TYPED = ECHO | {"tool": "typed"}
TEMPLATED = {
    "tool": "echo",
    "args": {"id": "{{ counter }}", "n": "{{ random_int(1, 99) }}"},
    "expect": {"contains": "x"},
}

Command = Callable[[Sink, Path], list[str]]


def ours(
    *options: str, load: dict[str, Any] | None = None, target: dict[str, Any] | None = None, **plan: Any
) -> Command:
    def command(server: Sink, folder: Path) -> list[str]:
        whole_load = {"duration": "60s", "warmup": "0s"} | (load or {"concurrency": 32})
        whole = {"target": server.target | (target or {}), "workload": [ECHO], "load": whole_load} | plan
        (folder / "plan.yaml").write_text(json.dumps(whole))
        return [LOADGEN, "run", "plan.yaml", "--mcp-out", "out", *options]

    return command


def _address(server: Sink, *url_option: str) -> list[str]:
    return [*url_option, server.target["url"]] if "url" in server.target else ["--", *server.target["command"]]


_MCP_STRESS = [str(PEERS / "node_modules/@mcp-stress/linux-x64/bin/mcp-stress"), "run", "--json", "--tool", "echo"]
_MCP_STRESS += ["-c", "32", "-d", "60"]
_LOCUST = [sys.executable, "-m", "locust", "--headless", "--only-summary", "-u", "32", "-r", "32", "-t", "60s"]
_K6 = [str(PEERS / "k6/bin/k6"), "run", "--quiet", "--no-usage-report", "--address=", "--vus=32", "--duration=60s"]
GENERATORS: dict[str, Command] = {
    "mcp-loadgen": ours(),
    "mcp-stress": lambda server, _: [*_MCP_STRESS, *_address(server, "--url")],
    "k6": lambda server, _: [*_K6, "--env", f"URL={server.target['url']}", str(CLIENTS / "k6.js")],
    "FastHttpUser": lambda server, _: [*_LOCUST, "-f", str(CLIENTS / "fast_http_user.py"), *_address(server, "-H")],
    "official SDK": lambda server, _: [sys.executable, str(HERE / "bare_sdk.py"), "32", "60", *_address(server)],
    "client: sdk": ours(target={"client": "sdk"}),
    "wrk": lambda server, _: ["wrk", "-t1", "-c32", "-d60", "-s", str(CLIENTS / "wrk.lua"), *_address(server)],
}
HTTP_ONLY = ("k6", "FastHttpUser", "wrk")
NOT_PEERS = ("mcp-loadgen", "client: sdk", "wrk")
RACES = {
    "HTTP, JSON": ("json", 16),
    "HTTP, SSE": ("sse", 16),
    "stdio": ("stdio", 16),
    "HTTP, JSON, 64 KiB": ("json", 65536),
    "HTTP, SSE, 64 KiB": ("sse", 65536),
    "stdio, 64 KiB": ("stdio", 65536),
}


@dataclass
class Trial:
    command: Command = field(default_factory=ours)
    mode: str = "json"
    size: int = 16
    era: str = "handshake"
    tls: bool = False
    checkout: Path = HERE.parent


BASELINE = "HTTP, JSON, 16 B, closed loop of 32"
BREADTH = {
    BASELINE: Trial(),
    "SSE replies": Trial(mode="sse"),
    "TLS": Trial(tls=True),
    "Legacy SSE": Trial(mode="legacy"),
    "2026-07-28": Trial(era="stateless"),
    "64 KiB": Trial(size=65536),
    "1 MiB": Trial(size=1 << 20),
    "1 in flight": Trial(ours(load={"concurrency": 1})),
    "1,000 in flight": Trial(ours(load={"concurrency": 1000})),
    "Open loop, 50,000/s": Trial(ours(load={"rate": 50_000})),
    "Open loop, 2,000/s": Trial(ours(load={"rate": 2000})),
    "Templates and an expectation": Trial(ours(workload=[TEMPLATED])),
    "A result with an output schema": Trial(ours(workload=[TYPED])),
    "A flow of three calls": Trial(ours(workload=[{"flow": "three", "steps": [ECHO] * 3}])),
    "A new session every 10 calls": Trial(ours(load={"concurrency": 32, "session_life": 10})),
    "Python API": Trial(ours("-f", str(CLIENTS / "python_api.py"))),
    "A row for each call": Trial(ours(raw=True)),
    "--processes 2": Trial(ours("--processes", "2")),
    "stdio": Trial(mode="stdio"),
    "stdio, 2026-07-28": Trial(mode="stdio", era="stateless"),
    "stdio, an output schema": Trial(ours(workload=[TYPED]), "stdio"),
    "stdio, 1 MiB": Trial(mode="stdio", size=1 << 20),
    "stdio, 1 in flight": Trial(ours(load={"concurrency": 1}), "stdio"),
    "stdio, 1,000 in flight": Trial(ours(load={"concurrency": 1000}), "stdio"),
    "stdio, open loop, 100,000/s": Trial(ours(load={"rate": 100_000}), "stdio"),
}


def cpu_s(generator: psutil.Process) -> float:
    family = [generator, *generator.children(recursive=True)]
    return float(sum(sum(each.cpu_times()[:2]) for each in family if each.name() != "sink"))


def measure(trial: Trial, folder: Path) -> float:
    environment = os.environ | {"HOME": str(folder), "DENO_NO_UPDATE_CHECK": "1", "PYTHONPATH": str(trial.checkout)}
    with (
        sink(folder, trial.mode, trial.size, trial.era, tls=trial.tls, core=1) as server,
        (folder / "log").open("w") as log,
    ):
        command = ["taskset", "-c", "0", *trial.command(server, folder)]
        generator = psutil.Popen(command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            give_up = time.monotonic() + 30
            while server.calls() < 200:
                if generator.poll() is not None or time.monotonic() > give_up:
                    sys.exit(f"{' '.join(command)} made no load:\n{(folder / 'log').read_text()[-2000:]}")
                time.sleep(0.02)
            time.sleep(SETTLE_S)
            spent_s, calls = cpu_s(generator), server.calls()
            time.sleep(WINDOW_S)
            speed = (server.calls() - calls) / (cpu_s(generator) - spent_s)
        finally:
            if generator.poll() is None:
                generator.terminate()
            generator.wait(60)
    # A failed call is cheap, and the server would count it all the same.
    if LOADGEN in command and (errors := json.loads((folder / "out/summary.json").read_text())["totals"]["errors"]):
        sys.exit(f"Calls failed: {errors}")
    return speed


def medians(trials: dict[str, Trial], rounds: int, folder: Path) -> dict[str, float]:
    results = [{name: measure(trial, folder) for name, trial in trials.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in trials}


def race(wanted: list[str], rounds: int, folder: Path) -> None:
    print("| | " + " | ".join(GENERATORS) + " | Over the best peer |\n" + "|---" * (len(GENERATORS) + 2) + "|")
    for title in wanted:
        mode, size = RACES[title]
        able = {name: command for name, command in GENERATORS.items() if mode != "stdio" or name not in HTTP_ONLY}
        speeds = medians({name: Trial(command, mode, size) for name, command in able.items()}, rounds, folder)
        best_peer = max(speed for name, speed in speeds.items() if name not in NOT_PEERS)
        cells = [f"{speeds[name]:,.0f}" if name in speeds else "" for name in GENERATORS]
        print(f"| {title} | {' | '.join(cells)} | {speeds['mcp-loadgen'] / best_peer:.1f}x |", flush=True)


def breadth(wanted: list[str], rounds: int, folder: Path) -> None:
    speeds = medians({name: BREADTH[name] for name in dict.fromkeys([BASELINE, *wanted])}, rounds, folder)
    print("| | Calls per CPU-second | Of the first row |\n|---|---|---|")
    for name, speed in speeds.items():
        print(f"| {name} | {speed:,.0f} | {speed / speeds[BASELINE]:.0%} |")


def beside(other: Path, wanted: list[str], rounds: int, folder: Path) -> None:
    """Each round times both checkouts back to back, in alternating order, so that the machine's drift cancels."""
    print("| | This checkout | The other | Median ratio | Least, greatest |\n|---|---|---|---|---|")
    for name in wanted:
        pair = [BREADTH[name], replace(BREADTH[name], checkout=other)]
        pairs = [[measure(trial, folder) for trial in pair[::way]][::way] for way in islice(cycle((1, -1)), rounds)]
        this, that = map(statistics.median, zip(*pairs, strict=True))
        ratios = [here / there for here, there in pairs]
        spread = f"{statistics.median(ratios):.0%} | {min(ratios):.0%}, {max(ratios):.0%}"
        print(f"| {name} | {this:,.0f} | {that:,.0f} | {spread} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["race", "breadth"], help="default: both")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the rows whose names hold one of these"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--beside", type=Path, metavar="CHECKOUT", help="time the breadth rows on both checkouts")
    given = parser.parse_args()

    def chosen(rows: Iterable[str]) -> list[str]:
        return [name for name in rows if any(text in name for text in given.only)]

    with tempfile.TemporaryDirectory() as folder:
        if given.beside:
            beside(given.beside.absolute(), chosen(BREADTH), given.rounds, Path(folder))
            return
        for part, rows in ((race, RACES), (breadth, BREADTH)):
            if given.part in (None, part.__name__):
                part(chosen(rows), given.rounds, Path(folder))
                print()


if __name__ == "__main__":
    main()
