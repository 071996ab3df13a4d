"""Running calls.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

CLIENTS = ("fast", "sdk")


def case(target, *calls, **more):
    """A call is a tool's name, or the arguments of `outcome_of`."""
    return {"target": target, "calls": [{"tool": each} if isinstance(each, str) else each for each in calls]} | more


def run_cases(cases, env=None, *options):
    """What became of each case, by its key."""
    unproxied = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    printed = subprocess.check_output(
        [sys.executable, Path(__file__).with_name("calls.py"), *options],
        input=json.dumps(list(cases.values())),
        text=True,
        env=unproxied | (env or {}),
    )
    return dict(zip(cases, json.loads(printed), strict=True))


def kinds(found):
    return found.get("error") or [call["kind"] for call in found["calls"]]
