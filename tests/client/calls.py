"""Makes a few calls to each of many targets, in one process and all at once, and prints how they ended.

With `--small-budget`, unfinished replies may take four times `max_message`, and the targets are called one by one.
"""

from gevent import monkey

monkey.patch_all()

# ruff: noqa: E402
import json
import os
import sys
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from time import perf_counter

import gevent
from gevent.event import AsyncResult
from gevent.pool import Pool

from loadgen.client.connector import Connector
from loadgen.client.listing import read_catalog
from loadgen.client.session import Call
from loadgen.client.subscription import listen
from loadgen.metrics.meter import Meter
from loadgen.plan.loading import plan_from
from loadgen.plan.resolution import resolve
from loadgen.protocol.failure import Failure, advice_for
from loadgen.protocol.messages import requires_task
from loadgen.protocol.request import Request
from loadgen.transport import budget

UNENCODABLE = {"object": object(), "surrogate": "\ud83d", "nan": [None, {"deep": float("nan")}]}


def connector_for(target):
    plan = plan_from({"target": target}, Path(), "test")
    return Connector(resolve(plan.target, os.environ), Meter(), lambda _: None)


def detected(connector):
    first, route = connector.detect()
    with closing(first):
        catalog = read_catalog(first, [])
    connector.learn(route, catalog)
    return route, catalog


def outcome_of(session, tool=None, args=None, *, method="tools/call", unencodable=None, deadline_s=60, **options):
    """Without a tool, `args` are the method's parameters. `options` are those of a Request."""
    args = {"p": UNENCODABLE[unencodable]} if unencodable else args or {}
    arrival = AsyncResult()
    request = Request(method, {"name": tool, "arguments": args} if tool else args, **options)
    call = Call(request, lambda _, outcome: arrival.set(outcome))
    session.start(call)
    outcome = arrival.wait(deadline_s)
    if outcome is None:
        session.cancel(call)
        outcome = Failure("timeout")
    if isinstance(outcome, Failure):
        return {"kind": outcome.kind, "detail": outcome.detail, "requires_task": requires_task(outcome)}
    return {"kind": "ok", "result": outcome, "seconds": perf_counter() - call.sent}


def in_one_session(connector, route, case, number):
    with closing(connector.open(route, number)) as session:
        if connector.target.listen:
            listen(session, case.get("subscribe", []))
        return [outcome_of(session, **call) for call in case["calls"]]


def run(connector, case):
    """The sessions follow each other. With `first`, they run at once, until so many have ended."""
    found, started, pool = {"calls": []}, perf_counter(), Pool(None if "first" in case else 1)
    try:
        route, catalog = detected(connector)
        found |= {"transport": route.transport, "revision": route.revision, "tools": len(catalog.tools)}
        found["detect_s"] = perf_counter() - started
        one, numbers = partial(in_one_session, connector, route, case), range(case.get("sessions", 1))
        for calls in islice(pool.imap_unordered(one, numbers), case["first"]) if "first" in case else map(one, numbers):
            found["calls"] += calls
    except Failure as failure:
        found["error"] = f"{failure} {advice_for(failure)}"
    pool.kill()
    connector.close()
    readings = connector.meter.take()
    found["phases"] = {phase: histogram.count for phase, histogram in readings.phases.items()}
    return found | {"counts": readings.counts, "notices": readings.notices, "skipped": connector.skipped_output()}


if __name__ == "__main__":
    one_by_one = "--small-budget" in sys.argv
    if one_by_one:
        budget._OF_THIS_WORKER.least_bytes = 0
    cases = json.load(sys.stdin)
    connectors = [connector_for(case["target"]) for case in cases]
    with gevent.Timeout(150):
        print(json.dumps(list(Pool(1 if one_by_one else None).imap(run, connectors, cases))))
