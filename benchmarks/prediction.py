"""Whether a search's answers come true: search, then hold a fresh server at the safe load with another seed."""

import argparse
import math
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from benchmarks import held_out, prediction_servers
from benchmarks.prediction_servers import Kind
from tests.support.runs import LOADGEN, started, write_plan

KINDS = held_out.KINDS | prediction_servers.KINDS
RUN_LIMIT_S = 900
FRESH_SEED = 1000
LIGHT_SHARE = 0.2
STAGGER_S = 2


class Outcome(msgspec.Struct):
    """One search, and what came of its promise."""

    kind: str
    seed: int
    exit_code: int
    seconds: float
    overload_s: float
    verdict: str
    truth: float | None
    knee: float | None
    safe: float | None = None
    promised_p99_ms: float | None = None
    light_p99_ms: float | None = None
    p99_ms: float | None = None
    errors_share: float | None = None
    came_true: bool | None = None

    @property
    def knee_share(self) -> float | None:
        return self.knee / self.truth if self.knee and self.truth else None

    @property
    def safe_share(self) -> float | None:
        return self.safe / self.truth if self.safe and self.truth else None


def run(kind: Kind, target: dict[str, Any], load: dict[str, Any], keep: Path | None = None) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        folder = keep or Path(name)
        folder.mkdir(parents=True, exist_ok=True)
        plan = write_plan(folder, {"target": target, "workload": kind.workload, "load": load})
        with started([*LOADGEN, "run", plan, *kind.options], folder) as running:
            summary: dict[str, Any] = running.wait(RUN_LIMIT_S).summary
    return summary


def predict(name: str, seed: int, keep: Path | None) -> Outcome:
    kind = KINDS[name]
    with kind.start(seed) as target:
        summary = run(kind, target, kind.load | {"seed": seed}, keep and keep / f"{name} {seed}".replace("/", " per "))
    capacity, knee = summary["capacity"] or {}, summary["knee"] or {}
    outcome = Outcome(
        name,
        seed,
        summary["exit_code"],
        summary["seconds"],
        capacity.get("overload_s", 0.0),
        summary["verdict"],
        kind.truth,
        knee.get("value"),
    )
    if capacity.get("safe"):
        with kind.start(seed + FRESH_SEED) as target:
            try_promise(kind, target, capacity, outcome)
    return outcome


def try_promise(kind: Kind, target: dict[str, Any], capacity: dict[str, Any], outcome: Outcome) -> None:
    safe, over = capacity["safe"], kind.load.get("knee", "rate")
    common = {key: value for key, value in kind.load.items() if key != "knee"}
    common |= {"arrivals": "poisson", "seed": outcome.seed + FRESH_SEED}

    def steady(**load: Any) -> dict[str, Any]:
        step: dict[str, Any] = run(kind, target, common | load)["steps"][0]
        return step

    # The verdict makes its promise of a server that is warm, or has grown, and says how long that takes.
    if waits_s := [each["seconds"] for each in capacity["delays"] if each["kind"] in ("warm_up", "scale_out")]:
        steady(**{over: safe["load"]}, duration=max(waits_s), max_in_flight=50)
    held = steady(**{over: safe["load"]}, duration=60)
    outcome.safe, outcome.promised_p99_ms = safe["load"], safe["p99_ms"]
    p99_ms = outcome.p99_ms = held["latency_ms"]["p99"]
    errors_share = outcome.errors_share = 1 - held["ok"] / held["offered"]
    outcome.came_true = p99_ms is not None and p99_ms <= safe["p99_ms"] and errors_share <= safe["errors_share"]

    light = LIGHT_SHARE * safe["load"]
    light_step = steady(**{over: light if over == "rate" else max(1, round(light))}, duration=15)
    outcome.light_p99_ms = light_step["latency_ms"]["p99"]
    if kind.truth is None:
        outcome.truth = steady(concurrency=32, duration=8)["goodput"]


def spread(values: Sequence[float | None]) -> str:
    known = [value for value in values if value is not None]
    return ", ".join(f"{pick(known):.2f}" for pick in (min, statistics.median, max)) if known else "none"


def count(outcomes: Sequence[Outcome], test: Callable[[Outcome], object]) -> str:
    return f"{sum(bool(test(each)) for each in outcomes)}/{len(outcomes)}"


