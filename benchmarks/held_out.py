"""The kinds of server that the search was not developed on. servers/held_out.py says how each works."""

from functools import partial
from typing import Any

from benchmarks.prediction_servers import AGENTS, SESSIONS, Kind, real, scripted
from benchmarks.real_servers import nginx_server

model = partial(scripted, script="benchmarks/servers/held_out.py")
kind = partial(Kind, held_out=True)
SEVEN_TO_ONE: list[dict[str, Any]] = [{"tool": "search", "weight": 7}, {"tool": "export"}]

KINDS: dict[str, Kind] = {
    "Sliding windows: 120 a second and 2,400 a minute": kind(40, model("TwoLimits")),
    "nginx, 60/s, delaying a burst of 120": real(60, partial(nginx_server, 60, "burst=120"), held_out=True),
    "CPU credits: 200/s until they run out": kind(80, model("CpuCredits")),
    "Exports wait behind searches": kind(5 / ((7 * 0.03 + 0.12) / 8), model("Priority"), workload=SEVEN_TO_ONE),
    "Warms up over 2,500 calls": kind(140, model("Jit")),
    "Retries upstream once it is a second behind": kind(120, model("RetryStorm"), recovers_cleanly=False),
    "Scales out in two steps of 12 s": kind(150, model("StepScaling")),
    "60 tools of uneven cost": kind(8 / 0.07, model("ManyTools")),
    "A cached search, stdio": kind(5 / 0.06, model("Cached --stdio")),
    "Sessions: 20 slots, with pauses to collect garbage": kind(20, model("Pausing"), SESSIONS),
    "Agents: 30 slots of 1 to 2 s": kind(50, model("SlowUpstream"), AGENTS),
}
