"""`loadgen size`: the replicas that a load needs, from stored searches."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError

from loadgen.errors import ExitCode
from loadgen.plan.model import Think
from loadgen.plan.section import mistakes_in
from loadgen.plan.values import Count, CountOrZero, Rate, Whole
from loadgen.report.terminal import Console, wrapped
from loadgen.size.demand import demand_of_agents, demand_of_rate
from loadgen.size.measurement import measurement_of
from loadgen.size.sizing import Sizing, size
from loadgen.summary.folder import read_summary
from loadgen.workload.think import mean_think_s

MAX_AGENTS = 1_000_000_000


def main(argv: list[str]) -> int:
    parser = _parser()
    args = parser.parse_intermixed_args(argv)
    if args.think is not None and args.agents is None:
        parser.error("--think needs --agents")
    if args.agents is not None and not 1 <= args.agents <= MAX_AGENTS:
        parser.error(f"--agents must be at least 1, and at most {MAX_AGENTS:,}")
    if args.replicas and len(args.replicas) != len(args.runs):
        parser.error(f"--replicas needs one count for each run: {len(args.runs)}, not {len(args.replicas)}")
    counts = args.replicas or [None] * len(args.runs)
    runs = [measurement_of(str(path), read_summary(path), count) for path, count in zip(args.runs, counts, strict=True)]
    if args.agents:
        demand = demand_of_agents(args.agents, args.think and mean_think_s(args.think), runs)
    else:
        demand = demand_of_rate(args.rate, runs)
    sizing = size(runs, demand, args.spare)
    Console().write(msgspec.json.format(msgspec.json.encode(sizing)).decode() if args.json else _text(sizing))
    return ExitCode.OK


def _text(sizing: Sizing) -> str:
    arithmetic = (line.split(": ", 1) for line in sizing.arithmetic)
    return "\n".join(
        [
            wrapped(sizing.verdict),
            "",
            *(wrapped(figures, f"  {name:11}", " " * 13) for name, figures in arithmetic),
            "\nThis assumes:",
            *(wrapped(assumption, "  - ", "    ") for assumption in sizing.assumptions),
        ]
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="loadgen size",
        description="Work out the replicas that a load needs, from the safe load of a search. "
        "Given runs at several replica counts, it uses the scaling that they measured.",
        epilog="Exit codes: 0 sized, 2 bad input, no safe load, or a limit that replicas would share.",
    )
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a search's folder, or its summary.json")
    load = parser.add_mutually_exclusive_group(required=True)
    load.add_argument("--rate", type=_as_in_a_plan(Rate), metavar="N", help="calls (or flows) a second, or 600/min")
    load.add_argument("--agents", type=_as_in_a_plan(Whole), metavar="N", help="sessions that think between calls")
    add("--think", type=_as_in_a_plan(Think), metavar="TIME", help="their pause (default: as in a search over agents)")
    count = _as_in_a_plan(Count)
    add(
        "--replicas",
        type=lambda text: list(map(count, text.split(","))),
        action="extend",
        metavar="N[,N]",
        help="the replicas that each run measured (default: its label `replicas`, its stdio servers, or 1)",
    )
    add(
        "--spare", type=_as_in_a_plan(CountOrZero), default=1, metavar="N", help="replicas that may be lost (default 1)"
    )
    add("--json", action="store_true", help="print JSON")
    return parser


def _as_in_a_plan(kind: Any) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        try:
            return TypeAdapter(kind).validate_python(text)
        except ValidationError as error:
            raise argparse.ArgumentTypeError(mistakes_in(error)[0][1]) from None

    return read