def report(outcomes: Sequence[Outcome]) -> None:
    print(
        "| Server | Truth | Knee / truth | Safe load / truth | Came true | Seconds | Overloading |\n" + "|---" * 7 + "|"
    )
    for name, kind in KINDS.items():
        if runs := [each for each in outcomes if each.kind == name]:
            truths = [each.truth for each in runs if each.truth]
            truth = f"{kind.truth:g}" if kind.truth else f"{min(truths):,.0f} to {max(truths):,.0f}" if truths else ""
            print(
                f"| {name} | {truth} | {spread([each.knee_share for each in runs])} "
                f"| {spread([each.safe_share for each in runs])} | {count(runs, lambda each: each.came_true)} "
                f"| {statistics.median(each.seconds for each in runs):.0f} "
                f"| {statistics.median(each.overload_s for each in runs):.0f} |"
            )
    promised = [each for each in outcomes if each.safe]
    known = [each for each in outcomes if KINDS[each.kind].truth]
    clean = [each for each in outcomes if KINDS[each.kind].recovers_cleanly]
    measures = {
        "A safe load was given": count(outcomes, lambda each: each.safe),
        "Its promise came true": count(promised, lambda each: each.came_true),
        "A known capacity: the knee was 0.85 to 1.05 of it": count(
            known, lambda each: 0.85 <= (each.knee_share or 0) <= 1.05
        ),
        "A known capacity: the knee was over 1.1 of it, with exit 0": count(
            known, lambda each: (each.knee_share or 0) > 1.1 and not each.exit_code
        ),
        "An ideal queue: the knee was within 10%": count(
            [each for each in known if KINDS[each.kind].is_ideal], lambda each: abs((each.knee_share or 0) - 1) <= 0.1
        ),
        "A clean recovery: the safe load was 0.6 of the capacity or more": count(
            clean, lambda each: (each.safe_share or 0) >= 0.6
        ),
        "The promised p99 was at most 10 times that of light load, plus 150 ms": count(
            promised, lambda each: (each.promised_p99_ms or 0) <= 10 * (each.light_p99_ms or 0) + 150
        ),
    }
    print("\n| Measure | Searches |\n|---|---|", *(f"| {key} | {value} |" for key, value in measures.items()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--runs", type=int, default=5)
    add("--minutes", type=float, default=math.inf, help="begin no search after so long")
    add("--first-seed", type=int, default=0)
    add("--at-once", type=int, default=1, help="searches side by side, of servers that need no core")
    add("--only", nargs="+", default=[""], metavar="TEXT", help="the kinds whose names hold one of these")
    add("--skip", nargs="+", default=[], metavar="TEXT", help="all kinds but those")
    add("--record", type=Path, help="add each outcome to this file, and report on all that it holds")
    add("--keep", type=Path, help="a folder for each search's results")
    given = parser.parse_args()
    names = [name for name in KINDS if any(text in name for text in given.only)]
    names = [name for name in names if not any(text in name for text in given.skip)]
    outcomes: list[Outcome] = []

    starting, last_start = threading.Lock(), time.monotonic() + 60 * given.minutes

    def one(name: str, seed: int) -> None:
        # Many processes that start together would take the CPU from the searches under way.
        with starting:
            if time.monotonic() > last_start:
                return
            time.sleep(STAGGER_S)
        outcomes.append(outcome := predict(name, seed, given.keep))
        print(outcome, file=sys.stderr, flush=True)
        if given.record:
            with given.record.open("ab") as file:
                file.write(msgspec.json.encode(outcome) + b"\n")

    # Seed by seed, so that those side by side are different servers and do not peak together.
    runs = [(name, given.first_seed + number) for number in range(given.runs) for name in names]
    with ThreadPoolExecutor(given.at_once) as pool:
        list(pool.map(lambda each: one(*each), [each for each in runs if not KINDS[each[0]].needs_a_core]))
    for name, seed in runs:
        if KINDS[name].needs_a_core:
            one(name, seed)

    if given.record:
        outcomes = msgspec.json.Decoder(Outcome).decode_lines(given.record.read_bytes())
    for title, is_held_out in (
        ("Servers that the method was developed on", False),
        ("Held-out servers", True),
    ):
        if chosen := [each for each in outcomes if KINDS[each.kind].held_out == is_held_out]:
            print(f"\n{title}:\n")
            report(chosen)


if __name__ == "__main__":
    main()
