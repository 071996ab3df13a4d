"""Makes a few calls to each of many targets, in one process and all at once, and prints how they ended."""

# First, since it patches for gevent.
import locust  # noqa: F401

# isort: split
import json
import sys
from contextlib import closing
from pathlib import Path
from time import perf_counter

import gevent
from gevent.event import AsyncResult
from gevent.pool import Group

from loadgen.client.connector import Connector
from loadgen.client.listing import read_catalog
from loadgen.client.session import Call
from loadgen.client.subscription import listen
from loadgen.metrics.meter import Count, Meter
from loadgen.plan.loading import plan_from
from loadgen.plan.resolution import resolve
from loadgen.protocol.failure import Failure
from loadgen.protocol.messages import requires_task
from loadgen.protocol.request import Request

UNENCODABLE = {"object": object(), "surrogate": "\ud83d", "nan": [None, {"deep": float("nan")}]}


def outcome_of(session, tool, arguments=None, task=False, unencodable=None, deadline_s=20):
    arguments = {"p": UNENCODABLE[unencodable]} if unencodable else arguments or {}
    arrival = AsyncResult()
    request = Request("tools/call", {"name": tool, "arguments": arguments}, task=task)
    call = Call(request, lambda _, outcome: arrival.set(outcome))
    session.start(call)
    outcome = arrival.wait(deadline_s)
    if outcome is None:
        session.cancel(call)
        outcome = Failure("timeout")
    if isinstance(outcome, Failure):
        return {"kind": outcome.kind, "detail": outcome.detail, "requires_task": requires_task(outcome)}
    return {"kind": "ok", "result": outcome, "seconds": perf_counter() - call.sent}


def run(connector, case):
    found, started = {"calls": []}, perf_counter()
    try:
        first, route = connector.detect()
        with closing(first):
            tools = len(read_catalog(first, []).tools)
        found |= {"revision": route.revision, "tools": tools, "detect_s": perf_counter() - started}
        for number in range(case.get("sessions", 1)):
            with closing(connector.open(route, number)) as session:
                if connector.target.listen:
                    listen(session, [])
                found["calls"] += [outcome_of(session, **call) for call in case["calls"]]
    except Failure as failure:
        found["error"] = str(failure)
    connector.close()
    readings = connector.meter.take()
    phases = {phase: histogram.count for phase, histogram in readings.phases.items()}
    found["strays"] = readings.count(Count.STRAY_REPLIES)
    return found | {"notices": readings.notices, "phases": phases, "skipped": connector.skipped_output()}


cases = json.load(sys.stdin)
targets = [resolve(plan_from({"target": case["target"]}, Path(), "test").target, {}) for case in cases.values()]
connectors = [Connector(target, Meter(), lambda _: None) for target in targets]
with gevent.Timeout(100):
    print(json.dumps(dict(zip(cases, Group().imap(run, connectors, cases.values()), strict=True))))
