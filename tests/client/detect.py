"""Reads targets as JSON, by name, and prints what preflight makes of each: all in one process, and all at once."""

# First, since it patches for gevent.
from loadgen.engine.preflight import preflight

# isort: split
import json
import sys
from contextlib import closing
from pathlib import Path

from gevent.pool import Group

from loadgen.engine.station import Station
from loadgen.errors import CannotStart
from loadgen.plan.loading import plan_from


def detect(target):
    plan = plan_from({"target": target}, Path(), "test")
    with closing(Station({})) as station:
        try:
            checked, keeper, connector = preflight(station, plan, {}, "test", try_workload=False)
        except CannotStart as error:
            return {"error": str(error)}
        keeper.close()
        connector.close()
        strays = station.meter.take().counts.get("stray_replies", 0)
        return {"revision": checked.route.revision, "tools": len(checked.catalog.tools), "strays": strays}


targets = json.load(sys.stdin)
print(json.dumps(dict(zip(targets, Group().map(detect, targets.values()), strict=True))))
