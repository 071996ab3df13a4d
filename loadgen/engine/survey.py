"""Preflight on its own, with no run to follow."""

import uuid
from contextlib import closing

from loadgen.engine.messages import Checked
from loadgen.engine.preflight import preflight
from loadgen.engine.station import Station
from loadgen.errors import CannotStart
from loadgen.plan.model import Plan


def survey(plan: Plan) -> Checked:
    with closing(Station()) as station:
        try:
            checked, keeper, connector = preflight(station, plan, {}, uuid.uuid4().hex, try_workload=True, lenient=True)
        except CannotStart as error:
            raise CannotStart(station.safe_lines(str(error))) from None
        keeper.close()
        connector.close()
    return checked
