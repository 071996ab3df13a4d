"""How often `loadgen compare` cries wolf, and how often it catches a 20% slowdown, on real runs.

Each trial is three runs, each against a fresh server with its own seed: a base, an unchanged server and a slower one.
Service times are exponential and arrivals are Poisson, at half of the unchanged server's capacity.

    python -m benchmarks.regression_gate
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from loadgen.errors import ExitCode
from tests.support.capacity import capacity_server
from tests.support.runs import LOADGEN, run_plan

SLOTS, SERVICE_MS, RATE = 64, 40, 800
SLOWDOWN = 1.2
MOST_FALSE_ALARMS, LEAST_CATCHES = 1 / 20, 18 / 20


def measure(folder: Path, name: str, service_ms: float, seed: int, seconds: float) -> Path:
    with capacity_server("--slots", SLOTS, "--ms", service_ms, "--random", "--seed", seed) as server:
        load = {"rate": RATE, "arrivals": "poisson", "seed": seed, "warmup": "300ms", "duration": f"{seconds}s"}
        run_plan(folder, {"target": {"url": server.url}, "load": load}, name=name)
    return folder / name


def judge(base: Path, new: Path) -> tuple[int, str]:
    """The exit code, and the outcome as the command words it."""
    ended = subprocess.run([*LOADGEN, "compare", base, new], capture_output=True, text=True, check=False)
    return ended.returncode, (ended.stdout or ended.stderr).partition(".")[0]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=3, help="the scored time of each run")
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each later one takes the next")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs here")
    options = parser.parse_args()
    outcomes = {"unchanged": Counter[str](), "slower": Counter[str]()}
    alarms = Counter[str]()
    with tempfile.TemporaryDirectory() as scratch:
        for trial in range(options.trials):
            folder = (options.keep or Path(scratch)).resolve() / f"trial-{trial + 1}"
            folder.mkdir(parents=True, exist_ok=True)
            seed = options.seed + 3 * trial
            base = measure(folder, "base", SERVICE_MS, seed, options.seconds)
            for place, (name, factor) in enumerate((("unchanged", 1), ("slower", SLOWDOWN)), start=1):
                code, outcome = judge(base, measure(folder, name, SERVICE_MS * factor, seed + place, options.seconds))
                alarms[name] += code == ExitCode.FELL_SHORT
                outcomes[name][outcome] += 1
                print(f"trial {trial + 1:>2}, {name:<9}  {outcome}", flush=True)
    for name, what in (("unchanged", "False alarms"), ("slower", "Slowdowns caught")):
        print(f"{what}: {alarms[name]} of {options.trials}  {dict(outcomes[name])}")
    few_false = alarms["unchanged"] / options.trials <= MOST_FALSE_ALARMS
    return 0 if few_false and alarms["slower"] / options.trials >= LEAST_CATCHES else 1


if __name__ == "__main__":
    sys.exit(main())
