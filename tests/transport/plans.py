"""Short plans for scripted servers, and reading their results."""

import json
import sys

from tests.support.runs import ROOT, run_plan

STDIO = [sys.executable, str(ROOT / "tests" / "servers" / "scripted_stdio.py")]


def plan_for(target, tools=("fine",), **load):
    """A tool is a name or a whole entry. With no load named, each is called about ten times in a second."""
    entries = [{"args": {}} | ({"tool": tool} if isinstance(tool, str) else tool) for tool in tools]
    if not load.keys() & {"concurrency", "agents"}:
        load = {"rate": 10 * len(entries), "sessions": 2} | load
    return {"target": target, "workload": entries, "load": {"duration": "1s", "warmup": "0s"} | load}


def run_tools(cwd, server, *, target=None, more=(), env=None, entry=None, **load):
    """Load every tool of a scripted HTTP server."""
    tools = [{"tool": name} | (entry or {}) for name in server.tools]
    return run_plan(cwd, plan_for({"url": server.url} | (target or {}), tools, **load), *more, env=env)


def check(cwd, target, **how):
    return run_plan(cwd, plan_for(target), "--mcp-check", **how)


def series_of(summary):
    return {series["name"]: series for series in summary["steps"][0]["series"]}


def outcomes(summary):
    """For each tool, the set of ways in which its scored calls ended."""
    return {name: {*each["errors"], *(["ok"] if each["ok"] else [])} for name, each in series_of(summary).items()}


def assert_all_ok(ended):
    totals = ended.summary["totals"]
    assert totals["ok"] == totals["offered"] > 1, (totals, ended.summary["error_samples"])


def warned(summary, words):
    return any(words in warning for warning in summary["warnings"])


def stdio_target(folder, *flags, **more):
    env = {"JOURNAL": str(folder / "journal")} | more.pop("env", {})
    return {"command": [*STDIO, *flags], "env": env} | more


def journal(cwd, key):
    lines = (cwd / "journal").read_text().split("\n")[:-1] if (cwd / "journal").exists() else []
    return [entry for entry in map(json.loads, lines) if key in entry]
