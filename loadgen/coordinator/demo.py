"""The demo: a run with no target loads the reference server, whose capacity is known."""

from pathlib import Path

from msgspec.structs import replace

from loadgen.plan.model import Entry, Plan, Target
from loadgen.report import words
from loadgen.summary.model import Summary

SLOTS = 8
WORKLOAD = [Entry(tool="delayed_result", args={"ms": 40})]


def notice(plan_file: Path | None) -> str:
    text = f"No target was named, so this is a demo: the reference server, with {SLOTS} slots."
    if not plan_file and Path("plan.yaml").is_file():
        # To read it unasked could put load on somebody's server.
        return f"{text} To run the plan in this folder, name it: loadgen run plan.yaml"
    return f"{text} For your own, add -H URL, --mcp-stdio COMMAND or --mcp-plan FILE."


def aimed_at(plan: Plan, server: Target) -> Plan:
    reach = {name: getattr(server, name) for name in ("url", "ca_file", "proxy", "pid")}
    return plan.model_copy(update={"target": plan.target.model_copy(update=reach)})


def known_capacity(plan: Plan) -> float | None:
    match plan.workload:
        case [Entry(tool="delayed_result", args={"ms": int(ms) | float(ms)})] if ms > 0:
            return SLOTS * 1000 / ms
    return None


def beside_capacity(summary: Summary, capacity: float | None) -> Summary:
    if capacity is None or not summary.target:
        return summary
    verdict, knee = summary.verdict, summary.knee
    if knee and knee.over == "rate":
        verdict += f" The reference server's known capacity is {words.number(capacity)}/s"
        verdict += f", so the knee is at {knee.value / capacity:.0%} of it." if knee.value else "."
    return replace(summary, verdict=verdict, target=summary.target | {"known_capacity": capacity})
